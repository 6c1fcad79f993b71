"""Word count from HDFS, beside the same from a local disk."""

import atexit
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from contenders import LOCAL, OUTPUT, Setup, Workload
from figures import Target
from inputs import generated
from prepare import BENCH, CACHE, BenchError, Command, run_step
from probes import Run

FROM_HDFS = "mr local, from HDFS"


def start_server(folder: str, *arguments: str) -> None:
    """It runs until the benchmark ends."""
    command: Command = [BENCH.parent / "tests/hdfs/run", "Server", CACHE / "hdfs" / folder, *arguments]
    with (CACHE / f"hdfs-{folder}.log").open("w") as log:
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
    atexit.register(server.kill)
    if not any(line.startswith("ready") for line in server.stdout or ()):
        raise BenchError(f"HDFS did not start; see {log.name}")


def wordcount(setup: Setup) -> Workload:
    text = generated("text", setup.megabytes)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    copy = f"hdfs://{address}/text"

    @cache
    def start_hdfs() -> None:
        shutil.rmtree(CACHE / "hdfs", ignore_errors=True)
        start_server("name", address)
        start_server("data", address, "127.0.0.1")
        run_step(
            [setup.binaries / "mr-client", "hadoop", "fs", "-D", "dfs.replication=1", "-put", text, copy]
        )
        run_step(["sync"])

    @contextmanager
    def hdfs_runs(_: Run) -> Iterator[None]:
        start_hdfs()
        yield

    from_hdfs = setup.local(["wordcount", "-i", copy, "-o", OUTPUT], FROM_HDFS)
    return Workload(
        f"Word count from HDFS, {setup.megabytes} MB",
        [setup.local(["wordcount", "-i", text, "-o", OUTPUT]), replace(from_hdfs, probes=(hdfs_runs,))],
        [Target(FROM_HDFS, 1.5, LOCAL)],
        note="HDFS is a NameNode and a DataNode on the same cores, whose memory is not counted.",
    )


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {"hdfs": wordcount}
