"""The attempt that a worker runs: its input, its output, and which record is to blame for an exception."""

import json
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import length_hint
from typing import Any, TypeVar

import msgspec

from mr import _channel as frames
from mr._channel import Channel

T = TypeVar("T")

_CHUNK_BYTES = 256 << 10
_MAX_CHUNK_RECORDS = 2048
# No record is to blame for these.
_NEVER_SET_ASIDE = (MemoryError, ImportError)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxdict = _short.maxlist = _short.maxtuple = 20


def show(record: object) -> str:
    return _short.repr(record)[:1000]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:2000]


class Task:
    def __init__(self, channel: Channel, start: dict[str, Any]) -> None:
        self.channel = channel
        self.kind: str = start["kind"]
        self.order: int = start["order"]
        self.name: str = start["name"]
        self.reading: int = start["reading"]
        self.scratch: str = start["scratch"]
        self.memory_mb: int = start["memory_mb"]
        self.columns: str = start["columns"]
        self._side_files: str = start["side_files"]
        self._max_errors: int = start["max_errors"]
        self.is_tolerant = self._max_errors > 0 or self.kind == "sample"
        self.file = ""
        self.set_aside = self.listed_here = 0
        # Whether the input's latest record is the one that is being worked on, and has a place in a user's
        # file.
        self.is_at_input = False
        self._batch: Iterator[Any] = iter(())
        self._batch_size = self._batches = 0

    def next_batch(self) -> bytes | None:
        self.track(())
        self.channel.send(frames.NEXT)
        kind, body = self.channel.receive()
        if kind == frames.FILE:
            self.file = body.decode()
            kind, body = self.channel.receive()
        return None if kind == frames.END else body

    def track(self, batch: Sequence[T]) -> Iterator[T]:
        """How far the iterator has got tells the record at hand, at no cost for each."""
        records = self._batch = iter(batch)
        self._batch_size = len(batch)
        self._batches += 1
        return records

    def position(self) -> tuple[int, int]:
        return self._batches, length_hint(self._batch)

    def index(self) -> int | None:
        index = self._batch_size - length_hint(self._batch) - 1
        return index if self.is_at_input and index >= 0 else None

    def reject(self, error: Exception, record: object, is_at_input: bool) -> bool:
        """Sets a bad record aside. False if the task is to fail instead."""
        is_sample = self.kind == "sample"
        if isinstance(error, _NEVER_SET_ASIDE) or self.set_aside >= self._max_errors and not is_sample:
            return False
        self.set_aside += 1
        if is_sample:
            return True
        if is_at_input and (index := self.index()) is not None:
            self.send_json(frames.REJECT, {"error": describe(error), "index": index})
        else:
            self.listed_here += 1
            entry = {"file": None, "line": None, "record": show(record), "error": describe(error)}
            self.list_errors(f"python-{self.kind[0]}-{self.name}", [entry])
        return True

    def list_errors(self, name: str, entries: Iterable[dict[str, Any]]) -> None:
        folder = os.path.join(self._side_files, "_errors")
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, f"{name}.jsonl"), "a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)

    def send_json(self, kind: int, message: dict[str, Any]) -> None:
        # The engine takes no lone surrogate, which an exception's text may hold.
        self.channel.send(kind, json.dumps(message, ensure_ascii=False).encode(errors="replace"))

    def send_pairs(self, groups: list[bytes], orders: list[bytes], values: Sequence[bytes]) -> int:
        """Gives the bytes sent."""
        body = msgspec.msgpack.encode((groups, orders, values))
        self.channel.send(frames.PAIRS, body)
        return len(body)

    def in_chunks(self, records: Iterable[T], take: Callable[[list[T]], int]) -> None:
        """`take` gives the bytes that it has made, by which the next chunk is sized, since one record may be
        an image."""
        records, size = iter(records), 1
        while chunk := list(islice(records, size)):
            was_at_input, self.is_at_input = self.is_at_input, False
            made = take(chunk)
            self.is_at_input = was_at_input
            size = max(1, min(4 * size, _MAX_CHUNK_RECORDS, _CHUNK_BYTES * len(chunk) // max(made, 1)))


def blaming(convert: Callable[[Sequence[Any]], T], records: Sequence[Any]) -> T:
    """If `convert` fails on the records, it is tried on each, so that the error names one."""
    try:
        return convert(records)
    except Exception as error:
        failure = error
    for record in records:
        convert([record])
    del record
    raise failure
