"""Times how soon a standby RM leads, and a tiny job on PostgreSQL beside SQLite.

Run it under .ci/postgres.
"""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import cluster
import faults
from main import environment

FAULTS = {"The leader is stopped": signal.SIGTERM, "The leader is killed": signal.SIGKILL}
FAULTS["The leader falls silent"] = signal.SIGSTOP
TINY_RUNS = 100


def on_postgres(folder: Path) -> dict[str, str]:
    return environment(folder) | {"MR_STATE": f"{os.environ['MR_TEST_POSTGRES']}/postgres"}


def time_takeover(fault: str, binaries: Path, folder: Path) -> float:
    """From the signal until the standby has answered a client."""
    env, layout = on_postgres(folder), cluster.Layout(nodes=())
    with cluster.start(binaries, folder / "first", env, layout) as first:
        first.daemons[0].logged("leading")
        with cluster.start(binaries, folder / "second", env, layout) as second:
            second.daemons[0].logged("standing by")
            leader, began = first.daemons[0].process, time.monotonic()
            leader.send_signal(FAULTS[fault])
            try:
                second.daemons[0].logged("leading")
                ask = [str(binaries / "mr-client"), "nodes", "--rm", f"{first.address},{second.address}"]
                subprocess.run(ask, env=env, check=True, capture_output=True)
                return time.monotonic() - began
            finally:
                leader.kill()


def time_tiny_jobs(binaries: Path, folder: Path) -> dict[str, float]:
    (folder / "in").write_text("to be or not to be\n" * 100)
    envs = {"SQLite": environment(folder), "PostgreSQL": on_postgres(folder)}
    seconds: dict[str, list[float]] = {name: [] for name in envs}
    with ExitStack() as stack:
        running = {
            name: stack.enter_context(cluster.start(binaries, folder / name, envs[name])) for name in envs
        }
        for run in range(TINY_RUNS):
            for name, one in running.items():
                job = ["wordcount", "--rm", one.address, "-i", "in", "-o", f"{name}-{run}"]
                began = time.monotonic()
                submit = [str(binaries / "mr-client"), "submit", *job]
                subprocess.run(submit, cwd=folder, env=envs[name], check=True, capture_output=True)
                seconds[name].append(time.monotonic() - began)
                one.settle()
    return {name: statistics.median(times) for name, times in seconds.items()}


def main() -> None:
    binaries, runs = faults.read_flags(__doc__)
    faults.print_table(FAULTS, time_takeover, binaries, runs, digits=2)
    with tempfile.TemporaryDirectory() as folder:
        tiny = time_tiny_jobs(binaries, Path(folder))
    times = " and ".join(f"{1000 * median:.0f} ms on {name}" for name, median in tiny.items())
    print(f"A tiny job takes {times}, or {tiny['PostgreSQL'] / tiny['SQLite']:.2f} x")


if __name__ == "__main__":
    main()
