"""Turning a task's records into its part of the output."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from mr import _channel as frames
from mr._columns import convert_rows, parse, simplify, spell, to_json
from mr._pickles import dump_all, to_line
from mr._task import Task, blaming

_to_json_lines = msgspec.json.Encoder(enc_hook=to_json).encode_lines


@dataclass(frozen=True)
class Sink:
    """`format` is text, json, csv, parquet, or records for what a later job or the driver reads."""

    format: str
    partition_by: tuple[str, ...] = ()
    compress: str | None = None
    schema: str | None = None

    def write(self, records: Iterable[Any], task: Task) -> None:
        def take(chunk: list[Any]) -> int:
            columns, lines = blaming(lambda some: self._encode(some, task), chunk)
            if columns is not None:
                task.channel.send(frames.COLUMNS, columns.encode())
            task.channel.send(frames.OUTPUT, lines)
            return len(lines)

        task.in_chunks(records, take)

    def _encode(self, records: Sequence[Any], task: Task) -> tuple[str | None, bytes]:
        """Their columns, if the engine needs them, and their lines."""
        if self.format == "records":
            return None, to_line(dump_all([records])[0])
        if self.format == "json":
            return None, _to_json_lines(records)
        if self.format == "text" and not self.partition_by:
            lines = records if set(map(type, records)) == {str} else map(_to_text, records)
            return None, ("\n".join(lines) + "\n").encode(errors="surrogateescape")
        rows = records if set(map(type, records)) == {dict} else list(map(_to_row, records))
        if self.format == "text":
            rows = list(map(self._with_one_text, rows))
        columns, rows = convert_rows(
            rows, parse(task.columns), is_typed=self.format == "parquet" and not self.schema
        )
        return spell(columns), _to_json_lines(rows)

    def _with_one_text(self, row: dict[str, Any]) -> dict[str, Any]:
        others = [value for name, value in row.items() if name not in self.partition_by]
        return {name: row[name] for name in self.partition_by} | {"_text": _to_text(tuple(others))}


def _to_text(record: Any) -> str:
    if isinstance(record, Iterator):
        raise TypeError("a record is a generator; for a function that yields, use flat_map")
    if isinstance(record, tuple):
        return "\t".join(_to_text(field) if isinstance(field, bytes) else str(field) for field in record)
    return record.decode(errors="surrogateescape") if isinstance(record, bytes) else str(record)


def _to_row(record: Any) -> dict[Any, Any]:
    if type(record) in (tuple, list):
        return {f"_{number}": value for number, value in enumerate(record, 1)}
    try:
        simple = simplify(record)
    except TypeError:
        simple = record
    return simple if type(simple) is dict else {"value": record}
