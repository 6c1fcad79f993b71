"""The types of columns, as the engine spells them, and values as the JSON that it reads as those types."""

import dataclasses
import math
import re
import struct
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from itertools import islice
from typing import Any
from uuid import UUID

from mr._times import to_text

# A name such as `int32`, or `("list", item)`, `("map", key, value)` or `("struct", fields)`.
Type = str | tuple[Any, ...]

_NULL = type(None)
_PLAIN = {_NULL, bool, int, float, str, bytes, Decimal, date, datetime, time, list, dict}
_NAMES: dict[type, str] = {bool: "bool", str: "string", bytes: "binary", date: "date"}
_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}
_WORD = re.compile(r'"(?:[^"]|"")*"|decimal\(\d+,\d+\)|[^:,<>]+|.', re.S)


def simplify(value: Any) -> Any:
    """As one of Python's own types, where that loses nothing that a file could hold."""
    if isinstance(value, Enum):
        return simplify(value.value)
    if hasattr(value, "tolist"):
        return (
            value.astype("datetime64[us]").tolist()
            if getattr(value, "dtype", None) == "datetime64[ns]"
            else value.tolist()
        )
    if hasattr(value, "_asdict"):
        return value._asdict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, datetime | time):
        # The NaT of pandas.
        return value if value == value else None
    for kinds, convert in [
        (tuple | set | frozenset | list, list),
        (Mapping, dict),
        (str | UUID, str),
        (bytearray, bytes),
        (int, int),
        (float, float),
    ]:
        if isinstance(value, kinds):
            return convert(value)
    hint = "; write its total_seconds()" if isinstance(value, timedelta) else ""
    raise TypeError(f"a file cannot hold a value of type {type(value).__name__}{hint}")


def to_json(value: Any) -> Any:
    """For what msgspec does not know."""
    return to_text(value) if isinstance(value, datetime | time) and value == value else simplify(value)


@cache
def parse(text: str) -> dict[str, Type]:
    words = _WORD.findall(text)[::-1]

    def fields() -> dict[str, Type]:
        found = {}
        while words and words[-1] != ">":
            name = words.pop()
            # A name may hold a `<` with no quotes around it.
            while (word := words.pop()) != ":":
                name += word
            found[name[1:-1].replace('""', '"') if name.startswith('"') else name] = kind()
            if words and words[-1] == ",":
                words.pop()
        return found

    def kind() -> Type:
        name: str = words.pop()
        if name not in ("list", "map", "struct"):
            return name
        words.pop()
        inner: list[Any] = [fields()] if name == "struct" else [kind()]
        while words.pop() == ",":
            inner.append(kind())
        return name, *inner

    return fields()


def spell(fields: Mapping[str, Type]) -> str:
    return ",".join(f"{_quoted(name)}:{_spell(kind)}" for name, kind in fields.items())


def spell_names(names: Sequence[str]) -> str:
    return ",".join(map(_quoted, names))


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _spell(kind: Type) -> str:
    if isinstance(kind, str):
        return kind
    return f"{kind[0]}<{spell(kind[1]) if kind[0] == 'struct' else ','.join(map(_spell, kind[1:]))}>"


def convert_rows(
    rows: Sequence[dict[Any, Any]], known: Mapping[str, Type], is_typed: bool
) -> tuple[dict[str, Type], Sequence[Any]]:
    """Their columns, and the rows as they are to be written. A column keeps the type that it is `known` to
    have had in the input, if that holds its values. Unless the file `is_typed`, a column may hold
    anything."""
    names = (
        list(rows[0])
        if rows and len(set(map(tuple, rows))) == 1
        else list({name: None for row in rows for name in row})
    )
    kinds, changed = {}, {}
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a str, not {name!r}")
        values = [row.get(name) for row in rows]
        try:
            kinds[name], converted = _convert(values, known.get(name, "null"), is_typed)
        except TypeError as error:
            raise TypeError(f"in the column {name!r}, {error}") from None
        if converted is not values:
            changed[name] = converted
    if changed:
        rows = [
            row | dict(zip(changed, new, strict=True))
            for row, *new in zip(rows, *changed.values(), strict=True)
        ]
    return kinds, rows


def _convert(values: list[Any], known: Type, is_typed: bool) -> tuple[Type, list[Any]]:
    """Gives the same list if no value has changed."""
    kinds = set(map(type, values))
    if not kinds <= _PLAIN:
        values = [value if type(value) in _PLAIN else simplify(value) for value in values]
        kinds = {
            datetime if issubclass(kind, datetime) else time if issubclass(kind, time) else kind
            for kind in map(type, values)
        }
    present = [value for value in values if value is not None] if _NULL in kinds else values
    kinds -= {_NULL}
    if float in kinds and not all(math.isfinite(value) for value in present if type(value) is float):
        values = [
            _NOT_FINITE.get(value, "NaN") if type(value) is float and not math.isfinite(value) else value
            for value in values
        ]
    if not is_typed:
        return "string", values
    if not kinds:
        return known, values
    if kinds <= {int, float, Decimal}:
        return _number_type(present, kinds, known), values
    if len(kinds) > 1:
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"there are values of the types {names}; give them one type")
    (kind,) = kinds
    if kind in (list, dict):
        return _convert_nested(values, present, known)
    return _NAMES.get(kind) or _time_type(present, known), values


def _number_type(numbers: list[Any], kinds: set[type], known: Type) -> str:
    if float in kinds:
        layout = f"{len(numbers)}f"
        try:
            is_single = known == "float" and all(
                one == other or one != one
                for one, other in zip(
                    numbers, struct.unpack(layout, struct.pack(layout, *numbers)), strict=True
                )
            )
        except (OverflowError, struct.error):
            is_single = False
        return "float" if is_single else "double"
    if Decimal in kinds and not all(Decimal(number).is_finite() for number in numbers):
        return "double"
    least, most = min(numbers), max(numbers)
    if Decimal in kinds:
        scale = max(0, *(-int(Decimal(number).as_tuple().exponent) for number in numbers))
        if (had := re.fullmatch(r"decimal\((\d+),(\d+)\)", str(known))) and scale <= int(had[2]):
            bound = 10 ** (int(had[1]) - int(had[2]))
            return had[0] if -bound < least and most < bound else f"decimal(38,{had[2]})"
        return f"decimal(38,{min(scale, 38)})"
    for name in (known, "int64", "uint64"):
        if whole := re.fullmatch(r"(u?)int(\d+)", str(name)):
            low = 0 if whole[1] else -(1 << int(whole[2]) - 1)
            if low <= least and most < low + (1 << int(whole[2])):
                return whole[0]
    return "decimal(38,0)"


def _time_type(moments: list[Any], known: Type) -> str:
    zones = {moment.utcoffset() is not None for moment in moments}
    if len(zones) > 1:
        raise TypeError("some values have a time zone and some have none; give all of them one")
    name = "time" if isinstance(moments[0], time) else "timestamptz" if True in zones else "timestamp"
    if known == f"{name}_ns" or any(getattr(moment, "nanosecond", 0) for moment in moments):
        return f"{name}_ns"
    return (
        f"{name}_ms"
        if known == f"{name}_ms" and not any(moment.microsecond % 1000 for moment in moments)
        else name
    )


def _convert_nested(values: list[Any], present: list[Any], known: Type) -> tuple[Type, list[Any]]:
    had = known if isinstance(known, tuple) else ("",)
    kind: Type
    if type(present[0]) is list:
        item, items = _convert(
            [item for one in present for item in one], had[1] if had[0] == "list" else "null", True
        )
        kind, rest = ("list", item), iter(items)
        converted: Sequence[Any] = [list(islice(rest, len(one))) for one in present]
    elif had[0] == "map" or any(not isinstance(key, str) for one in present for key in one):
        had_key, had_item = had[1:] if had[0] == "map" else ("null", "null")
        key, keys = _convert([key for one in present for key in one], had_key, True)
        item, items = _convert([item for one in present for item in one.values()], had_item, True)
        kind, rest = (
            ("map", key, item),
            zip((str(one).lower() if type(one) is bool else one for one in keys), items, strict=True),
        )
        converted = [dict(islice(rest, len(one))) for one in present]
    else:
        fields, converted = convert_rows(present, had[1] if had[0] == "struct" else {}, True)
        kind = ("struct", fields)
    rest = iter(converted)
    return kind, [None if value is None else next(rest) for value in values]
