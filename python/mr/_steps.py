"""The steps between two shuffles, which one task runs on its records."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter
from types import FunctionType
from typing import Any, ClassVar

from mr._code import Code
from mr._keys import encode_all, invert_all
from mr._selectors import Selector, selected
from mr._task import Task, blaming

# Records wait to be written in chunks, and meanwhile a generator may change one that it has yielded.
CHANGEABLE = {dict, list, set}


class Step:
    # It takes each record by itself, so a record that fails it can be set aside.
    is_per_record: ClassVar[bool] = False

    def apply(self, records: Iterable[Any], task: Task) -> Iterable[Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class Each(Step):
    """`kind` is map, flat_map or filter."""

    kind: str
    code: Code
    is_per_record = True

    def __str__(self) -> str:
        return f"{self.kind}({self.code.name})"

    def apply(self, records: Iterable[Any], task: Task) -> Iterable[Any]:
        # The built-in `map` and `filter` would take a StopIteration from the function for the end of the
        # records.
        function = self.code.load()
        if self.kind == "map":
            return (function(record) for record in records)
        if self.kind == "filter":
            return (record for record in records if function(record))
        if isinstance(function, FunctionType) or self.code.is_class:
            # Its frame has the record, for the error of a generator.
            return (
                one.copy() if type(one) in CHANGEABLE else one
                for record in records
                for one in function(record)
            )
        return chain.from_iterable(function(record) for record in records)


@dataclass(frozen=True)
class Batches(Step):
    code: Code
    size: int
    format: str

    def __str__(self) -> str:
        return f"map_batches({self.code.name})"

    def apply(self, records: Iterable[Any], task: Task) -> Iterator[Any]:
        self.code.load()
        records = iter(records)
        while batch := list(islice(records, self.size)):
            was_at_input, task.is_at_input = task.is_at_input, False
            try:
                results = self._call(batch)
            except Exception:
                if not task.is_tolerant:
                    raise
                results = [result for one in batch for result in self._call_or_reject(one, task)]
            yield from results
            task.is_at_input = was_at_input

    def _call(self, record: list[Any]) -> list[Any]:
        """The batch has that name so that an error shows it."""
        result = self.code.load()(_to_arrow(record) if self.format == "arrow" else record)
        if isinstance(result, Mapping):
            if texts := [name for name, column in result.items() if isinstance(column, str | bytes)]:
                raise TypeError(f"the column {texts[0]!r} needs a value for each row, not one text")
            columns = [
                column.to_pylist() if hasattr(column, "to_pylist") else column for column in result.values()
            ]
            return [dict(zip(result, row, strict=True)) for row in zip(*columns, strict=True)]
        if result is None:
            raise TypeError(f"{self.code.name} returned None, and not the records for its batch")
        return list_of(result)

    def _call_or_reject(self, one: Any, task: Task) -> list[Any]:
        try:
            return self._call([one])
        except Exception as error:
            if not task.reject(error, one, is_at_input=False):
                raise
            return []


def list_of(records: Any) -> list[Any]:
    """Those of an Arrow table or a DataFrame are its rows."""
    if hasattr(records, "to_pylist"):
        return list(records.to_pylist())
    if hasattr(records, "itertuples"):
        return list((records.reset_index() if any(records.index.names) else records).to_dict("records"))
    return list(records)


def _to_arrow(rows: list[Any]) -> Any:
    import pyarrow

    if not all(isinstance(row, dict) for row in rows):
        raise TypeError('format="arrow" needs records that are dicts')
    names = {name: None for row in rows for name in row}
    return pyarrow.table({name: [row.get(name) for row in rows] for name in names})


class HiddenStep(Step):
    """A step that no user has written, and that `explain` does not show."""

    def __str__(self) -> str:
        return ""


@dataclass(frozen=True)
class Head(HiddenStep):
    count: int

    def apply(self, records: Iterable[Any], task: Task) -> Iterable[Any]:
        return islice(records, self.count)


@dataclass(frozen=True)
class Tally(HiddenStep):
    def apply(self, records: Iterable[Any], task: Task) -> Iterator[int]:
        yield sum(1 for _ in records)


@dataclass(frozen=True)
class Numbered(HiddenStep):
    """Puts its place in the whole data before each record."""

    def apply(self, records: Iterable[Any], task: Task) -> Iterable[Any]:
        return (((task.order, number), one) for number, one in enumerate(records))


@dataclass(frozen=True)
class Unnumbered(HiddenStep):
    def apply(self, records: Iterable[Any], task: Task) -> Iterable[Any]:
        return map(itemgetter(1), records)


@dataclass(frozen=True)
class Least(HiddenStep):
    """Of a task's records, the only ones that can be among the first of a sort."""

    count: int
    key: Selector
    descending: bool

    def apply(self, records: Iterable[Any], task: Task) -> Iterator[Any]:
        kept: list[tuple[bytes, Any]] = []

        def take(chunk: list[tuple[Any, ...]]) -> int:
            nonlocal kept
            keys, values = zip(*chunk, strict=True)
            encoded = blaming(encode_all, keys)
            kept += zip(invert_all(encoded) if self.descending else encoded, values, strict=True)
            if len(kept) > 2 * self.count:
                kept = heapq.nsmallest(self.count, kept, key=itemgetter(0))
            return 0

        task.in_chunks(selected(records, self.key), take)
        yield from map(itemgetter(1), heapq.nsmallest(self.count, kept, key=itemgetter(0)))


def apply_all(steps: Sequence[Step], records: Iterable[Any], task: Task) -> Iterable[Any]:
    for is_per_record, group in groupby(steps, lambda step: step.is_per_record and task.is_tolerant):
        run = list(group)
        # Here a class is made, whose failure is no record's fault.
        _chain(run, (), task)
        records = _tolerating(run, records, task) if is_per_record else _chain(run, records, task)
    return records


def _chain(steps: Sequence[Step], records: Iterable[Any], task: Task) -> Iterable[Any]:
    for step in steps:
        records = step.apply(records, task)
    return records


def _tolerating(steps: Sequence[Step], records: Iterable[Any], task: Task) -> Iterator[Any]:
    """Nothing of a bad record goes on, though a `flat_map` may have made something of it."""
    for record in records:
        try:
            results = list(_chain(steps, (record,), task))
        except Exception as error:
            if not task.reject(error, record, task.is_at_input):
                raise
        else:
            yield from results
