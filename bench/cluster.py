"""A cluster of real processes on loopback, for one workload."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import relay
from prepare import BenchError, Command
from relay import Relay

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
class Node:
    vcores: int = NODE_VCORES
    memory_mb: int = NODE_MEMORY_MB
    # Other nodes reach its map output through a relay. It calls the RM, and its tasks their AM, directly.
    is_relayed: bool = False


@dataclass(frozen=True)
class Layout:
    nodes: tuple[Node, ...] = (Node(),) * NODES
    # The name by which all its processes call each other.
    host: str = "127.0.0.1"


USUAL = Layout()


@dataclass(frozen=True)
class Daemon:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def events(self, message: str) -> list[dict[str, str]]:
        """The lines with this message that it has logged so far."""
        has_ended, text = self.process.poll() is not None, self.log.read_text()
        if has_ended:
            raise BenchError(f"{self.name} has ended:\n{text}")
        events = (json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{"))
        return [event for event in events if event.get("message") == message]

    def logged(self, message: str) -> dict[str, str]:
        """Waits for a log line with this message."""
        return wait_for(f"{self.name} to log {message!r} in {self.log}", lambda: self.events(message))[0]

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
    http: str
    # The RM is first.
    daemons: list[Daemon]
    relays: list[Relay]
    binaries: Path
    folder: Path

    @property
    def pids(self) -> list[int]:
        return [daemon.process.pid for daemon in self.daemons]

    def settle(self) -> None:
        """Waits until the last job is cleaned up, so that the next command does not pay for that."""
        wait_for("the nodes to clean up", lambda: not any(self.folder.glob("node-*/jobs/*")))


@contextmanager
def start(binaries: Path, folder: Path, env: dict[str, str], layout: Layout = USUAL) -> Iterator[Cluster]:
    folder.mkdir(exist_ok=True)
    with ExitStack() as running:

        def daemon(name: str, command: Command) -> Daemon:
            log = folder / f"{name}.log"
            with log.open("wb") as file:
                process = subprocess.Popen(
                    [*command, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json"],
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

        rm = daemon("rm", [binaries / "mr-rm", "--state-dir", folder / "rm", "--store", folder / "rm/store"])
        ports = rm.logged("listening")
        address = ports["address"].replace("127.0.0.1", layout.host)
        nodes, relays = [], []
        for number, node in enumerate(layout.nodes, 1):
            name = f"node-{number}"
            command: Command = [binaries / "mr-nm", "--rm", address, "--work-dir", folder / name]
            command += ["--vcores", str(node.vcores), "--memory-mb", str(node.memory_mb)]
            nodes.append(
                daemon(name, [*command, "--advertise", relay.HOST if node.is_relayed else layout.host])
            )
            if node.is_relayed:
                relays.append(Relay(int(nodes[-1].logged("listening")["address"].rpartition(":")[2])))
                running.callback(relays[-1].close)
        for started in nodes:
            started.logged("registered")
        yield Cluster(address, ports["http"], [rm, *nodes], relays, binaries, folder)
