"""Times mr beside ClickHouse, DuckDB, Polars, GNU sort and the floor, and prints a Markdown table.

Needs Linux on x86-64, Python 3.11 and Rust. All that it makes stays under target/bench: 27 GB, and
20 GB more while it runs, unless the two -x10 workloads are left out.
A failed command or a differing output ends the run with status 1; a missed target is only marked.
"""

import argparse
import fcntl
import os
import resource
import secrets
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cluster
import cluster_workloads
import hdfs_workloads
import java_workloads
import memory
import prepare
import python_workloads
import report
import resume_workloads
import scheduler
import table_workloads
import workloads
from contenders import FULL_MEGABYTES, Setup
from measure import runner_for
from prepare import CACHE, BenchError

WORKLOADS = (
    workloads.WORKLOADS
    | table_workloads.WORKLOADS
    | resume_workloads.WORKLOADS
    | python_workloads.WORKLOADS
    | cluster_workloads.WORKLOADS
    | hdfs_workloads.WORKLOADS
    | java_workloads.WORKLOADS
)
NAMES = [*WORKLOADS, scheduler.NAME]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument(
        "--size",
        type=positive,
        default=FULL_MEGABYTES,
        metavar="MB",
        help="input of word count and sort; other inputs, tasks and nodes are in proportion "
        "(default: %(default)s, which the targets assume)",
    )
    parser.add_argument("--runs", type=positive, default=3, metavar="N", help="timed runs (default: 3)")
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=NAMES,
        default=NAMES,
        metavar="NAME",
        help=f"any of {', '.join(NAMES)} (default: all)",
    )
    parser.add_argument("--spark", action="store_true", help="time Spark too, which needs Java 17 or 21")
    parser.add_argument("--binaries", type=Path, metavar="DIR", help="time these, and build none")
    return parser.parse_args()


def environment(folder: Path) -> dict[str, str]:
    """Keeps the user's own cluster and settings out, and every program's files on one disk."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("MR_", "RUST_LOG"))
    }
    folders = dict.fromkeys(["TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(folder))
    return inherited | folders | {"LC_ALL": "C", "MR_TOKEN": secrets.token_hex(32)}


@contextmanager
def scratch() -> Iterator[Path]:
    """Kept after a failure, for its logs and output."""
    folder = CACHE / "run"
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


def benchmark(arguments: argparse.Namespace) -> str:
    binaries = arguments.binaries.resolve() if arguments.binaries else prepare.release_binaries()
    resource.setrlimit(resource.RLIMIT_NOFILE, (cluster.OPEN_FILES, cluster.OPEN_FILES))
    setup = Setup(binaries, arguments.size, arguments.spark)
    # All inputs and peers first, so that one that cannot be had ends the run early.
    chosen = [WORKLOADS[name](setup) for name in arguments.workloads if name in WORKLOADS]
    with scratch() as folder, cluster.start(binaries, folder, environment(folder)) as idle:
        idle_bytes = max(memory.status_bytes(pid, "VmRSS") for pid in idle.pids)
    measured = []
    for workload in chosen:
        with scratch() as folder, runner_for(workload, binaries, folder, environment(folder)) as runner:
            measured.append((workload, runner.measure(workload, arguments.runs)))
    rates = scheduler.measure(arguments.runs) if scheduler.NAME in arguments.workloads else []
    return report.render(measured, rates, idle_bytes, arguments.runs)


def main() -> None:
    arguments = parse_arguments()
    # Like Ctrl-C, so that the cluster is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(
                "error: another bench/run is under way\nhint: wait for it, as they would share the cores"
            )
        try:
            print(benchmark(arguments))
        except (BenchError, OSError) as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit("interrupted")


if __name__ == "__main__":
    main()
