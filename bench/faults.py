"""The flags and the table of the benchmarks that time a recovery from faults."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import prepare
from main import positive


def read_flags(description: str | None) -> tuple[Path, int]:
    """Gives the folder of the binaries, and the number of runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=positive, default=3, metavar="N")
    parser.add_argument("--binaries", type=Path, metavar="DIR", help="time these, and build none")
    arguments = parser.parse_args()
    binaries = arguments.binaries.resolve() if arguments.binaries else prepare.release_binaries()
    return binaries, arguments.runs


def print_table(
    faults: Iterable[str], measure: Callable[[str, Path, Path], float], binaries: Path, runs: int, digits: int
) -> None:
    """`measure` gets a fault, the binaries and a new folder, and gives seconds."""
    print("| Fault | Median | Slowest |\n|---|--:|--:|")
    for fault in faults:
        seconds = []
        for _ in range(runs):
            with tempfile.TemporaryDirectory() as folder:
                seconds.append(measure(fault, binaries, Path(folder)))
        median, slowest = statistics.median(seconds), max(seconds)
        print(f"| {fault} | {median:.{digits}f} s | {slowest:.{digits}f} s |", flush=True)
