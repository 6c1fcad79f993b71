"""Counters, which tasks add to and the driver reads."""

import operator
from dataclasses import dataclass

GROUP = "Python"

# Those of the task that this process runs.
totals: dict[str, int] = {}


@dataclass(frozen=True)
class Counter:
    """What `mr.counter` gives."""

    name: str

    def add(self, amount: int = 1) -> None:
        """Adds a whole number."""
        totals[self.name] = totals.get(self.name, 0) + operator.index(amount)


def counter(name: str) -> Counter:
    """A sum over all tasks. An attempt that fails or loses adds nothing.

    >>> def note(n):
    ...     mr.counter("odd").add(n % 2)
    ...     return n
    >>> mr.from_items(range(5)).map(note).write_text("out").counters
    {'odd': 2}
    """
    if not isinstance(name, str):
        raise TypeError(f"a counter's name must be a str, not {type(name).__name__}")
    return Counter(name)
