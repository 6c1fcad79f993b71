"""Sweeps beside GNU parallel, and the cost of one new shard among many that are finished."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cluster import CORES
from contenders import CLUSTER, LOCAL, OUTPUT, Contender, Setup, Workload
from figures import Target
from inputs import cached
from prepare import CACHE, BenchError, Command
from probes import Run

PARALLEL, LISTING = "GNU parallel", "`ls -l` of the shards and their results, and the one task"


def sweep(setup: Setup) -> Workload:
    if not shutil.which("parallel"):
        raise BenchError("GNU parallel is not installed\nhint: apt-get install parallel")
    count = setup.scaled(2000)

    def write(path: Path) -> None:
        path.write_text("".join(f"{number}\n" for number in range(count)))

    lines = cached(f"sweep-{count}", write)
    script = f'parallel --will-cite -j{CORES} -k --joblog log "echo \\$(({{}} * 2))" :::: "$1" > {OUTPUT}'
    job: Command = [
        "--each-line",
        "--resume",
        "--mapper",
        "read n; echo $((n * 2))",
        "-i",
        lines,
        "-o",
        OUTPUT,
    ]
    return Workload(
        f"Sweep of {count:,} short lines",
        [Contender(PARALLEL, ["bash", "-c", script, "bash", lines]), setup.local(job), setup.containers(job)],
        [Target(LOCAL, 0.5, PARALLEL), Target(CLUSTER, None, PARALLEL)],
        note="In the sweep, mr writes and syncs a file for each line, and GNU parallel one for all.",
    )


def new_shard(setup: Setup) -> Workload:
    count, home = setup.scaled(10_000), CACHE / "shards"
    shards, results, new = home / "in", home / "out", home / "in/new"
    each: Command = ["--name-by-input", "--resume", "--mapper", "tr a-z A-Z"]
    resume = setup.local([*each, "-i", shards, "-o", results])
    shutil.rmtree(home, ignore_errors=True)
    shards.mkdir(parents=True)
    for number in range(count):
        (shards / f"shard-{number:05}").write_text(f"line {number}\n")

    @contextmanager
    def one_is_new(run: Run) -> Iterator[None]:
        new.unlink(missing_ok=True)
        subprocess.run(resume.command, env=run.env, capture_output=True, check=True)
        new.write_text("new\n")
        subprocess.run(["sync"], check=True)
        yield

    alone = setup.local([*each, "-i", new, "-o", OUTPUT]).command
    listing: Command = [
        "bash",
        "-c",
        'ls -l "$1" "$2" > listing; shift 2; "$@"',
        "bash",
        shards,
        results,
        *alone,
    ]
    note = f"keeping the results of {count} files; running 1 new"
    return Workload(
        f"One new shard among {count:,}",
        [
            Contender(LISTING, listing, probes=(one_is_new,)),
            replace(resume, report={"resume": note}, probes=(one_is_new,)),
        ],
        [Target(LOCAL, 2, LISTING)],
        compares_outputs=False,
    )


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {"sweep": sweep, "new-shard": new_shard}
