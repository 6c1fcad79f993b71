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

from relay import Relay

NODES = 3
OPEN_FILES = 96
# Longer than the RM's patience with a silent peer.
LONG_FREEZE_SECONDS = 12
# Seconds of delay, and bytes a second.
LINKS = {"delay": (0.02, float("inf")), "throttle": (0.0, 125_000.0), "drop": (0.0, float("inf"))}


class Daemon:
    def __init__(self, command: list[str], log: Path, env: dict[str, str]) -> None:
        self.command, self.log, self.env = command, log, env
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            limited = ["prlimit", f"--nofile={OPEN_FILES}", *self.command]
            self.process = subprocess.Popen(limited, stdout=log, stderr=log, env=self.env)

    def resident_kb(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmRSS:")[1].split()[0])

    def open_files(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


class Cluster:
    def __init__(self, binaries: Path, root: Path, has_small_disk: bool, has_standby: bool) -> None:
        self.root, self.client = root, str(binaries / "mr-client")
        # Every process of this run inherits the mark, so that no other is ever signalled.
        self.env = os.environ | {"MR_TOKEN": "the token of a chaos run", "MR_CHAOS": str(root), "LC_ALL": "C"}
        # Outgoing connections come from 127.0.0.1, so here a port stays free while its daemon is down.
        host = f"127.77.{os.getpid() % 256}.1"
        rms = 2 if has_standby else 1
        *addresses, database = free_addresses(host, rms + NODES + 1)
        # All that is said to the RM, and all map output, goes through these.
        self.relays = [Relay(host, address) for address in addresses]
        self.address = ",".join(relay.address for relay in self.relays[:rms])
        self.small_disk = root / f"nm{NODES - 1}" if has_small_disk else None
        if self.small_disk:
            self.small_disk.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=330m", "tmpfs", self.small_disk], check=True)
        rm, self.database, self.database_links = [str(binaries / "mr-rm")], None, []
        if has_standby:
            root.chmod(0o755)
            server = [str(Path(__file__).parents[1] / "postgres"), f"{root}/database", *database.split(":")]
            self.database = Daemon(server, root / "database.log", self.env)
            self.database_links = [Relay(host, database) for _ in range(rms)]
        self.rms = []
        for n, address in enumerate(addresses[:rms]):
            own = ["--listen", address, "--state-dir", f"{root}/rm{n}", "--store", f"{root}/store"]
            if has_standby:
                own += ["--state", f"postgres://mr:hush-hush@{self.database_links[n].address}/postgres"]
            self.rms.append(Daemon([*rm, *own], root / f"rm{n}.log", self.env))
        node = [str(binaries / "mr-nm"), "--rm", self.address, "--memory-mb", "6144", "--vcores", "4"]
        node += ["-D", "yarn.nodemanager.env-whitelist=PATH,LC_ALL,MR_CHAOS"]
        node += ["-D", "yarn.nodemanager.disk-health-checker.interval-ms=200"]
        self.nodes = []
        for n, (address, relay) in enumerate(zip(addresses[rms:], self.relays[rms:], strict=True)):
            own = ["--listen", address, "--advertise", relay.address, "--work-dir", f"{root}/nm{n}"]
            self.nodes.append(Daemon([*node, *own], root / f"nm{n}.log", self.env))
        self.daemons = [*self.rms, *self.nodes]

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
        if self.database:
            self.database.process.send_signal(signal.SIGQUIT)
            self.database.process.wait(timeout=60)
        send(self.processes(), signal.SIGKILL)
        for daemon in filter(None, [*self.daemons, self.database]):
            daemon.process.wait()
        if self.small_disk:
            subprocess.run(["umount", "--lazy", self.small_disk], check=True)


class Monkey:
    """The seed fixes the kinds of fault and their pace. Whom they hit also depends on timing."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.random = cluster, random.Random(seed)
        self.faults: Counter[str] = Counter()
        # Daemons whose memory is being watched are frozen, but not killed.
        self.spared: list[Daemon] = []

    def strike(self) -> None:
        faults = [self.hit_process, self.hit_link, self.fill_disk, self.hit_database]
        self.random.choices(faults, [30, 10, 1, 2 if self.cluster.database else 0])[0]()

    def hit_database(self) -> None:
        database, fault = self.cluster.database, self.random.choice(["restart", "crash", "drop", "cut"])
        self.faults[f"{fault}: database"] += 1
        link = self.random.choice(self.cluster.database_links)
        if fault == "drop":
            link.drop()
        elif fault == "cut":
            link.cut_until = time.monotonic() + self.random.choice([1.5, LONG_FREEZE_SECONDS])
        elif database and "ready to accept" in database.log.read_text().rpartition("starting PostgreSQL")[2]:
            database.process.send_signal(signal.SIGINT if fault == "restart" else signal.SIGQUIT)
            database.process.wait(timeout=60)
            database.start()

    def hit_link(self) -> None:
        """A link stays as it is made, until it is hit again."""
        relay, fault = self.random.choice(self.cluster.relays), self.random.choice(list(LINKS))
        self.faults[f"{fault}: link"] += 1
        relay.delay_seconds, relay.bytes_a_second = LINKS[fault]
        if fault == "drop":
            relay.drop()

    def fill_disk(self) -> None:
        if disk := self.cluster.small_disk:
            self.faults["fill: disk"] += 1
            (disk / "filler").write_bytes(bytes(100 << 20))
            time.sleep(0.5)
            (disk / "filler").unlink()

    def hit_process(self) -> None:
        cluster, pause, luck = self.cluster, self.random.uniform(0.02, 0.3), self.random.random()
        fault = self.random.choices(["kill", "terminate", "freeze", "freeze for long"], [48, 8, 16, 1])[0]
        target = self.random.choices(["task", "AM", "NM", "RM", "everything"], [8, 6, 4, 3, 1])[0]
        daemons = {
            "NM": [cluster.nodes[int(luck * NODES)]],
            "RM": [cluster.rms[int(luck * len(cluster.rms))]],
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
