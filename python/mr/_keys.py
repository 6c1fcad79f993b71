"""Keys as bytes, which the engine sorts. Keys that are equal in Python get the same bytes, and no key's bytes
start another's."""

import math
import numbers
import struct
import sys
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta, timezone
from itertools import repeat
from typing import Any

# The order of unlike types. A zero byte ends a tuple or a text.
(
    _NONE,
    _NEGATIVE,
    _NUMBER,
    _NAN,
    _STR,
    _BYTES,
    _DATE,
    _DATETIME,
    _INSTANT,
    _TIME,
    _ZONED_TIME,
    _SPAN,
    _TUPLE,
) = (bytes([tag]) for tag in range(2, 15))
_INVERTED = bytes(range(255, -1, -1))
_EXACT_INTS = 1 << 53
_MICROSECOND = timedelta(microseconds=1)
_DOUBLE = struct.Struct(">d").pack
_EXACT_NUMBER = struct.Struct(">cdc").pack


def encode_all(keys: Sequence[Any]) -> list[bytes]:
    """As `encode` for each. The usual kinds of column take no Python code for each key."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        text = "\x06" + "\0\x01\x06".join(keys) + "\0"
        if text.count("\0") == len(keys) and text.count("\x01") == len(keys) - 1:
            return text.encode(errors="surrogatepass").split(b"\x01")
    elif (
        kinds == {int}
        and min(keys) >= 0
        and max(keys) < _EXACT_INTS
        or kinds == {float}
        and min(keys) > 0
        and sum(keys) > 0
    ):
        return list(map(_EXACT_NUMBER, repeat(_NUMBER), keys, repeat(b"\x01")))
    elif kinds == {tuple} and len(set(map(len, keys))) == 1 and keys[0]:
        columns = [encode_all(column) for column in zip(*keys, strict=True)]
        return list(map(b"".join, zip(repeat(_TUPLE), *columns, repeat(b"\0"))))
    return list(map(encode, keys))


def invert_all(encoded: list[bytes]) -> list[bytes]:
    """Reverses their order."""
    return list(map(bytes.translate, encoded, repeat(_INVERTED)))


def encode(key: Any) -> bytes:
    if encoder := _ENCODERS.get(type(key)):
        return encoder(key)
    for kind, encoder in _ENCODERS.items():
        if isinstance(key, kind):
            return encoder(key)
    if type(key).__module__ == "numpy" and key.shape == ():
        return encode(key.astype("datetime64[us]").item() if key.dtype == "datetime64[ns]" else key.item())
    if isinstance(key, numbers.Number) and hasattr(key, "as_integer_ratio"):
        return _number(key)
    raise not_a_key(type(key).__name__)


def not_a_key(kind: str) -> TypeError:
    fix = (
        "make it a tuple"
        if kind == "list"
        else "give a key of None, a number, str, bytes, a date or a time, or a tuple of those"
    )
    return TypeError(f"a key cannot be of type {kind}; {fix}")


def _number(number: Any) -> bytes:
    """The nearest float, and then how far the number lies from that."""
    if number != number:
        return _NAN
    is_infinite = number in (math.inf, -math.inf)
    try:
        near = float(number) + 0.0
    except OverflowError:
        near = math.inf if number > 0 else -math.inf
    if math.isinf(near) and not is_infinite:
        near = math.copysign(sys.float_info.max, near)
    start = _NUMBER + _DOUBLE(near) if near >= 0 else _NEGATIVE + _DOUBLE(near).translate(_INVERTED)
    if near == number:
        return start + b"\x01"
    (top, bottom), (near_top, near_bottom) = number.as_integer_ratio(), near.as_integer_ratio()
    excess = top * near_bottom - near_top * bottom
    rest = _fraction(abs(excess), bottom * near_bottom)
    return start + (b"\x02" + rest if excess > 0 else b"\0" + rest.translate(_INVERTED))


def _fraction(top: int, bottom: int) -> bytes:
    """As a continued fraction, in which a larger term makes it larger and smaller in turn."""
    terms = []
    while bottom:
        term, top, bottom = top // bottom, bottom, top % bottom
        size = (term.bit_length() + 7) // 8
        terms.append(size.to_bytes(4, "big") + term.to_bytes(size, "big"))
    return b"".join(
        term.translate(_INVERTED) if place % 2 else term for place, term in enumerate([*terms, b"\xff"])
    )


def _text(tag: bytes, data: bytes) -> bytes:
    return tag + data.replace(b"\x01", b"\x01\x02").replace(b"\0", b"\x01\x01") + b"\0"


def _span(tag: bytes, span: timedelta, holder: object = None) -> bytes:
    nanoseconds: int = span // _MICROSECOND * 1000 + getattr(holder, "nanosecond", 0)
    return tag + (nanoseconds + (1 << 79)).to_bytes(10, "big")


def _datetime(moment: datetime) -> bytes:
    if moment != moment:
        # The NaT of pandas.
        return _NONE
    if moment.utcoffset() is None:
        return _span(_DATETIME, datetime.__sub__(moment, datetime.min), moment)
    return _span(_INSTANT, datetime.__sub__(moment, datetime.min.replace(tzinfo=timezone.utc)), moment)


def _time(moment: time) -> bytes:
    span = timedelta(
        hours=moment.hour, minutes=moment.minute, seconds=moment.second, microseconds=moment.microsecond
    )
    offset = moment.utcoffset()
    return _span(_TIME, span, moment) if offset is None else _span(_ZONED_TIME, span - offset, moment)


# A subclass comes before its base.
_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: _NONE,
    bool: _number,
    int: _number,
    float: _number,
    str: lambda text: _text(_STR, text.encode(errors="surrogatepass")),
    bytes: lambda data: _text(_BYTES, data),
    datetime: _datetime,
    date: lambda day: _DATE + day.toordinal().to_bytes(4, "big"),
    time: _time,
    timedelta: lambda span: _span(_SPAN, span),
    tuple: lambda parts: _TUPLE + b"".join(map(encode, parts)) + b"\0",
}
