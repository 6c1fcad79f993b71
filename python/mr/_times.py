"""Parquet's dates, times and decimals as Python's. One with nanoseconds gets a subclass that keeps them."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, SupportsIndex

_DECIMAL, _DATE, _TIME, _TIMESTAMP, _TIMESTAMP_TZ = range(1, 6)
_EPOCH = datetime(1970, 1, 1)


class _Nanoseconds:
    """`nanosecond` is as in pandas, from 0 to 999. Comparisons in Python pay no heed to it."""

    nanosecond = 0

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return *super().__reduce_ex__(protocol)[:2], {"nanosecond": self.nanosecond}


class NanoDatetime(_Nanoseconds, datetime):
    pass


class NanoTime(_Nanoseconds, time):
    pass


def from_extension(kind: int, data: memoryview) -> object:
    if kind == _DECIMAL:
        return Decimal(str(data, "ascii"))
    number = int.from_bytes(data, "big", signed=True)
    if kind == _DATE:
        return date.fromordinal(_EPOCH.toordinal() + number)
    microseconds, nanosecond = divmod(number, 1000)
    moment = _EPOCH + timedelta(microseconds=microseconds)
    zone = timezone.utc if kind == _TIMESTAMP_TZ else None
    if not nanosecond:
        return moment.time() if kind == _TIME else moment.replace(tzinfo=zone) if zone else moment
    precise = (
        NanoTime.fromisoformat(moment.time().isoformat())
        if kind == _TIME
        else NanoDatetime.combine(moment, moment.time(), zone)
    )
    precise.nanosecond = nanosecond
    return precise


def to_text(moment: datetime | time) -> str:
    """With any nanoseconds, also those of pandas."""
    kind: Any = datetime if isinstance(moment, datetime) else time
    text: str = kind.isoformat(moment, timespec="microseconds")
    end = text.index(".") + 7
    return f"{text[:end]}{getattr(moment, 'nanosecond', 0):03}{text[end:]}"
