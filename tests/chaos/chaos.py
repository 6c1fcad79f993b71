"""Kills and freezes random processes of a cluster, and slows and drops its links, under a stream of jobs.

Every job must succeed with the right output. After each of five rounds, no stray process or file may
be left. The RM is not killed in the last three rounds, nor is one NM in any, and their memory and open
files must stay flat. A failed run keeps its folder, with the logs.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from jobs import Job, make_jobs
from victims import Cluster, Monkey

ROUNDS = 5
ROUNDS_WITH_RM_KILLS = 2
JOBS_AT_ONCE = 4
HANG_SECONDS = 300
# Room for an allocator's and SQLite's caches to settle, far below a leak of one buffer a job.
MEMORY_SLACK_KB = 3000


class Failure(Exception):
    pass


def run_job(cluster: Cluster, job: Job, output: Path) -> None:
    command = [cluster.client, "submit", "--json", "--rm", cluster.address, *job.arguments, "-o", str(output)]
    deadline = time.monotonic() + HANG_SECONDS
    while True:
        ran = subprocess.run(command, env=cluster.env, capture_output=True, text=True, timeout=HANG_SECONDS)
        # An RM that is down takes no job, and the client says so at once.
        if ran.stdout or "cannot reach" not in ran.stderr or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    if ran.returncode != 0:
        raise Failure(f"{command} failed:\n{ran.stderr}")
    lines = [line for part in sorted(output.glob("part-*")) for line in part.read_text().splitlines()]
    if not (output / "_SUCCESS").exists() or not job.is_right(lines):
        raise Failure(f"{json.loads(ran.stdout)['id']} wrote the wrong output in {output}")
    shutil.rmtree(output)


def wait_until_none(what: str, find: Callable[[], list[object]]) -> None:
    deadline = time.monotonic() + 30
    while found := find():
        if time.monotonic() > deadline:
            raise Failure(f"{what}: {found}")
        time.sleep(0.1)


def run_round(cluster: Cluster, monkey: Monkey, jobs: list[Job], outputs: Path) -> None:
    pool = ThreadPoolExecutor(JOBS_AT_ONCE)
    running = [pool.submit(run_job, cluster, job, outputs / str(n)) for n, job in enumerate(jobs)]
    try:
        while True:
            done, left = wait(running, monkey.random.uniform(0.02, 0.3), FIRST_EXCEPTION)
            for future in done:
                future.result()
            for daemon in cluster.daemons:
                if daemon.process.poll() is not None:
                    raise Failure(f"a daemon died by itself: see {daemon.log}")
            if not left:
                break
            monkey.strike()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    wait_until_none("stray processes", lambda: [one for one in cluster.processes().values() if one[1]])
    wait_until_none("stray files", lambda: [*outputs.iterdir(), *cluster.root.glob("nm*/jobs/*")])


def run(cluster: Cluster, seed: int, count: int) -> None:
    jobs, monkey = make_jobs(cluster.root / "in", seed, count), Monkey(cluster, seed)
    outputs = cluster.root / "out"
    outputs.mkdir()
    watched = {"RM": cluster.rms[0], "NM": cluster.nodes[0]}
    if cluster.database:
        # It may be a standby at one time and the leader at another.
        del watched["RM"]
    samples = []
    for number in range(ROUNDS):
        monkey.spared = [cluster.nodes[0]] if number < ROUNDS_WITH_RM_KILLS else list(watched.values())
        run_round(cluster, monkey, jobs[number::ROUNDS], outputs)
        samples.append({name: (one.resident_kb(), one.open_files()) for name, one in watched.items()})
        sizes = "; ".join(f"{name} {kb} kB, {files} open files" for name, (kb, files) in samples[-1].items())
        print(f"round {number + 1}: {monkey.faults.total()} faults so far; {sizes}", flush=True)
    for name in watched:
        (kb_before, files_before), (kb, files) = samples[ROUNDS_WITH_RM_KILLS][name], samples[-1][name]
        # A connection or two may be on its way in or out.
        if kb > kb_before + MEMORY_SLACK_KB or files > files_before + 3:
            raise Failure(f"the {name} has grown")
    print(*(f"{times:5} {fault}" for fault, times in sorted(monkey.faults.items())), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/chaos/run", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--binaries", type=Path, default=Path(__file__).parents[2] / "target/release")
    parser.add_argument("--small-disk", action="store_true", help="fill a node's disk too; needs root")
    parser.add_argument("--standby", action="store_true", help="run two RMs on PostgreSQL, and hurt that too")
    options = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="mr-chaos-"))
    cluster = Cluster(options.binaries.resolve(), root, options.small_disk, options.standby)
    try:
        run(cluster, options.seed, options.jobs)
    except (Failure, subprocess.TimeoutExpired) as failure:
        print(f"seed {options.seed}: {failure}\nThe logs are in {root}", file=sys.stderr)
        return 1
    finally:
        cluster.stop()
    shutil.rmtree(root)
    print(f"{options.jobs} passed, 0 failed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
