"""Who can be run, and what can be asked of them."""

from dataclasses import dataclass, field
from pathlib import Path

import prepare
import probes
from cluster import CORES, USUAL, Layout
from figures import Target
from prepare import BENCH, Command
from probes import Probe

# Each command runs in an empty folder, and writes `out`, `out.N` or `out/part-N` there.
OUTPUT = "out"
# The `--size` that the targets assume.
FULL_MEGABYTES = 1000

LOCAL, CLUSTER, UBER, NO_FLAGS = "mr local", "mr cluster", "mr uber", "mr local, no flags"
EXAMPLE = "SDK example, local"
FLOOR, GNU_SORT, PIPELINE, SPARK = "floor", "GNU sort", "pipeline", "Spark"
CLICKHOUSE, DUCKDB, POLARS = "ClickHouse", "DuckDB", "Polars"
# The package on PyPI of each peer that runs in Python's process, and its version.
ENGINES = {CLICKHOUSE: ("chdb", "4.5.1"), DUCKDB: ("duckdb", "2.0.1"), POLARS: ("polars", "2.2.0")}
PEERS = {*ENGINES, GNU_SORT, SPARK}


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    # Fields that its JSON report must have, so that a job in another mode cannot pass for this one.
    report: dict[str, str | int] = field(default_factory=dict)
    # The cluster that it finds in `MR_RM`.
    layout: Layout | None = None
    # A shell command that passes only on the right output.
    check: str | None = None
    # Measures its memory, in the warm-up.
    scale: Probe = probes.all_memory
    # Measure more than its time, in each run.
    probes: tuple[Probe, ...] = ()


@dataclass(frozen=True)
class Workload:
    title: str
    contenders: list[Contender]
    targets: list[Target]
    # Hash partitioning leaves sorted parts that must be merged, not joined, to be compared.
    merges_parts: bool = False
    compares_outputs: bool = True
    # Too long for a warm-up and a median. Its one round is timed and weighed at once.
    runs_once: bool = False
    # For the report's footer.
    note: str = ""


@dataclass(frozen=True)
class Setup:
    binaries: Path
    megabytes: int
    with_spark: bool

    def scaled(self, full: int, at_least: int = 1) -> int:
        """A size or a count, in proportion to `--size`."""
        return max(at_least, full * self.megabytes // FULL_MEGABYTES)

    def local(self, job: Command, name: str = LOCAL) -> Contender:
        return Contender(name, self._submit(job), {"mode": "local"})

    def containers(self, job: Command, name: str = CLUSTER, **report: int) -> Contender:
        return Contender(name, self._submit(job), {"mode": "containers", **report}, USUAL)

    def uber(self, job: Command) -> Contender:
        return Contender(UBER, self._submit(["--uber", *job]), {"mode": "uber"}, USUAL)

    def spark(self, query: str, source: Path) -> list[Contender]:
        if not self.with_spark:
            return []
        python = prepare.python_with("pyspark", prepare.SPARK_VERSION)
        return [Contender(SPARK, [python, BENCH / "spark_peer.py", query, source, OUTPUT, str(CORES)])]

    def _submit(self, arguments: Command) -> Command:
        return [self.binaries / "mr-client", "submit", "--json", *arguments]


def engine(name: str, query: str, source: Path) -> Contender:
    python, script = prepare.python_with(*ENGINES[name]), BENCH / f"{name.lower()}_peer.py"
    files = source / "*" if source.is_dir() else source
    return Contender(name, [python, script, query, files, OUTPUT])


def engines(query: str, source: Path) -> list[Contender]:
    return [engine(name, query, source) for name in ENGINES]
