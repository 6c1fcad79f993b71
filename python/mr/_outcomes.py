"""How a pipeline ends."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Result:
    """What writing a dataset gives.

    >>> result = mr.from_items([1, 0]).map(lambda n: 1 / n).write_text("out", max_errors=1)
    >>> [(error["record"], error["error"]) for error in result.errors]
    [('0', 'ZeroDivisionError: division by zero')]
    """

    counters: dict[str, int]
    """The total of each `mr.counter`, by its name."""
    errors: list[dict[str, Any]]
    """The bad records that `max_errors` has set aside, each with its `file`, `line`, `record` and `error`."""
    jobs: list[str]
    """The ids of the jobs that ran."""


class JobError(Exception):
    """A job has failed, or could not start. Its text has all that is known, and so have its attributes.

    >>> _ = Path("numbers").write_text("1\\nx\\n")
    >>> try:
    ...     mr.read_text("numbers").map(int).collect()
    ... except mr.JobError as error:
    ...     print(error.line, error.record)
    2 x
    """

    job: str | None = None
    """The job's id."""
    traceback: str = ""
    """That of your code, if it has raised an exception."""
    file: str | None = None
    """The input file that holds the record."""
    line: int | None = None
    """The record's line, or its row in Parquet, from 1."""
    record: str | None = None
    """The start of that line. For a record that no file holds, it is its `repr`."""


# So a traceback shows the name that users know.
JobError.__module__ = "mr"
