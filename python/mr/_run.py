"""Running a pipeline: one job after another, through one `mr-client`."""

import os
import pickle
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from mr import _counters, _settings, _shipping
from mr._client import Client, Message
from mr._code import Needs
from mr._columns import spell_names
from mr._errors import error_of_job
from mr._folders import RunFolder
from mr._job import Job, Mapper
from mr._outcomes import JobError, Result
from mr._pickles import from_line, to_line
from mr._plan import Branch, Node, Read, Stage, Write, in_order, plan, reading_of
from mr._progress import Progress, say
from mr._reuse import Reuse
from mr._steps import Batches
from mr._worker import PARCEL, Parcel

# Python is slower than the engine's own code, so its tasks are smaller. None of these depends on the cores at
# hand, since the bytes of the output must not. The user's properties overrule them.
_SPLITS = {"mapreduce.job.maps": "8", "mapreduce.input.fileinputformat.split.minsize": "1M"}
# A new file must not change how the old ones are cut.
_STEADY_SPLITS = {"fs.local.block.size": "8M"}
_DEFAULTS = {
    "mr.reduces.auto.bytes": "16M",
    "mr.input.pack": "true",
    "mapreduce.input.fileinputformat.input.dir.recursive": "true",
}
_REDUCES = "mapreduce.job.reduces"
_TASKS_FOR_ITEMS = 16
_MAX_NAME_CHARS = 200


class Run:
    """Use it in a `with`, at whose end any job is killed, and what passed between the jobs is removed."""

    def __init__(self, last: Node, max_errors: int = 0) -> None:
        self._last, self._max_errors, self._settings = last, max_errors, _settings.current()
        self._needs = Needs()
        for node in in_order(last):
            self._needs.update(node.needs)
        self._shipment: _shipping.Shipment | None = None
        self._tag = f"pipeline-{os.urandom(6).hex()}"
        self._has_failed = False
        self._jobs: list[str] = []
        self._logs: list[str] = []
        # The types that Parquet and CSV have given to columns so far.
        self._columns = ""
        # Of the jobs whose outputs are not kept, for the next whose output is.
        self._counters: Counter[str] = Counter()
        self._errors: list[dict[str, Any]] = []
        self._bad_records = 0
        self._last_path: str | None = None
        self._last_counters: dict[str, int] = {}

    def __enter__(self) -> "Run":
        with ExitStack() as stack:
            self._folder = RunFolder()
            stack.callback(lambda: self._folder.close(self._has_failed))
            self._client = Client(self._settings)
            stack.callback(self._client.close)
            self._store = self._client.begin()
            self._reuse = Reuse(self._client, self._settings)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def execute(self) -> None:
        stages = plan(self._last, self._is_done)
        for stage in stages:
            self._run(stage, len(stages))
        if self._logs:
            say(f"what the tasks have printed is in: {'; '.join(self._logs)}")

    def records(self) -> Iterator[Any]:
        """Of a run whose last write has no path."""
        folder = os.path.join(self._folder.path, "result")
        for name in sorted(
            (name for name in os.listdir(folder) if name.startswith("part-")), key=lambda name: int(name[5:])
        ):
            with open(os.path.join(folder, name), "rb") as file:
                for line in file:
                    yield from from_line(line)

    def result(self) -> Result:
        """It is read from the outputs, so it is the same if they were reused."""
        counters: Counter[str] = Counter()
        errors = []
        for path in dict.fromkeys(
            node.operation.path for node in in_order(self._last) if isinstance(node.operation, Write)
        ):
            found = self._look(path)
            errors += found["errors"]
            if path != self._last_path or not self._jobs:
                for group, name, amount in found["counters"]:
                    counters.update({name: amount} if group == _counters.GROUP else {})
        counters.update(self._last_counters if self._jobs else {})
        return Result(dict(counters), errors, self._jobs)

    def _look(self, path: str | None) -> Message:
        return self._client.ask("look", [f"--output={path}"])

    def _is_done(self, node: Node) -> bool:
        write = node.operation
        assert isinstance(write, Write)
        if write.path is None or write.overwrite:
            return False
        try:
            found = self._look(write.path)
        except JobError:
            # The nodes may see what this machine does not. If not, its job says what is wrong.
            return False
        if not write.resume:
            if found["is_whole"] or found["code"]:
                raise JobError(
                    f"Output directory {write.path} already exists\n"
                    "hint: choose another path, or pass overwrite=True or resume=True"
                )
            return False
        title, objection = (
            "the output" if node is self._last else "the checkpoint",
            self._reuse.objection(node, found),
        )
        if objection is None and found["errors"] and getattr(self._last.operation, "path", None) is None:
            say(f"warning: {title} {write.path} lacks the bad records that its _errors/ lists")
        elif objection is None and len(found["errors"]) > self._max_errors - self._bad_records:
            raise JobError(
                f"{title} {write.path} lacks {len(found['errors'])} bad records, "
                "which is more than max_errors allows\n"
                "hint: pass a larger max_errors to the write, or mend what its _errors/ lists"
            )
        if objection:
            say(f"{'updating' if found['exists'] else 'making'} {title} {write.path}, since {objection}")
            return False
        say(f"reusing {title} {write.path}, since its code, settings and input are unchanged")
        self._columns = self._columns or found["columns"]
        self._bad_records += len(found["errors"])
        return True

    def _output_of(self, stage: Stage) -> str:
        if stage.node is None:
            return f"{self._store or self._folder.path}/job-{stage.number}"
        return stage.write.path or os.path.join(self._folder.path, "result")

    def _run(self, stage: Stage, stages: int) -> None:
        steps = stage.steps()
        title = f"{stage.number}/{stages} {steps}" if stages > 1 else steps
        script = self._settings.name or os.path.basename(
            getattr(sys.modules["__main__"], "__file__", "python")
        )
        reads = [
            self._read_of(branch, f"{stage.number}-{number}")
            for number, branch in enumerate(stage.flow.branches)
        ]
        settings = self._settings_of(stage, reads) | {
            "mapreduce.job.name": f"{script}: {title}"[:_MAX_NAME_CHARS]
        }
        defaults = _DEFAULTS | (_STEADY_SPLITS if stage.write.resume else _SPLITS)
        flags = [f"-D{key}={value}" for key, value in defaults.items()] + self._flags_of(stage)
        flags += [f"--input={path}" for read in reads for path in read.paths]
        for is_last_try in (False, True):
            shipment = self._shipment = self._shipment or self._ship()
            progress = Progress(title, tells_kept=stage.write.resume)
            try:
                report = self._client.ask(
                    "run",
                    [
                        *flags,
                        *shipment.flags,
                        f"--file={self._write_parcel(stage, reads, shipment)}#{PARCEL}",
                    ],
                    progress.hear,
                    command=shipment.command,
                    readings=[read.properties for read in reads],
                    settings=settings,
                )
            finally:
                progress.close()
            if report["state"] == "succeeded":
                return self._note(stage, report)
            if is_last_try or not _shipping.learn_platform((report["failure"] or {}).get("stderr", "")):
                self._has_failed = report["state"] == "failed"
                raise error_of_job(report)
            self._shipment = None

    def _ship(self) -> _shipping.Shipment:
        if self._store is None:
            return _shipping.for_this_machine(self._folder.path, self._settings)
        return _shipping.for_nodes(self._folder.path, self._settings, self._needs.modules)

    def _read_of(self, branch: Branch, name: str) -> Read:
        read = branch.input
        if isinstance(read, Stage):
            return reading_of(Write("", self._output_of(read)))
        if read.items is None:
            return read
        # A file for each task, which holds whole batches.
        batch = next((step.size for step in branch.steps if isinstance(step, Batches)), 1)
        share = batch * max(1, -(-len(read.items) // (batch * _TASKS_FOR_ITEMS)))
        os.mkdir(folder := os.path.join(self._folder.path, f"items-{name}"))
        for start in range(0, max(len(read.items), 1), share):
            with open(os.path.join(folder, f"{start:012}"), "wb") as file:
                file.writelines(self._lines_of(read.items[start : start + share]))
        # Their classes may come from modules that no function has named.
        self._shipment = None
        return reading_of(Write("", folder))

    def _lines_of(self, items: Sequence[Any]) -> Iterator[bytes]:
        start, count = 0, 1
        while chunk := items[start : start + count]:
            line = to_line(self._needs.pickle(list(chunk)))
            yield line
            start, count = start + count, max(1, min(4 * count, (256 << 10) * count // len(line)))

    def _flags_of(self, stage: Stage) -> list[str]:
        write, memory_mb = stage.write, self._settings.memory_mb
        flags = [f"--output={self._output_of(stage)}", "--env=PYTHONHASHSEED=0", "--env=PYTHONUTF8=1"]
        flags += [
            f"-Dmapreduce.{kind}.memory.mb={memory_mb}" for kind in ("map", "reduce") if memory_mb is not None
        ]
        flags += [f"--env={name}={value}" for name, value in self._settings.env.items()]
        flags += ["--overwrite"] * write.overwrite + ["--resume"] * write.resume
        flags += ["--upload"] * (self._settings.upload and self._store is not None)
        return flags + [f"--compress={write.sink.compress}"] * bool(write.sink.compress)

    def _settings_of(self, stage: Stage, reads: Sequence[Read]) -> dict[str, str]:
        """Those that the pipeline decides."""
        write, shuffle = stage.write, stage.flow.shuffle
        reduces = 0 if shuffle is None else write.files or self._settings.properties.get(_REDUCES)
        tags = [self._tag, *filter(None, [self._settings.properties.get("mapreduce.job.tags")])]
        settings = {
            _REDUCES: str(1 if reduces is None else reduces),
            "mr.reduces.auto": str(reduces is None),
            "mr.output.input-order": "true",
            "mr.input.max-errors": str(max(0, self._max_errors - self._bad_records)),
            "mr.input.found-columns": self._columns,
            "mapreduce.job.tags": ",".join(tags),
            "mapred.output.format.class": write.sink.format
            if write.sink.format in ("csv", "parquet")
            else "text",
            "mr.output.partition-by": spell_names(write.sink.partition_by),
            "mr.output.schema": write.sink.schema or "",
        }
        if len(reads) > 1:
            settings["mr.job.input.names"] = ",".join(
                str(number) for number, read in enumerate(reads) for _ in read.paths
            )
        if shuffle and shuffle.is_sorted:
            settings["mapred.partitioner.class"] = "TotalOrderPartitioner"
        if write.sink.format == "records":
            settings["mapreduce.output.fileoutputformat.compress"] = "false"
        if write.resume and stage.node:
            settings["mr.job.code"] = self._reuse.code_of(stage.node)
        return settings

    def _write_parcel(self, stage: Stage, reads: Sequence[Read], shipment: _shipping.Shipment) -> str:
        flow = stage.flow
        mappers = [
            Mapper(read.source, branch.steps, branch.side)
            for read, branch in zip(reads, flow.branches, strict=True)
        ]
        # Only a job that runs whole takes them in. Another may keep its first part.
        carried = (dict(self._counters), self._errors) if self._takes_over(stage) else ({}, [])
        job = Job(mappers, flow.shuffle, flow.after_shuffle, stage.write.sink, *carried)
        classes = self._needs.pickle(dict(self._needs.classes))
        with open(os.path.join(self._folder.path, f"parcel-{stage.number}"), "wb") as file:
            pickle.dump(Parcel(job, classes, self._needs.lines, shipment.homes), file)
        return file.name

    @staticmethod
    def _takes_over(stage: Stage) -> bool:
        return stage.node is not None and any(
            isinstance(branch.input, Stage) for branch in stage.flow.branches
        )

    def _note(self, stage: Stage, report: Message) -> None:
        counters, bad_records = (
            report["counters"].get(_counters.GROUP, {}),
            report["counters"].get("Map-Reduce Framework", {}).get("Bad records", 0),
        )
        self._jobs.append(report["id"])
        self._logs += filter(None, [report["logs"]])
        self._columns = report["columns"] or self._columns
        self._bad_records += bad_records
        self._last_path, self._last_counters = stage.write.path, counters
        if stage.node is None:
            self._counters.update(counters)
            self._errors += self._look(self._output_of(stage))["errors"] if bad_records else []
        elif self._takes_over(stage):
            self._counters, self._errors = Counter(), []
