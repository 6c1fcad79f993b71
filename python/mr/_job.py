"""One job as its workers get it."""

from dataclasses import dataclass, field
from typing import Any

from mr import _counters
from mr._shuffles import CheckKeys, Keyed, Shuffle
from mr._sinks import Sink
from mr._sources import Source, groups
from mr._steps import Step, apply_all
from mr._task import Task


@dataclass(frozen=True)
class Mapper:
    source: Source
    steps: tuple[Step, ...]
    # 1 for the right side of a join.
    side: int


@dataclass(frozen=True)
class Job:
    """There is a mapper for each of the engine's readings."""

    mappers: list[Mapper]
    shuffle: Shuffle | None
    after_shuffle: tuple[Step, ...]
    sink: Sink
    # Of the earlier jobs whose outputs are not kept. This job's first part takes them in.
    counters: dict[str, int] = field(default_factory=dict)
    errors: list[dict[str, Any]] = field(default_factory=list)

    def run(self, task: Task) -> None:
        if task.kind == "reduce" and self.shuffle:
            records = self.shuffle.reduce(groups(task, self._passes_json(task)), task)
            self._write(apply_all(self.after_shuffle, records, task), task)
            return
        mapper = self.mappers[task.reading]
        if self.shuffle is None:
            self._write(apply_all(mapper.steps, mapper.source.records(task), task), task)
        elif isinstance(self.shuffle, Keyed) and self._passes_json(task):
            self.shuffle.send_json(mapper.source, task)
        else:
            checks = [CheckKeys(self.shuffle.keys(mapper.side))] if task.is_tolerant else []
            self.shuffle.send(
                apply_all([*mapper.steps, *checks], mapper.source.records(task), task), mapper.side, task
            )

    def _passes_json(self, task: Task) -> bool:
        is_plain = all(mapper.source == Source("json") and not mapper.steps for mapper in self.mappers)
        return (
            is_plain
            and isinstance(self.shuffle, Keyed)
            and self.shuffle.passes_json()
            and not task.is_tolerant
        )

    def _write(self, records: Any, task: Task) -> None:
        self.sink.write(records, task)
        if task.order == 0:
            for name, amount in self.counters.items():
                _counters.counter(name).add(amount)
            if self.errors:
                task.list_errors("earlier", self.errors)
