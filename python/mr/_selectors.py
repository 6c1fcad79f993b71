"""What a user may give as a key: a column's name, a list of names, a function, or nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from mr._code import Code, capture

Key = str | int | Sequence[str] | Sequence[int] | Callable[[Any], object] | None


@dataclass(frozen=True)
class Selector:
    """With neither names nor code, it gives the record itself."""

    names: tuple[str | int, ...] = ()
    is_list: bool = False
    code: Code | None = None

    @staticmethod
    def of(key: Key, role: str) -> "Selector":
        if key is None:
            return Selector()
        if callable(key):
            return Selector(code=capture(key, role))
        names = tuple(key) if isinstance(key, list | tuple) else (key,)
        if not names or not all(isinstance(name, str | int) for name in names):
            raise TypeError(f"{role} takes a column's name, a list of names or a function, not {key!r}")
        return Selector(names, isinstance(key, list | tuple))

    def __str__(self) -> str:
        return self.code.name if self.code else ", ".join(map(str, self.names))

    def function(self) -> Callable[[Any], Any]:
        if self.code:
            function: Callable[[Any], Any] = self.code.load()
            return function
        if self.is_list and len(self.names) == 1:
            return lambda record: (record[self.names[0]],)
        return itemgetter(*self.names) if self.names else lambda record: record

    def of_each(self, records: Iterable[Any]) -> Iterator[Any]:
        if self.code:
            # `map` would take a StopIteration from the user's code for the end of the records.
            function = self.code.load()
            return (function(record) for record in records)
        return map(self.function(), records) if self.names else iter(records)


def selected(records: Iterable[Any], *selectors: Selector) -> Iterator[tuple[Any, ...]]:
    """What one or two select of a record, and then the record."""
    first = selectors[0].function()
    if len(selectors) == 1:
        return ((first(record), record) for record in records)
    second = selectors[1].function()
    return ((first(record), second(record), record) for record in records)
