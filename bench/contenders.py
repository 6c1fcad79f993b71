"""Who can be run, and what can be asked of them."""

from dataclasses import dataclass, field
from pathlib import Path

import prepare
from cluster import CORES
from prepare import BENCH, Command

# Each command runs in an empty folder, and writes `out`, `out.N` or `out/part-N` there.
OUTPUT = "out"

LOCAL, CLUSTER, UBER, NO_FLAGS = "mr local", "mr cluster", "mr uber", "mr local, no flags"
EXAMPLE = "SDK example, local"
DUCKDB, FLOOR, GNU_SORT, PIPELINE, SPARK = "DuckDB", "floor", "GNU sort", "pipeline", "Spark"


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    # Fields that its JSON report must have, so that a job in another mode cannot pass for this one.
    report: dict[str, str | int] = field(default_factory=dict)
    uses_cluster: bool = False
    # For one whose input is not the others': a shell command that passes only on the right output.
    check: str | None = None
    # Its memory is that of its AM alone.
    weighs_master: bool = False


@dataclass(frozen=True)
class TimeTarget:
    contender: str
    at_most: float
    times: str


@dataclass(frozen=True)
class MemoryTarget:
    contender: str
    under_mb: int


@dataclass(frozen=True)
class GrowthTarget:
    """Of memory."""

    contender: str
    at_most: float
    times: str


Target = TimeTarget | MemoryTarget | GrowthTarget


@dataclass(frozen=True)
class Workload:
    title: str
    contenders: list[Contender]
    targets: list[Target]
    # Hash partitioning leaves sorted parts that must be merged, not joined, to be compared.
    merges_parts: bool = False
    has_output: bool = True
    # Long enough to need no warm-up and no median. Its one round is timed and weighed at once.
    runs_once: bool = False


@dataclass(frozen=True)
class Setup:
    binaries: Path
    rm: str
    megabytes: int
    with_spark: bool

    def local(self, job: Command, name: str = LOCAL) -> Contender:
        return Contender(name, self._submit(job), {"mode": "local"})

    def containers(self, job: Command, **report: int) -> Contender:
        command = self._submit(["--rm", self.rm, *job])
        return Contender(CLUSTER, command, {"mode": "containers", **report}, uses_cluster=True)

    def uber(self, job: Command) -> Contender:
        command = self._submit(["--rm", self.rm, "--uber", *job])
        return Contender(UBER, command, {"mode": "uber"}, uses_cluster=True)

    def spark(self, query: str, source: Path) -> list[Contender]:
        if not self.with_spark:
            return []
        python = prepare.python_with("pyspark", prepare.SPARK_VERSION)
        return [Contender(SPARK, [python, BENCH / "spark_peer.py", query, source, OUTPUT, str(CORES)])]

    def _submit(self, arguments: Command) -> Command:
        return [self.binaries / "mr-client", "submit", "--json", *arguments]


def duckdb(query: str, source: Path) -> Contender:
    python = prepare.python_with("duckdb", prepare.DUCKDB_VERSION)
    files = source / "*" if source.is_dir() else source
    return Contender(DUCKDB, [python, BENCH / "duckdb_peer.py", query, files, OUTPUT])
