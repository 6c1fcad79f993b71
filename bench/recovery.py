"""Times how soon work resumes after a fault: from the signal until the job's one mapper starts again."""

import os
import signal
import subprocess
import time
from pathlib import Path

import cluster
import faults
from main import environment

TASK, AM = "A task is killed", "An AM is killed"
TASK_NODE, AM_NODE = "A task's node falls silent", "An AM's node falls silent"


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for one in lists for child in one.read_text().split()]


def is_master(pid: int) -> bool:
    variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return any(one.startswith("MR_CONTAINER=") and one.endswith("_000001") for one in variables)


def time_fault(fault: str, binaries: Path, folder: Path) -> float:
    env, starts = environment(folder), folder / "starts"
    (folder / "in").write_text("x\n")
    starts.touch()

    def start_of(run: int) -> list[str]:
        lines = cluster.wait_for("a mapper", lambda: starts.read_text().split("\n")[run:-1])
        return lines[0].split()

    with cluster.start(binaries, folder, env) as running:
        mapper = 'echo $EPOCHREALTIME $PPID >> "$STARTS"; sleep 1000'
        job = ["--mapper", mapper, "--env", f"STARTS={starts}", "-i", "in", "-o", "out", "-r", "0"]
        submit = [str(binaries / "mr-client"), "submit", "--detach", "--rm", running.address, *job]
        subprocess.run(submit, cwd=folder, env=env, check=True, capture_output=True)
        victim = int(start_of(0)[1])
        nodes = [[node.process.pid, *children(node.process.pid)] for node in running.daemons[1:]]
        if fault in (AM, AM_NODE):
            victim = next(pid for node in nodes for pid in node[1:] if is_master(pid))
        frozen = next(node for node in nodes if victim in node) if fault in (TASK_NODE, AM_NODE) else []

        began = time.time()
        for pid in frozen or [victim]:
            os.kill(pid, signal.SIGSTOP if frozen else signal.SIGKILL)
        try:
            return float(start_of(1)[0]) - began
        finally:
            for pid in reversed(frozen):
                os.kill(pid, signal.SIGCONT)


def main() -> None:
    binaries, runs = faults.read_flags(__doc__)
    faults.print_table((TASK, AM, TASK_NODE, AM_NODE), time_fault, binaries, runs, digits=3)


if __name__ == "__main__":
    main()
