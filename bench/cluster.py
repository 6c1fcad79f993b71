"""A cluster of real processes on loopback, for one run of the benchmark."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from prepare import BenchError, Command

NODES = 2
CORES = len(os.sched_getaffinity(0))
# The nodes share out the vcores that one NM would offer here. Memory is not what limits them.
NODE_VCORES = max(2, 2 * CORES // NODES)
NODE_MEMORY_MB = 2048 * NODE_VCORES
# The usual default, as a hard limit too, so that no process can raise it.
OPEN_FILES = 1024
PATIENCE_SECONDS = 60

T = TypeVar("T")


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise BenchError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.005)
    return found


@dataclass(frozen=True)
class Daemon:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def logged(self, message: str, field: str) -> str:
        """Waits for a log line with this message, and gives one of its fields."""

        def probe() -> str | None:
            has_ended, text = self.process.poll() is not None, self.log.read_text()
            if has_ended:
                raise BenchError(f"{self.name} has ended:\n{text}")
            events = (json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{"))
            return next((event[field] for event in events if event.get("message") == message), None)

        return wait_for(f"{self.name} to log {message!r} in {self.log}", probe)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@dataclass(frozen=True)
class Cluster:
    address: str
    daemons: list[Daemon]
    folder: Path

    def settle(self) -> None:
        """Waits until the last job is cleaned up, so that the next command does not pay for that."""
        wait_for("the nodes to clean up", lambda: not any(self.folder.glob("node-*/jobs/*")))


@contextmanager
def start(binaries: Path, folder: Path, env: dict[str, str], host: str = "127.0.0.1") -> Iterator[Cluster]:
    """`host` is the name by which all its processes call each other."""
    with ExitStack() as running:

        def daemon(name: str, command: Command) -> Daemon:
            log = folder / f"{name}.log"
            with log.open("wb") as file:
                process = subprocess.Popen(
                    [*command, "--listen", "127.0.0.1:0", "--log-format", "json"],
                    cwd=folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    process_group=0,
                )
            started = Daemon(name, process, log)
            running.callback(started.stop)
            return started

        rm = daemon("rm", [binaries / "mr-rm"])
        address = rm.logged("listening", "address").replace("127.0.0.1", host)
        flags = ["--advertise", host, "--vcores", str(NODE_VCORES), "--memory-mb", str(NODE_MEMORY_MB)]
        nodes = [
            daemon(name, [binaries / "mr-nm", "--rm", address, "--work-dir", folder / name, *flags])
            for name in (f"node-{number + 1}" for number in range(NODES))
        ]
        for node in nodes:
            node.logged("registered", "node")
        yield Cluster(address, [rm, *nodes], folder)
