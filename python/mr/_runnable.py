"""The ways to run a pipeline: to write its records, or to get them."""

import operator
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from mr._aggregates import Aggregate
from mr._code import Code, Needs
from mr._outcomes import JobError, Result
from mr._plan import Node, Write, in_order, plan
from mr._selectors import Selector
from mr._settings import StrPath
from mr._shuffles import Shuffle, Sort
from mr._sinks import Sink
from mr._steps import Batches, Head, Least, Step, Tally

if TYPE_CHECKING:
    from mr._run import Run

T = TypeVar("T")
P = ParamSpec("P")


def absolute(path: StrPath) -> str:
    """A later change of folder must not change what it means."""
    typed = os.fspath(path)
    if not typed:
        raise ValueError("a path is empty")
    return (
        typed if re.match(r"[A-Za-z0-9]+:/", typed) else os.path.join(os.getcwd(), os.path.expanduser(typed))
    )


def whole(number: int, role: str, least: int) -> int:
    if operator.index(number) < least:
        raise ValueError(f"{role} must be {least} or more, not {number}")
    return operator.index(number)


def _note_needs(value: object, needs: Needs) -> None:
    if isinstance(value, Code):
        needs.update(value.needs)
    elif isinstance(value, dict):
        for item in value.values():
            _note_needs(item, needs)
    elif isinstance(value, Step | Shuffle | Selector | Aggregate):
        _note_needs(vars(value), needs)
        if isinstance(value, Batches) and value.format == "arrow":
            needs.modules.add("pyarrow")


def _run(last: Node, max_errors: int = 0) -> "Run":
    # A worker imports this module too, and needs none of that one.
    from mr._run import Run

    return Run(last, max_errors)


def after(operation: Step | Shuffle | Write | None, *parents: Node) -> Node:
    needs = Needs()
    _note_needs(operation, needs)
    return Node(operation, parents, needs)


def _records(last: Node, label: str) -> Generator[Any, None, None]:
    with _run(after(Write(label), last)) as run:
        run.execute()
        yield from run.records()


def _without_our_frames(method: Callable[P, T]) -> Callable[P, T]:
    @wraps(method)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except JobError as error:
            raise error.with_traceback(None) from None

    return run


class Runnable(Generic[T]):
    """The part of a `Dataset` that starts jobs."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def _writing(self, write: Write) -> Write:
        for node in in_order(self._node):
            if isinstance(node.operation, Write) and os.path.normpath(
                node.operation.path or ""
            ) == os.path.normpath(write.path or ""):
                raise ValueError(
                    f"{write.path} is a checkpoint that this one is made from\n"
                    "hint: in a loop, give each round a path of its own"
                )
        return write

    def _write(self, path: StrPath, format: str, options: dict[str, Any]) -> Result:
        names = options["partition_by"] or ()
        if options["overwrite"] and options["resume"]:
            raise ValueError(
                "pass overwrite=True to do it all again, or resume=True to keep what holds, but not both"
            )
        sink = Sink(
            format,
            (names,) if isinstance(names, str) else tuple(names),
            options["compress"],
            options.get("schema"),
        )
        files = None if options["files"] is None else whole(options["files"], "files", 1)
        write = Write(
            f"write_{format}({os.fspath(path)})",
            absolute(path),
            sink,
            files,
            bool(options["overwrite"]),
            bool(options["resume"]),
        )
        with _run(
            after(self._writing(write), self._node), whole(options["max_errors"], "max_errors", 0)
        ) as run:
            run.execute()
            return run.result()

    @_without_our_frames
    def write_text(
        self,
        path: StrPath,
        *,
        partition_by: str | Sequence[str] | None = None,
        files: int | None = None,
        compress: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        max_errors: int = 0,
    ) -> Result:
        """Writes a folder with a line for each record, as `str` gives it. The fields of a tuple are parted by
        tabs.

        Without `resume`, the folder appears whole or not at all. The other ways to write take the same
        arguments.

        Args:
            partition_by: Put each record, which is a dict, in folders named `column=value`. Its line has its
                other values.
            files: How many parts to write, or with `partition_by` the most in each folder. By default there
                is one for each task.
            compress: "gzip", "zstd", "bzip2", "xz", "snappy" or "lz4", with a level if you like, as in
                "zstd:9".
            overwrite: Replace an earlier job's output, once this one has succeeded.
            resume: Bring the output up to date, as for a checkpoint. With no shuffle, only new, changed and
                failed inputs are read.
            max_errors: Go past so many records that do not parse, or on which a function raises, and list
                them in `_errors/`.

        >>> _ = mr.from_items([("a", 1), "b"]).write_text("out", files=1)
        >>> Path("out/part-00000").read_text()
        'a\\t1\\nb\\n'
        """
        return self._write(path, "text", locals())

    @_without_our_frames
    def write_json(
        self,
        path: StrPath,
        *,
        partition_by: str | Sequence[str] | None = None,
        files: int | None = None,
        compress: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        max_errors: int = 0,
    ) -> Result:
        """Writes JSON Lines. Dates, times and decimals become text, bytes become Base64, and NaN becomes
        `null`.

        >>> _ = mr.from_items([{"day": 1}]).write_json("out", partition_by="day")
        >>> Path("out/day=1/part-00000").read_text()
        '{"day":1}\\n'
        """
        return self._write(path, "json", locals())

    @_without_our_frames
    def write_csv(
        self,
        path: StrPath,
        *,
        partition_by: str | Sequence[str] | None = None,
        files: int | None = None,
        compress: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        max_errors: int = 0,
    ) -> Result:
        """Writes CSV, with a header in each part.

        A record is a dict, a dataclass or a named tuple. A plain tuple has the columns `_1`, `_2`, and any
        other the column `value`.

        >>> _ = mr.from_items([{"a": 1, "b": "x, y"}]).write_csv("out")
        >>> Path("out/part-00000.csv").read_text()
        'a,b\\n1,"x, y"\\n'
        """
        return self._write(path, "csv", locals())

    @_without_our_frames
    def write_parquet(
        self,
        path: StrPath,
        *,
        partition_by: str | Sequence[str] | None = None,
        files: int | None = None,
        compress: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        max_errors: int = 0,
        schema: str | None = None,
    ) -> Result:
        """Writes Parquet, of records as for `write_csv`.

        A column keeps the type that it had in the input if that holds its values, and otherwise gets that of
        its values. `schema` sets all the columns instead, as in "id:int32,tags:list<string>".

        >>> _ = mr.from_items([{"day": date(2026, 1, 5)}]).write_parquet("out")
        >>> mr.read_parquet("out").collect()
        [{'day': datetime.date(2026, 1, 5)}]
        """
        return self._write(path, "parquet", locals())

    def __iter__(self) -> Iterator[T]:
        """Runs the jobs, and then reads their records from the disk, so they need not fit in memory.

        >>> [n for n in mr.from_items([1, 2])]
        [1, 2]
        """
        try:
            yield from _records(self._node, "iterate")
        except JobError as error:
            raise error.with_traceback(None) from None

    @_without_our_frames
    def collect(self) -> list[T]:
        """All the records, in a list.

        >>> mr.from_items("ab").collect()
        ['a', 'b']
        """
        return list(_records(self._node, "collect()"))

    @_without_our_frames
    def take(self, count: int) -> list[T]:
        """The first records. Each task stops once it has that many.

        >>> mr.from_items(range(100)).sort(descending=True).take(2)
        [99, 98]
        """
        count, node = whole(count, "count", 0), self._node
        if isinstance(sort := node.operation, Sort):
            node = after(sort, after(Least(count, sort.key, sort.descending), *node.parents))
        with closing(_records(after(Head(count), node), f"take({count})")) as records:
            return list(islice(records, count))

    @_without_our_frames
    def count(self) -> int:
        """How many records there are.

        >>> mr.from_items("abc").count()
        3
        """
        return int(sum(_records(after(Tally(), self._node), "count()")))

    def explain(self) -> None:
        """Prints the jobs that would make the records, and runs nothing.

        >>> mr.read_text("books").flat_map(str.split).group_by().count().sort(1).explain()
        job 1: read_text(books) → flat_map(split) → group_by().count()
        job 2: job 1 → sort(1)
        """
        last = self._node if isinstance(self._node.operation, Write) else after(Write(""), self._node)
        for stage in plan(last, lambda _: False):
            print(f"job {stage.number}: {stage.steps()}")
