"""Each way of bringing records together: what its maps send, and what its reduces make of that."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, ClassVar

from mr._code import Code
from mr._keys import encode, encode_all, invert_all
from mr._pickles import dump_all
from mr._selectors import Selector, selected
from mr._sources import Source
from mr._steps import CHANGEABLE, HiddenStep
from mr._task import Task, blaming

Groups = Iterator[tuple[Any, Iterator[Any]]]

# The engine takes no group that starts with a zero byte.
_ANY_GROUP = b"\x01"


class Shuffle:
    # Each reduce gets a range of keys.
    is_sorted: ClassVar[bool] = False

    def keys(self, side: int) -> Sequence[Selector]:
        """Those that a record must have."""
        return ()

    def send(self, records: Iterable[Any], side: int, task: Task) -> None:
        """`side` is 1 for the right side of a join, and otherwise 0."""
        raise NotImplementedError

    def reduce(self, groups: Groups, task: Task) -> Iterable[Any]:
        return chain.from_iterable(map(itemgetter(1), groups))


@dataclass(frozen=True)
class CheckKeys(HiddenStep):
    """So that `max_errors` can set a record aside that has no good key."""

    selectors: Sequence[Selector]
    is_per_record = True

    def apply(self, records: Iterable[Any], task: Task) -> Iterator[Any]:
        for record in records:
            for selector in self.selectors:
                encode(selector.function()(record))
            yield record


class Keyed(Shuffle):
    """Sends each record as it is, under the one or two keys that `keys` gives."""

    def encode(self, columns: Sequence[Sequence[Any]]) -> tuple[list[bytes], list[bytes]]:
        """The groups, and the orders within them if there are any."""
        group, *order = (blaming(encode_all, column) for column in columns)
        return group, order[0] if order else []

    def values(self, keys: Sequence[Any], records: Sequence[Any]) -> Sequence[Any]:
        return records

    def send(self, records: Iterable[Any], side: int, task: Task) -> None:
        def take(chunk: list[tuple[Any, ...]]) -> int:
            *columns, plain = zip(*chunk, strict=True)
            values = (
                [b""] * len(plain)
                if task.kind == "sample"
                else blaming(dump_all, self.values(columns[0], plain))
            )
            return task.send_pairs(*self.encode(columns), values)

        task.in_chunks(selected(records, *self.keys(side)), take)

    def passes_json(self) -> bool:
        """Whether a line of JSON can stand for its record. No function gets the record first, which might
        change it."""
        return all(selector.code is None for selector in self.keys(0))

    def send_json(self, source: Source, task: Task) -> None:
        """As `send`, but it spares the pickling."""
        for records, lines in source.batches(task):
            if lines is None:
                self.send(records, 0, task)
                continue
            batch = list(records)
            columns = [list(selector.of_each(task.track(batch))) for selector in self.keys(0)]
            task.track(())
            task.send_pairs(*self.encode(columns), lines)


@dataclass(frozen=True)
class Group(Keyed):
    """`kind` is map or flat_map."""

    key: Selector
    order: Selector | None
    kind: str
    code: Code

    def __str__(self) -> str:
        return f"group_by({self.key}).{self.kind}({self.code.name})"

    def keys(self, side: int) -> Sequence[Selector]:
        return [self.key, self.order] if self.order else [self.key]

    def values(self, keys: Sequence[Any], records: Sequence[Any]) -> Sequence[Any]:
        # A function is not called twice for one record.
        return list(zip(keys, records, strict=True)) if self.key.code else records

    def reduce(self, groups: Groups, task: Task) -> Iterator[Any]:
        function, key_of = self.code.load(), itemgetter(0) if self.key.code else self.key.function()
        for first, values in groups:
            key = key_of(first)
            try:
                result = function(key, map(itemgetter(1), values) if self.key.code else values)
                if self.kind == "map":
                    yield result
                else:
                    results = (one.copy() if type(one) in CHANGEABLE else one for one in result)
                    yield from list(results) if task.is_tolerant else results
            except Exception as error:
                if not task.reject(error, key, is_at_input=False):
                    raise


@dataclass(frozen=True)
class Sort(Keyed):
    key: Selector
    descending: bool
    is_sorted = True

    def __str__(self) -> str:
        return f"sort({self.key})"

    def keys(self, side: int) -> Sequence[Selector]:
        return [self.key]

    def encode(self, columns: Sequence[Sequence[Any]]) -> tuple[list[bytes], list[bytes]]:
        encoded = blaming(encode_all, columns[0])
        return [_ANY_GROUP] * len(encoded), invert_all(encoded) if self.descending else encoded


@dataclass(frozen=True)
class Mix(Shuffle):
    """With no seed, all records go to one reduce in their order."""

    seed: int | None

    def __str__(self) -> str:
        return "gather" if self.seed is None else "shuffle()"

    def send(self, records: Iterable[Any], side: int, task: Task) -> None:
        dice = random.Random(f"{self.seed} {task.order}")

        def take(chunk: list[Any]) -> int:
            groups = [_ANY_GROUP + (b"" if self.seed is None else dice.randbytes(8)) for _ in chunk]
            return task.send_pairs(groups, [], blaming(dump_all, chunk))

        task.in_chunks(records, take)
