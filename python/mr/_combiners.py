"""The shuffles that combine in the map, so that a hot key costs nothing."""

import copy
import heapq
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from typing import Any, ClassVar

from mr._aggregates import FOLDS, Aggregate
from mr._code import Code
from mr._keys import encode, encode_all, invert_all, not_a_key
from mr._pickles import dump_all
from mr._selectors import Selector, selected
from mr._shuffles import Groups, Shuffle
from mr._task import Task, blaming

Table = dict[Any, Any]

# The table's size is looked at after so many records, and sooner at first, as they may be large.
_MAX_STRETCH = 8192
# Of the task's memory.
_TABLE_SHARE = 4
_ENTRY_OVERHEAD_BYTES = 100
_BYTES_PER_PICKLED_BYTE = 3


@dataclass(frozen=True)
class Combining(Shuffle):
    """A map keeps a state for each key, and sends them all when they would take too much memory."""

    key: Selector
    table_type: ClassVar[type[Table]] = dict

    def keys(self, side: int) -> Sequence[Selector]:
        return [self.key]

    def add(self, table: Table, records: Iterable[Any]) -> None:
        raise NotImplementedError

    def send(self, records: Iterable[Any], side: int, task: Task) -> None:
        table = self.table_type()
        records, stretch, size = iter(records), 4, 0
        for first in records:
            before = len(table)
            some = chain([first], islice(records, stretch - 1))
            if task.is_tolerant:
                self._add_or_reject(table, some, task)
            else:
                self.add(table, some)
            if len(table) > before:
                newest = next(reversed(table.items()))
                pickled = len(blaming(dump_all, [newest])[0])
                size += (len(table) - before) * (_ENTRY_OVERHEAD_BYTES + _BYTES_PER_PICKLED_BYTE * pickled)
                stretch = max(1, min(4 * stretch, _MAX_STRETCH, (task.memory_mb << 14) // pickled))
            else:
                stretch = min(4 * stretch, _MAX_STRETCH)
            if size > (task.memory_mb << 20) // _TABLE_SHARE:
                self._send_table(table, task)
                size = 0
        self._send_table(table, task)

    def _add_or_reject(self, table: Table, records: Iterable[Any], task: Task) -> None:
        for record in records:
            try:
                self.add(table, [record])
            except Exception as error:
                if not task.reject(error, record, task.is_at_input):
                    raise

    def _send_table(self, table: Table, task: Task) -> None:
        def take(entries: list[tuple[Any, Any]]) -> int:
            return task.send_pairs(
                blaming(encode_all, [key for key, _ in entries]), [], blaming(dump_all, entries)
            )

        task.in_chunks(table.items(), take)
        table.clear()


def _state_of(table: Table, key: Any, missing: Any = None) -> Any:
    try:
        return table.get(key, missing)
    except TypeError:
        pass
    # This names the part of a tuple that is no key.
    encode(key)
    raise not_a_key(type(key).__name__)


@dataclass(frozen=True)
class Count(Combining):
    table_type = Counter

    def __str__(self) -> str:
        return f"group_by({self.key}).count()"

    def add(self, table: Table, records: Iterable[Any]) -> None:
        try:
            table.update(self.key.of_each(records))
        except TypeError as error:
            # The counting loop is in C, and tells only the type. Any deeper frame is the user's.
            found = re.search(r"unhashable type: '(.*?)'", str(error))
            if found and len(list(traceback.walk_tb(error.__traceback__))) == 2:
                raise not_a_key(found[1]) from None
            raise

    def reduce(self, groups: Groups, task: Task) -> Iterable[Any]:
        number = itemgetter(1)
        return ((first[0], sum(map(number, entries))) for first, entries in groups)


@dataclass(frozen=True)
class Distinct(Combining):
    def __str__(self) -> str:
        return f"distinct({self.key})"

    def add(self, table: Table, records: Iterable[Any]) -> None:
        for key, record in selected(records, self.key):
            if _state_of(table, key, table) is table:
                table[key] = None if key is record else [record]

    def reduce(self, groups: Groups, task: Task) -> Iterable[Any]:
        return (state[0] if state else key for (key, state), _ in groups)


@dataclass(frozen=True)
class Fold(Combining):
    zero: Code
    step: Code
    merge: Code

    def __str__(self) -> str:
        return f"group_by({self.key}).fold({self.step.name})"

    def add(self, table: Table, records: Iterable[Any]) -> None:
        zero, step = self.zero.load(), self.step.load()
        for key, record in selected(records, self.key):
            state = _state_of(table, key, table)
            table[key] = step(copy.deepcopy(zero) if state is table else state, record)

    def reduce(self, groups: Groups, task: Task) -> Iterator[Any]:
        merge = self.merge.load()
        for (key, state), entries in groups:
            for _, other in islice(entries, 1, None):
                state = merge(state, other)
            yield key, state


@dataclass(frozen=True)
class Aggregating(Combining):
    aggregates: dict[str, Aggregate]

    def __str__(self) -> str:
        return f"group_by({self.key}).agg({', '.join(self.aggregates)})"

    def add(self, table: Table, records: Iterable[Any]) -> None:
        parts: list[tuple[int, Callable[[Any], Any], Any]] = [
            (
                place,
                id if one.kind == "count" and one.column == Selector() else one.column.function(),
                FOLDS[one.kind][0],
            )
            for place, one in enumerate(self.aggregates.values())
        ]
        for key, record in selected(records, self.key):
            # A copy, so that a bad record changes none.
            states = list(_state_of(table, key) or [None] * len(parts))
            for place, value_of, add in parts:
                if (value := value_of(record)) is not None:
                    states[place] = add(states[place], value)
            table[key] = states

    def reduce(self, groups: Groups, task: Task) -> Iterator[Any]:
        merges = [FOLDS[one.kind][1] for one in self.aggregates.values()]
        for (key, states), entries in groups:
            for _, others in islice(entries, 1, None):
                states = [
                    state if other is None else merge(state, other)
                    for merge, state, other in zip(merges, states, others, strict=True)
                ]
            row = dict(zip(self.key.names or ["key"], key if self.key.is_list else [key], strict=True))
            yield row | {
                name: one.finish(state)
                for (name, one), state in zip(self.aggregates.items(), states, strict=True)
            }


@dataclass(frozen=True)
class Top(Combining):
    count: int
    by: Selector

    def __str__(self) -> str:
        return f"group_by({self.key}).top({self.count})"

    def keys(self, side: int) -> Sequence[Selector]:
        return [self.key, self.by]

    def add(self, table: Table, records: Iterable[Any]) -> None:
        for key, rank, record in selected(records, self.key, self.by):
            kept = _state_of(table, key) or table.setdefault(key, [])
            kept.append((encode(rank), record))
            if len(kept) > 2 * self.count:
                kept[:] = heapq.nlargest(self.count, kept, key=itemgetter(0))

    def _send_table(self, table: Table, task: Task) -> None:
        def take(chunk: list[tuple[Any, bytes, Any]]) -> int:
            keys, ranks, records = zip(*chunk, strict=True)
            return task.send_pairs(
                blaming(encode_all, keys), invert_all(list(ranks)), blaming(dump_all, records)
            )

        best = (
            (key, *entry)
            for key, kept in table.items()
            for entry in heapq.nlargest(self.count, kept, key=itemgetter(0))
        )
        task.in_chunks(best, take)
        table.clear()

    def reduce(self, groups: Groups, task: Task) -> Iterable[Any]:
        return chain.from_iterable(islice(records, self.count) for _, records in groups)
