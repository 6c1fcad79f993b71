"""Times mr beside DuckDB, GNU sort and the floor, and prints a Markdown table.

Needs Linux on x86-64, Python 3.11 and Rust. All that it makes stays under target/bench: 25 GB, and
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
from pathlib import Path

import cluster
import memory
import prepare
import report
import scheduler
from contenders import Setup
from measure import Runner
from prepare import CACHE, BenchError
from workloads import WORKLOADS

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
        default=1000,
        metavar="MB",
        help="input of word count and sort; streaming gets a tenth, and the other shapes of data a quarter "
        "(default: 1000, which the targets assume)",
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


def benchmark(arguments: argparse.Namespace) -> str:
    binaries = arguments.binaries.resolve() if arguments.binaries else prepare.release_binaries()
    # Kept after a failure, for its logs and output.
    folder = CACHE / "run"
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    env = environment(folder)
    resource.setrlimit(resource.RLIMIT_NOFILE, (cluster.OPEN_FILES, cluster.OPEN_FILES))
    with cluster.start(binaries, folder, env) as running:
        setup, runner = (
            Setup(binaries, running.address, arguments.size, arguments.spark),
            Runner(running, folder, env),
        )
        workloads = [WORKLOADS[name](setup) for name in arguments.workloads if name in WORKLOADS]
        idle_bytes = max(memory.status_bytes(daemon.process.pid, "VmRSS") for daemon in running.daemons)
        measured = [(workload, runner.measure(workload, arguments.runs)) for workload in workloads]
    shutil.rmtree(folder)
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
