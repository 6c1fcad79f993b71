"""The steps that a user chains."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Generic, Literal, NoReturn, TypeVar, overload

from mr._aggregates import Aggregate
from mr._code import capture, capture_value
from mr._combiners import Aggregating, Count, Distinct, Fold, Top
from mr._join import Join
from mr._plan import Write
from mr._runnable import Runnable, absolute, after, whole
from mr._selectors import Key, Selector
from mr._settings import StrPath
from mr._shuffles import Group, Mix, Shuffle, Sort
from mr._steps import Batches, Each, Step

T = TypeVar("T")
U = TypeVar("U")


class Dataset(Runnable[T]):
    """Records that are yet to be made. Nothing runs until they are written, collected, counted or iterated.

    A function is captured, with the variables that it uses, when you give it to a step. In its place you can
    give a class with a `__call__`, of which each worker makes one instance for all its tasks.
    """

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Dataset cannot be used within a task; join it, or use what its collect() gives")

    def __repr__(self) -> str:
        return "<mr.Dataset: take(5) shows some records, and explain() its jobs>"

    def _then(self, operation: Step | Shuffle | Write | None, *others: "Dataset[Any]") -> "Dataset[Any]":
        for other in others:
            if not isinstance(other, Dataset):
                raise TypeError(f"a Dataset is needed, not {type(other).__name__}; mr.from_items makes one")
        return Dataset(after(operation, self._node, *(other._node for other in others)))

    @overload
    def map(self, function: type[Callable[[T], U]]) -> "Dataset[U]": ...
    @overload
    def map(self, function: Callable[[T], U]) -> "Dataset[U]": ...
    def map(self, function: Callable[..., Any]) -> "Dataset[Any]":
        """What the function gives for each record.

        >>> mr.from_items([1, 2]).map(lambda n: n * 10).collect()
        [10, 20]
        """
        return self._then(Each("map", capture(function, "map")))

    def flat_map(self, function: Callable[[T], Iterable[U]] | type) -> "Dataset[U]":
        """All that the function returns or yields for each record.

        >>> mr.from_items(["a b", "c"]).flat_map(str.split).collect()
        ['a', 'b', 'c']
        """
        return self._then(Each("flat_map", capture(function, "flat_map")))

    def filter(self, function: Callable[[T], object] | type) -> "Dataset[T]":
        """The records for which the function is true.

        >>> mr.from_items(range(5)).filter(lambda n: n % 2).collect()
        [1, 3]
        """
        return self._then(Each("filter", capture(function, "filter")))

    def map_batches(
        self,
        function: Callable[[Any], Any] | type,
        *,
        batch_size: int = 1024,
        format: Literal["list", "arrow"] = "list",
    ) -> "Dataset[Any]":
        """Gives the function up to `batch_size` records at a time, as a list or as a `pyarrow.Table`.

        It returns any number of records: as an iterable, a table, a DataFrame, or a dict of columns.

        >>> class Model:
        ...     def __init__(self):
        ...         self.weight = 2
        ...     def __call__(self, batch):
        ...         return [self.weight * n for n in batch]
        >>> mr.from_items(range(3)).map_batches(Model, batch_size=2).collect()
        [0, 2, 4]
        """
        if format not in ("list", "arrow"):
            raise ValueError(f'format must be "list" or "arrow", not {format!r}')
        return self._then(
            Batches(capture(function, "map_batches"), whole(batch_size, "batch_size", 1), format)
        )

    def sort(self, key: Key = None, *, descending: bool = False) -> "Dataset[T]":
        """In the order of their keys. Ties keep their order, and later steps keep it all.

        A key is a column's name, a list of names, or a function. With none, it is the record itself.

        >>> mr.from_items([2, None, 1.5]).sort().collect()
        [None, 1.5, 2]
        """
        return self._then(Sort(Selector.of(key, "sort"), bool(descending)))

    def shuffle(self, seed: int = 0) -> "Dataset[T]":
        """In a random order, which is the same for the same seed.

        >>> mixed = mr.from_items(range(20)).shuffle(seed=1).collect()
        >>> mixed != sorted(mixed) == list(range(20))
        True
        """
        return self._then(Mix(operator.index(seed)))

    def distinct(self, key: Key = None) -> "Dataset[T]":
        """The first record of each key.

        >>> mr.from_items(["b", "A", "a"]).distinct(str.lower).collect()
        ['A', 'b']
        """
        return self._then(Distinct(Selector.of(key, "distinct")))

    def union(self, *others: "Dataset[U]") -> "Dataset[T | U]":
        """These records, and then the others'.

        >>> mr.from_items([1]).union(mr.from_items([1, 2])).collect()
        [1, 1, 2]
        """
        return self._then(None, *others)

    def join(
        self,
        other: "Dataset[Any]",
        on: Key = None,
        how: Literal["inner", "left", "anti"] = "inner",
        *,
        right_on: Key = None,
    ) -> "Dataset[Any]":
        """Each record with each of the other's that has its key. A key of `None` matches nothing.

        Two dicts are merged, and a column of the right one that clashes gets `_right`. Other records give
        pairs. "left" also keeps the records with no match, with `None` for what they lack, and "anti" keeps
        only those, as they are. `right_on` is the other's key, if that differs.

        >>> orders = mr.from_items([{"id": 1, "n": 5}, {"id": 2, "n": 6}])
        >>> orders.join(mr.from_items([{"id": 1, "n": 0}]), on="id", how="left").collect()
        [{'id': 1, 'n': 5, 'n_right': 0}, {'id': 2, 'n': 6, 'n_right': None}]
        """
        if how not in ("inner", "left", "anti"):
            raise ValueError(f'how must be "inner", "left" or "anti", not {how!r}')
        left = Selector.of(on, "join")
        return self._then(Join(left, left if right_on is None else Selector.of(right_on, "join"), how), other)

    def group_by(self, key: Key = None, *, order_by: Key = None) -> "Grouped[T]":
        """Brings the records of each key together, in the order of `order_by`, or else of the input.

        >>> mr.from_items("abca").group_by().count().collect()
        [('a', 2), ('b', 1), ('c', 1)]
        """
        return Grouped(
            self,
            Selector.of(key, "group_by"),
            None if order_by is None else Selector.of(order_by, "order_by"),
        )

    def checkpoint(self, path: StrPath) -> "Dataset[T]":
        """Keeps the records in a folder, which later runs read while the code above it, its settings and its
        input are unchanged.

        >>> def square(n):
        ...     return n * n
        >>> [mr.from_items([2, 3]).map(square).checkpoint("squares").collect() for _ in range(2)]
        [[4, 9], [4, 9]]
        """
        return self._then(self._writing(Write(f"checkpoint({os.fspath(path)})", absolute(path), resume=True)))


class Grouped(Generic[T]):
    """What `group_by` gives. All but `map` and `flat_map` combine in the map, so a hot key costs nothing."""

    def __init__(self, data: Dataset[T], key: Selector, order: Selector | None) -> None:
        self._data, self._key, self._order = data, key, order

    def map(self, function: Callable[[Any, Iterator[T]], U] | type) -> Dataset[U]:
        """What `function(key, records)` gives for each key. The records are streamed, so they can be read
        once.

        >>> words = mr.from_items(["ab", "b", "aa"])
        >>> words.group_by(lambda word: word[0], order_by=str).map(lambda key, words: list(words)).collect()
        [['aa', 'ab'], ['b']]
        """
        return self._data._then(Group(self._key, self._order, "map", capture(function, "map")))

    def flat_map(self, function: Callable[[Any, Iterator[T]], Iterable[U]] | type) -> Dataset[U]:
        """All that `function(key, records)` returns or yields for each key.

        >>> mr.from_items("aba").group_by().flat_map(lambda key, records: enumerate(records)).collect()
        [(0, 'a'), (1, 'a'), (0, 'b')]
        """
        return self._data._then(Group(self._key, self._order, "flat_map", capture(function, "flat_map")))

    def count(self) -> Dataset[tuple[Any, int]]:
        """Each key with the number of its records.

        >>> mr.from_items([1, 1.0, 2]).group_by().count().collect()
        [(1, 2), (2, 1)]
        """
        return self._data._then(Count(self._key))

    def fold(self, zero: U, step: Callable[[U, T], U], merge: Callable[[U, U], U]) -> Dataset[tuple[Any, U]]:
        """Each key with its records folded into one value.

        Each task starts a key with a copy of `zero`, and calls `step(value, record)`. Then `merge(value,
        value)` joins the tasks' values, in the order of the input. With `order_by`, one task takes all the
        steps, in that order.

        >>> mr.from_items(range(5)).group_by(lambda n: n % 2).fold(0, operator.add, operator.add).collect()
        [(0, 6), (1, 4)]
        """
        if self._order:
            return self.map(partial(fold, zero, step))
        return self._data._then(
            Fold(
                self._key,
                replace(capture_value(zero, "fold"), is_class=False),
                capture(step, "fold"),
                capture(merge, "fold"),
            )
        )

    def agg(self, **aggregates: Aggregate) -> Dataset[dict[str, Any]]:
        """A dict for each key, with the key's columns and these. The key of a function is in the column
        `key`.

        >>> sales = mr.from_items([{"shop": "a", "cents": 5}, {"shop": "a", "cents": 7}])
        >>> sales.group_by("shop").agg(total=mr.sum("cents"), sales=mr.count()).collect()
        [{'shop': 'a', 'total': 12, 'sales': 2}]
        """
        if not aggregates or not all(isinstance(one, Aggregate) for one in aggregates.values()):
            raise TypeError(
                'agg takes mr.sum, mr.min, mr.max, mr.mean and mr.count, as in agg(total=mr.sum("amount"))'
            )
        if clash := set(aggregates).intersection(self._key.names or ["key"]):
            raise ValueError(
                f"{clash.pop()!r} is the column of the key\nhint: give the aggregate another name"
            )
        return self._data._then(Aggregating(self._key, aggregates))

    def top(self, count: int, by: Key = None) -> Dataset[T]:
        """The records of each key for which `by` is largest, with the largest first. Of equal ones, the first
        in the input win.

        >>> mr.from_items(range(10)).group_by(lambda n: n % 2).top(2).collect()
        [8, 6, 9, 7]
        """
        rank = self._order if by is None and self._order else Selector.of(by, "top")
        return self._data._then(Top(self._key, whole(count, "count", 0), rank))


def fold(zero: U, step: Callable[[U, T], U], key: Any, records: Iterator[T]) -> tuple[Any, U]:
    return key, reduce(step, records, copy.deepcopy(zero))
