"""Each probe surrounds one run of a command, and adds figures to it."""

import http.client
import json
import math
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import figures
import memory
from cluster import Cluster
from figures import Figure
from prepare import MB, BenchError, say

SAMPLE_SECONDS = 0.002
# The kernel keeps the peak of one process, so this need only catch it near its end.
MASTER_SAMPLE_SECONDS = 0.05
# As the job's page does.
POLL_SECONDS, ANSWER_TIMEOUT_SECONDS = 1, 15
SECTOR_BYTES = 512


@dataclass
class Run:
    folder: Path
    env: dict[str, str]
    cluster_if_any: Cluster | None
    # Set once the command has started.
    pid: int | None = None
    figures: dict[Figure, float] = field(default_factory=dict)

    @property
    def cluster(self) -> Cluster:
        assert self.cluster_if_any, "this probe is for a job on a cluster"
        return self.cluster_if_any

    def report(self) -> dict[str, Any]:
        """What `submit --json` printed."""
        return dict(json.loads((self.folder / "stdout").read_bytes()))

    def keep_highest(self, figure: Figure, value: float) -> None:
        self.figures[figure] = max(value, self.figures.get(figure, value))


Probe = Callable[[Run], AbstractContextManager[None]]


@contextmanager
def repeating(step: Callable[[], float]) -> Iterator[None]:
    """Calls `step` on another thread, again and again. It gives the seconds to pause for."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(step()):
            pass

    with ThreadPoolExecutor(1) as pool:
        repeats = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        repeats.result()


def all_memory(run: Run) -> AbstractContextManager[None]:
    daemons = run.cluster.pids if run.cluster_if_any else []

    def sample() -> float:
        run.keep_highest(figures.MEMORY, memory.of_trees([run.pid, *daemons]) / MB if run.pid else 0)
        return SAMPLE_SECONDS

    return repeating(sample)


@contextmanager
def master_memory(run: Run) -> Iterator[None]:
    master: int | None = None

    def sample() -> float:
        nonlocal master
        if not (master := master or memory.find_master(run.cluster.pids)):
            return SAMPLE_SECONDS
        run.keep_highest(figures.MEMORY, memory.status_bytes(master, "VmHWM") / MB)
        return MASTER_SAMPLE_SECONDS

    with repeating(sample):
        yield
    if not master:
        raise BenchError("no AM was seen while the last command ran")


@contextmanager
def disk(run: Run) -> Iterator[None]:
    """All that is read from or written to the device that holds the run's folder, by any process."""
    device = run.folder.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    if not counters.exists():
        say(f"warning: {run.folder} is on no one block device, so disk traffic is not measured")
        yield
        return

    def megabytes() -> float:
        fields = counters.read_text().split()
        return (int(fields[2]) + int(fields[6])) * SECTOR_BYTES / MB

    before = megabytes()
    yield
    moved = megabytes() - before
    run.figures[figures.DISK_TRAFFIC] = moved / 1000
    run.figures[figures.DISK_RATE] = moved / run.figures[figures.TIME]


@contextmanager
def shuffle_bytes(run: Run) -> Iterator[None]:
    yield
    counters = run.report()["counters"]["Map-Reduce Framework"]
    run.figures[figures.SHUFFLE_BYTES] = counters["Reduce shuffle bytes"] / MB


@contextmanager
def relayed_shuffle(run: Run, delay_seconds: float) -> Iterator[None]:
    """From the first bulk of data that the relay read to the last that it passed on."""
    (relay,) = run.cluster.relays
    relay.delay_seconds, relay.bulk = delay_seconds, []
    with shuffle_bytes(run):
        yield
    carried, shuffled = sum(one.size for one in relay.bulk) / MB, run.figures[figures.SHUFFLE_BYTES]
    if not 0.9 * shuffled < carried < 1.1 * shuffled:
        raise BenchError(f"the relay carried {carried:.1f} MB, but the shuffle was {shuffled:.1f} MB")
    seconds = max(one.sent_at for one in relay.bulk) - min(one.read_at for one in relay.bulk)
    run.figures[figures.SHUFFLE_RATE] = carried / seconds


@contextmanager
def rm_load(run: Run) -> Iterator[None]:
    rm = run.cluster.daemons[0]

    def cpu_seconds() -> float:
        after_name = Path(f"/proc/{rm.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(after_name[11]) + int(after_name[12])) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    yield
    run.figures[figures.RM_CPU] = (cpu_seconds() - before) * 1e6 / run.report()["maps"]
    # From the log and since the cluster's start, as a node that is lost soon joins again.
    run.figures[figures.NODES_LOST] = len(rm.events("node lost"))


def answers(run: Run) -> AbstractContextManager[None]:
    """Asks for the job's status and for what its page loads. A request that fails took for ever."""
    latest_event = 0

    def status(job: str) -> None:
        command = [str(run.cluster.binaries / "mr-client"), "status", job]
        subprocess.run(command, env=run.env, check=True, capture_output=True, timeout=ANSWER_TIMEOUT_SECONDS)

    def get(path: str) -> None:
        nonlocal latest_event
        connection = http.client.HTTPConnection(run.cluster.http, timeout=ANSWER_TIMEOUT_SECONDS)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {run.env['MR_TOKEN']}"})
            response = connection.getresponse()
            if response.status != 200:
                raise http.client.HTTPException(f"status {response.status}")
            latest_event = json.load(response).get("total", latest_event)
        finally:
            connection.close()

    def timed(figure: Figure, ask: Callable[[str], None], about: str) -> None:
        start = time.perf_counter()
        try:
            ask(about)
            run.keep_highest(figure, time.perf_counter() - start)
        except (OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
            say(f"warning: no answer about {about}: {error}")
            run.keep_highest(figure, math.inf)

    def poll() -> float:
        if not (run.pid and (job := re.search(r"job_\d+_\d{4,}", (run.folder / "stderr").read_text()))):
            return SAMPLE_SECONDS
        timed(figures.SLOWEST_STATUS, status, job[0])
        # One page of the newest events: to read all, as a browser does, would take a core from the job.
        for route in ["", "/settings", f"/events?from={latest_event}"]:
            timed(figures.SLOWEST_PAGE, get, f"/api/jobs/{job[0]}{route}")
        return POLL_SECONDS

    return repeating(poll)
