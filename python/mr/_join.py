"""Joining. A key's right records come first and are held, on disk if they are many, and its left ones are
streamed."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

from mr import _channel as frames
from mr._keys import encode_all
from mr._pickles import dump_all
from mr._selectors import Selector, selected
from mr._shuffles import Groups, Shuffle
from mr._task import Task, blaming

# The first item of each value. Every reduce is told the right side's columns, which a left join's miss needs.
_COLUMNS, _RIGHT, _LEFT = range(3)
# Of the task's memory, for a key's right records as they are pickled.
_HELD_SHARE = 64
_MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class Join(Shuffle):
    left: Selector
    right: Selector
    how: str

    def __str__(self) -> str:
        return f"join({self.left})"

    def keys(self, side: int) -> Sequence[Selector]:
        return [self.right if side else self.left]

    def send(self, records: Iterable[Any], side: int, task: Task) -> None:
        (selector,), tag = self.keys(side), _RIGHT if side else _LEFT
        # None stands for a record that is no dict.
        columns: dict[Any, None] = {}

        def take(chunk: list[tuple[Any, ...]]) -> int:
            if side and self.how == "left" and len(columns) < _MAX_COLUMNS:
                columns.update(
                    (name, None) for _, one in chunk for name in (one if isinstance(one, dict) else [None])
                )
            if side or self.how == "inner":
                chunk = [
                    pair for pair in chunk if not (None in pair[0] if selector.is_list else pair[0] is None)
                ]
            groups = blaming(encode_all, [key for key, _ in chunk])
            if not side:
                values = blaming(dump_all, [(tag, one) for _, one in chunk])
            elif self.how == "anti":
                values = dump_all([(tag, b"")]) * len(chunk)
            else:
                # Pickled twice, so that a reduce knows its size and can hold it as it is.
                values = dump_all([(tag, one) for one in blaming(dump_all, [one for _, one in chunk])])
            return task.send_pairs(groups, [bytes([tag])] * len(chunk), values)

        task.in_chunks(selected(records, selector), take)
        if columns:
            task.channel.send(frames.BROADCAST, pickle.dumps((_COLUMNS, list(columns))))

    def reduce(self, groups: Groups, task: Task) -> Iterator[Any]:
        miss: dict[Any, None] = {}
        for _, values in groups:
            with _Held(task) as rights:
                for tag, record in values:
                    if tag == _COLUMNS:
                        miss |= dict.fromkeys(record)
                    elif tag == _RIGHT:
                        rights.add(record)
                    elif rights.size and self.how != "anti":
                        yield from (self._merge(record, right) for right in rights)
                    elif not rights.size and self.how == "anti":
                        yield record
                    elif not rights.size and self.how == "left":
                        yield (
                            self._merge(record, None if None in miss else miss)
                            if isinstance(record, dict)
                            else (record, None)
                        )

    def _merge(self, left: Any, right: Any) -> Any:
        if not (isinstance(left, dict) and isinstance(right, dict)):
            return left, right
        merged = dict(left)
        for name, value in right.items():
            if name not in left:
                merged[name] = value
            elif name not in self.right.names or name not in self.left.names:
                while (name := f"{name}_right") in merged or name in right:
                    pass
                merged[name] = value
        return merged


class _Held:
    """Pickles, which are loaded anew for each left record, since a later step may change what it gets."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._pickles: list[bytes] = []
        self._file: IO[bytes] | None = None
        self._in_file = 0
        self.size = 0

    def __enter__(self) -> "_Held":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def add(self, pickled: bytes) -> None:
        self.size += len(pickled) + 1
        if self.size <= (self._task.memory_mb << 20) // _HELD_SHARE:
            self._pickles.append(pickled)
        elif pickled:
            os.makedirs(self._task.scratch, exist_ok=True)
            self._file = self._file or tempfile.TemporaryFile(dir=self._task.scratch)  # noqa: SIM115
            self._file.write(pickled)
            self._in_file += 1

    def __iter__(self) -> Iterator[Any]:
        file = self._file
        if file is None:
            return map(pickle.loads, self._pickles)
        file.seek(0)
        return chain(map(pickle.loads, self._pickles), (pickle.load(file) for _ in range(self._in_file)))
