"""Turning the engine's batches into records."""

import json
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import msgspec

from mr._pickles import MARK, from_line
from mr._task import Task
from mr._times import from_extension

_from_json = msgspec.json.Decoder().decode
_from_rows = msgspec.msgpack.Decoder(ext_hook=from_extension).decode


@dataclass(frozen=True)
class Source:
    """How a map reads. `format` is text, json, rows, bytes, or records for what an earlier job has
    written."""

    format: str
    include_path: bool = False

    def records(self, task: Task) -> Iterator[Any]:
        return chain.from_iterable(records for records, _ in self.batches(task))

    def batches(self, task: Task) -> Iterator[tuple[Iterator[Any], Sequence[bytes] | None]]:
        """With the lines of JSON that the records are, if they are just that."""
        task.is_at_input = self.format != "records"
        while (body := task.next_batch()) is not None:
            lines = body.split(b"\n")[:-1] if self.format in ("json", "records") else None
            try:
                records = self._decode(body, lines or [])
            except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
                if self.format == "records":
                    raise
                yield self._one_by_one(body, task), None
                continue
            if self.include_path:
                records, lines = [_with_path(record, task.file) for record in records], None
            yield task.track(records), lines if self.format == "json" else None

    def _decode(self, body: bytes, lines: list[bytes]) -> list[Any]:
        match self.format:
            case "text":
                return body.decode().split("\n")[:-1]
            case "json":
                return list(map(_from_json, lines))
            case "rows":
                return list(_from_rows(body))
            case "bytes":
                return [body[:-1]]
        return [record for line in lines for record in from_line(line)]

    def _one_by_one(self, body: bytes, task: Task) -> Iterator[Any]:
        """For a batch with a blank line or a bad record."""
        pieces: Sequence[Any] = (
            msgspec.msgpack.decode(body, type=list[msgspec.Raw])
            if self.format == "rows"
            else body.split(b"\n")[:-1]
        )
        parsers: dict[str, Callable[[Any], Any]] = {
            "text": bytes.decode,
            "json": _parse_json,
            "rows": _from_rows,
        }
        for piece in task.track(pieces):
            if self.format == "json" and not piece.strip():
                continue
            try:
                parsed = parsers[self.format](piece)
            except (ValueError, OverflowError, RecursionError) as error:
                task.is_at_input = True
                if task.reject(error, piece, is_at_input=True):
                    continue
                raise
            yield _with_path(parsed, task.file) if self.include_path else parsed


def _parse_json(line: bytes) -> Any:
    """Python's own parser also takes NaN and Infinity, which Python's own writer makes."""
    try:
        return _from_json(line)
    except (msgspec.DecodeError, ValueError):
        pass
    try:
        return json.loads(line.decode())
    except json.JSONDecodeError as error:
        cause = f"it is no JSON: {error.msg} at column {error.colno}"
        if line.strip() in (b"[", b"{"):
            cause += "; read_json takes JSON Lines, with a whole value on each line, as `jq -c` writes them"
        raise ValueError(cause) from None


def _with_path(record: Any, path: str) -> Any:
    if type(record) is not dict:
        return record, path
    if "path" in record:
        raise ValueError("include_path adds the column 'path', which the record has already")
    return record | {"path": path}


def groups(task: Task, has_json: bool) -> Iterator[tuple[Any, Iterator[Any]]]:
    """For a reduce: each group's first value, and all its values. What is not read of one is skipped."""
    starts: list[int] = []
    values: list[Any] = []

    def load() -> bool:
        nonlocal starts, values
        body = task.next_batch()
        starts, pieces = msgspec.msgpack.decode(body) if body else ([], [])
        values = _load_values(pieces, has_json)
        return bool(values)

    def last_of_batch(own: list[Any]) -> Iterator[Iterator[Any]]:
        yield task.track(own)
        while load() and not starts:
            yield task.track(values)
        yield task.track(values[: starts[0]] if starts else [])

    def then_check(pieces: Iterator[Iterator[Any]], skipped: list[bool]) -> Iterator[Iterator[Any]]:
        yield from pieces
        if skipped:
            raise RuntimeError("a group's records can be read only during the call; keep list(records)")

    load()
    while values:
        for start, end in pairwise(starts):
            yield values[start], task.track(values[start:end])
        pieces = last_of_batch(values[starts[-1] :])
        skipped: list[bool] = []
        # Not `pieces` itself, which would be closed with a reader that is dropped.
        yield values[starts[-1]], chain.from_iterable(then_check(chain(pieces), skipped))
        skipped += [True for _ in pieces]


def _load_values(pieces: list[bytes], has_json: bool) -> list[Any]:
    if not has_json:
        return list(map(pickle.loads, pieces))
    try:
        return list(map(_from_json, pieces))
    except msgspec.DecodeError:
        return [pickle.loads(piece) if piece[0] == MARK else _from_json(piece) for piece in pieces]
