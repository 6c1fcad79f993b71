"""What `agg` computes for each group. As in SQL, each skips `None`, and gives `None` if nothing is left."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mr._selectors import Key, Selector


def _add(total: Any, value: Any) -> Any:
    if isinstance(value, str | bytes):
        raise TypeError(f"cannot add up the text {value!r}; for a column of CSV, pass types= to read_csv")
    return value if total is None else total + value


def _least(least: Any, value: Any) -> Any:
    return value if least is None or value < least or least != least else least


def _most(most: Any, value: Any) -> Any:
    return value if most is None or value > most or value != value else most


def _add_to_mean(state: Any, value: Any) -> tuple[Any, int]:
    total, number = state or (None, 0)
    return _add(total, value), number + 1


def _merge_means(one: Any, other: Any) -> tuple[Any, int]:
    return other if one is None else (one[0] + other[0], one[1] + other[1])


Fold = Callable[[Any, Any], Any]
# How each takes in a value, and another state. A state starts as None, and None is never given to it.
FOLDS: dict[str, tuple[Fold, Fold]] = {
    "sum": (_add, _add),
    "min": (_least, _least),
    "max": (_most, _most),
    "mean": (_add_to_mean, _merge_means),
    "count": (lambda number, _: (number or 0) + 1, _add),
}


@dataclass(frozen=True)
class Aggregate:
    """What `mr.sum` and its like give, for `Grouped.agg`."""

    kind: str
    column: Selector

    def finish(self, state: Any) -> Any:
        if self.kind == "mean" and state is not None:
            return state[0] / state[1]
        return (state or 0) if self.kind == "count" else state


def sum(column: Key = None) -> Aggregate:
    """The sum of a column, or of what a function gives.

    >>> mr.from_items([{"k": "a", "n": 1}, {"k": "a", "n": 2}]).group_by("k").agg(total=mr.sum("n")).collect()
    [{'k': 'a', 'total': 3}]
    """
    return Aggregate("sum", Selector.of(column, "mr.sum"))


def min(column: Key = None) -> Aggregate:
    """The least value. NaN counts as larger than any number.

    >>> mr.from_items(["ab", "a"]).group_by(lambda word: word[0]).agg(shortest=mr.min(len)).collect()
    [{'key': 'a', 'shortest': 1}]
    """
    return Aggregate("min", Selector.of(column, "mr.min"))


def max(column: Key = None) -> Aggregate:
    """The largest value. NaN counts as larger than any number.

    >>> mr.from_items([3, 5]).group_by(lambda n: n % 2).agg(most=mr.max()).collect()
    [{'key': 1, 'most': 5}]
    """
    return Aggregate("max", Selector.of(column, "mr.max"))


def mean(column: Key = None) -> Aggregate:
    """The mean of the values.

    >>> mr.from_items([{"k": 0, "n": n} for n in (1, None, 2)]).group_by("k").agg(n=mr.mean("n")).collect()
    [{'k': 0, 'n': 1.5}]
    """
    return Aggregate("mean", Selector.of(column, "mr.mean"))


def count(column: Key = None) -> Aggregate:
    """The number of records or, with a column, of those in which it is not `None`.

    >>> rows = mr.from_items([{"k": 0, "n": None}, {"k": 0, "n": 7}])
    >>> rows.group_by("k").agg(rows=mr.count(), known=mr.count("n")).collect()
    [{'k': 0, 'rows': 2, 'known': 1}]
    """
    return Aggregate("count", Selector.of(column, "mr.count"))
