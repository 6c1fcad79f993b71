"""A cluster of real processes, and the ways in which it is hurt."""

import os
import random
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

NODES = 3
# Longer than the RM's patience with a silent peer.
LONG_FREEZE_SECONDS = 12


class Daemon:
    def __init__(self, command: list[str], log: Path, env: dict[str, str]) -> None:
        self.command, self.log, self.env = command, log, env
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.env)

    def resident_kb(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmRSS:")[1].split()[0])

    def open_files(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class Cluster:
    def __init__(self, binaries: Path, root: Path) -> None:
        self.root, self.client = root, str(binaries / "mr-client")
        # Every process of this run inherits the mark, so that no other is ever signalled.
        self.env = os.environ | {"MR_TOKEN": "the token of a chaos run", "MR_CHAOS": str(root), "LC_ALL": "C"}
        # Outgoing connections come from 127.0.0.1, so here a port stays free while its daemon is down.
        host = f"127.77.{os.getpid() % 256}.1"
        addresses = free_addresses(host, 1 + NODES)
        self.address = addresses[0]
        rm = [str(binaries / "mr-rm"), "--listen", self.address, "--state-dir", str(root / "rm")]
        self.rm = Daemon(rm, root / "rm.log", self.env)
        node = [str(binaries / "mr-nm"), "--rm", self.address, "--memory-mb", "6144", "--vcores", "4"]
        node += ["-D", "yarn.nodemanager.env-whitelist=PATH,LC_ALL,MR_CHAOS"]
        self.nodes = [
            Daemon([*node, "--listen", address, "--work-dir", f"{root}/nm{n}"], root / f"nm{n}.log", self.env)
            for n, address in enumerate(addresses[1:])
        ]
        self.daemons = [self.rm, *self.nodes]

    def processes(self) -> dict[int, tuple[str, str]]:
        """The name and the container, if any, of each process of this run."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                variables = (entry / "environ").read_text(errors="replace").split("\0")
                if f"MR_CHAOS={self.root}" in variables:
                    container = next((one for one in variables if one.startswith("MR_CONTAINER=")), "")
                    found[int(entry.name)] = ((entry / "comm").read_text().strip(), container)
        return found

    def containers(self, masters: bool) -> list[int]:
        processes = sorted(self.processes().items())
        return [
            pid for pid, (name, id_) in processes if name == "mr-am" and id_.endswith("_000001") == masters
        ]

    def stop(self) -> None:
        send(self.processes(), signal.SIGKILL)
        for daemon in self.daemons:
            daemon.process.wait()


class Monkey:
    """The seed fixes the kinds of fault and their pace. Whom they hit also depends on timing."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.random = cluster, random.Random(seed)
        self.faults: Counter[str] = Counter()
        # Daemons whose memory is being watched are frozen, but not killed.
        self.spared: list[Daemon] = []

    def strike(self) -> None:
        cluster, pause, luck = self.cluster, self.random.uniform(0.02, 0.3), self.random.random()
        fault = self.random.choices(["kill", "terminate", "freeze", "freeze for long"], [48, 8, 16, 1])[0]
        target = self.random.choices(["task", "AM", "NM", "RM", "everything"], [8, 6, 4, 3, 1])[0]
        daemons = {
            "NM": [cluster.nodes[int(luck * NODES)]],
            "RM": [cluster.rm],
            "everything": cluster.daemons,
        }
        hit = [one for one in daemons.get(target, []) if fault.startswith("freeze") or one not in self.spared]
        pids = [daemon.process.pid for daemon in hit]
        if target == "everything":
            pids += cluster.containers(masters=True) + cluster.containers(masters=False)
        elif target in ("task", "AM") and (candidates := cluster.containers(masters=target == "AM")):
            pids.append(candidates[int(luck * len(candidates))])
        if not pids:
            return
        self.faults[f"{fault}: {target}"] += 1
        with (cluster.root / "faults.log").open("a") as log:
            print(time.strftime("%T", time.gmtime()), fault, target, pids, file=log)

        if fault.startswith("freeze"):
            send(pids, signal.SIGSTOP)
            time.sleep(pause if fault == "freeze" else LONG_FREEZE_SECONDS)
            send((pid for pid in cluster.processes() if pid in pids), signal.SIGCONT)
            return
        send(pids, signal.SIGKILL if fault == "kill" else signal.SIGTERM)
        for daemon in hit:
            daemon.process.wait(timeout=30)
        time.sleep(pause)
        for daemon in hit:
            daemon.start()


def send(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def free_addresses(host: str, count: int) -> list[str]:
    listeners = [socket.create_server((host, 0)) for _ in range(count)]
    addresses = [f"{host}:{listener.getsockname()[1]}" for listener in listeners]
    for listener in listeners:
        listener.close()
    return addresses
