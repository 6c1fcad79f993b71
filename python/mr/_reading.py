"""Where a pipeline starts."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from functools import partial
from typing import Any, Literal, TypeVar, overload

from mr._columns import spell, spell_names
from mr._dataset import Dataset
from mr._plan import Node, Read
from mr._runnable import absolute
from mr._settings import StrPath
from mr._sources import Source
from mr._steps import list_of

T = TypeVar("T")
Paths = StrPath | Iterable[StrPath]

_TYPES: dict[object, str] = {
    str: "string",
    int: "int64",
    float: "double",
    bool: "bool",
    date: "date",
    time: "time",
    datetime: "timestamp",
}


def _read(
    name: str, paths: Paths, source: Source, format: str, properties: Mapping[str, str | None]
) -> Dataset[Any]:
    typed = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not typed:
        raise ValueError(f"{name} was given no path\nhint: did a glob match nothing?")
    if deep := [path for path in typed if "**" in path.split("/")]:
        raise ValueError(
            f"a glob cannot have **, as {deep[0]} has\n"
            "hint: name a folder, which is read with all below it, or pass Path(folder).rglob(pattern)"
        )
    label = f"{name}({typed[0]}{', ...' * (len(typed) > 1)})"
    given = {key: value for key, value in properties.items() if value is not None}
    return Dataset(
        Node(Read(label, source, tuple(map(absolute, typed)), {"mapred.input.format.class": format, **given}))
    )


def _names(names: str | Sequence[str] | None) -> str | None:
    return None if names is None else spell_names([names] if isinstance(names, str) else names)


@overload
def read_text(
    paths: Paths, *, encoding: str | None = None, include_path: Literal[False] = False
) -> Dataset[str]: ...
@overload
def read_text(
    paths: Paths, *, encoding: str | None = None, include_path: Literal[True]
) -> Dataset[tuple[str, str]]: ...
def read_text(paths: Paths, *, encoding: str | None = None, include_path: bool = False) -> Dataset[Any]:
    """Each line, without its end. With `include_path`, each is a pair of the line and its file.

    A path is a file, a folder or a glob, on this machine, in `cluster:///` or on `s3://`. Compressed files
    are unpacked.

    >>> _ = Path("poem.txt").write_bytes(b"one\\r\\ntwo")
    >>> mr.read_text("*.txt").collect()
    ['one', 'two']
    """
    return _read("read_text", paths, Source("text", include_path), "text", {"mr.input.encoding": encoding})


def read_json(paths: Paths, *, encoding: str | None = None, include_path: bool = False) -> Dataset[Any]:
    """The value on each line of JSON Lines. Blank lines are skipped. `include_path` adds the column `path`.

    >>> _ = Path("events.jsonl").write_text('{"user": "a"}\\n')
    >>> mr.read_json("events.jsonl").collect()
    [{'user': 'a'}]
    """
    return _read("read_json", paths, Source("json", include_path), "text", {"mr.input.encoding": encoding})


def read_csv(
    paths: Paths,
    *,
    types: Mapping[str, str | Callable[[str], object]] | None = None,
    columns: Sequence[str] | None = None,
    separator: str | None = None,
    header: Sequence[str] | None = None,
    encoding: str | None = None,
    include_path: bool = False,
) -> Dataset[dict[str, Any]]:
    """Each row as a dict. Nothing is guessed: a field is a `str` unless `types` names its column.

    Args:
        types: For some columns, `int`, `float`, `bool`, `date`, `time` or `datetime`; a type of the engine's,
            such as "timestamptz"; or any function of the text, such as `Decimal`. An empty field of such a
            column is `None`.
        columns: Read only these.
        separator: Needed only where the first rows leave a doubt.
        header: The columns of files that have no header.
        include_path: Add the column `path`.

    >>> _ = Path("orders.csv").write_text("zip,amount\\n007,3\\n")
    >>> mr.read_csv("orders.csv", types={"amount": int}).collect()
    [{'zip': '007', 'amount': 3}]
    """
    names = {
        name: kind if isinstance(kind, str) else _TYPES.get(kind, "string")
        for name, kind in (types or {}).items()
    }
    functions = {
        name: kind for name, kind in (types or {}).items() if not isinstance(kind, str) and kind not in _TYPES
    }
    properties = {
        "mr.input.schema": spell(names) or None,
        "mr.input.columns": _names(columns),
        "mr.input.csv.separator": separator,
        "mr.input.csv.header": _names(header),
        "mr.input.encoding": encoding,
    }
    rows = _read("read_csv", paths, Source("rows", include_path), "csv", properties)
    return rows.map(partial(convert, functions)) if functions else rows


def convert(functions: Mapping[str, Callable[[str], object]], row: dict[str, Any]) -> dict[str, Any]:
    return row | {
        name: function(row[name]) if row[name] else None
        for name, function in functions.items()
        if name in row
    }


def read_parquet(
    paths: Paths, *, columns: Sequence[str] | None = None, include_path: bool = False
) -> Dataset[dict[str, Any]]:
    """Each row as a dict, with the columns of folders named `column=value` as text. Only `columns` are read.

    >>> _ = mr.from_items([{"a": 1, "b": "x"}]).write_parquet("table")
    >>> mr.read_parquet("table", columns=["a"]).collect()
    [{'a': 1}]
    """
    return _read(
        "read_parquet", paths, Source("rows", include_path), "parquet", {"mr.input.columns": _names(columns)}
    )


def read_bytes(paths: Paths, *, include_path: bool = False) -> Dataset[Any]:
    """Each file's bytes as one record, such as an image. With `include_path`, each is a pair of those and the
    file.

    >>> _ = Path("a.png").write_bytes(b"\\x89PNG")
    >>> mr.read_bytes("*.png").collect()
    [b'\\x89PNG']
    """
    return _read("read_bytes", paths, Source("bytes", include_path), "whole-file", {})


def from_items(items: Iterable[T]) -> Dataset[T]:
    """Records that this process holds. They are shared out among up to 16 tasks.

    >>> mr.from_items(range(3)).collect()
    [0, 1, 2]
    """
    return Dataset(Node(Read("from_items", Source("records"), items=list_of(items))))
