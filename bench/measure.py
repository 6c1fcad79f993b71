"""Runs a workload's contenders in turn, and holds them to the same output."""

import hashlib
import heapq
import json
import os
import shutil
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import memory
from cluster import Cluster
from contenders import OUTPUT, Contender, Workload
from prepare import BenchError, say, show

COMMAND_TIMEOUT_SECONDS = 1800
SAMPLE_SECONDS = 0.002
# The kernel keeps the peak of one process, so this need only catch it near its end.
MASTER_SAMPLE_SECONDS = 0.05


@dataclass
class Result:
    peak_bytes: int = 0
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass(frozen=True)
class Runner:
    cluster: Cluster
    folder: Path
    env: dict[str, str]

    def measure(self, workload: Workload, runs: int) -> dict[str, Result]:
        """Round 0 warms the caches and samples memory, which would slow a timed round."""
        results = {contender.name: Result() for contender in workload.contenders}
        first_digest: str | None = None
        for round_number in range(1 if workload.runs_once else runs + 1):
            for contender in workload.contenders:
                result = results[contender.name]
                self._reset()
                if round_number == 0:
                    start = time.perf_counter()
                    result.peak_bytes = self._peak_bytes(contender)
                    if workload.runs_once:
                        result.seconds.append(time.perf_counter() - start)
                    say(f"{workload.title}, warm-up: {contender.name} {result.peak_bytes / 1e6:.0f} MB")
                else:
                    result.seconds.append(self._seconds(contender))
                    say(f"{workload.title}, run {round_number}: {contender.name} {result.seconds[-1]:.3f} s")
                self._check_report(contender)
                if contender.check:
                    if round_number == 0:
                        self._check_output(contender.name, contender.check)
                elif workload.has_output:
                    digest = digest_of(output_files(self._cwd), workload.merges_parts)
                    first_digest = first_digest or digest
                    if digest != first_digest:
                        raise BenchError(
                            f"{workload.title}: the outputs of {contender.name} and "
                            f"{workload.contenders[0].name} differ; the former is in {self._cwd}"
                        )
        self._reset()
        return results

    def time_once(self, contender: Contender) -> float:
        self._reset()
        seconds = self._seconds(contender)
        self._check_report(contender)
        self._reset()
        return seconds

    @property
    def _cwd(self) -> Path:
        return self.folder / "command"

    def _reset(self) -> None:
        self.cluster.settle()
        if self._cwd.exists():
            shutil.rmtree(self._cwd)
        self._cwd.mkdir()
        os.sync()

    def _seconds(self, contender: Contender) -> float:
        start = time.perf_counter()
        with self._running(contender) as process:
            process.wait()
        for path in [*output_files(self._cwd), self._cwd]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        return time.perf_counter() - start

    def _peak_bytes(self, contender: Contender) -> int:
        daemons = [daemon.process.pid for daemon in self.cluster.daemons if contender.uses_cluster]
        peak = 0
        with self._running(contender) as process:
            while process.poll() is None:
                if contender.weighs_master:
                    peak = max(peak, memory.of_masters(daemons))
                    time.sleep(MASTER_SAMPLE_SECONDS)
                else:
                    peak = max(peak, memory.of_trees([process.pid, *daemons]))
                    time.sleep(SAMPLE_SECONDS)
        if peak == 0 and contender.weighs_master:
            raise BenchError(f"no AM was seen while {show(contender.command)} ran")
        return peak

    @contextmanager
    def _running(self, contender: Contender) -> Iterator[subprocess.Popen[bytes]]:
        with (self._cwd / "stdout").open("wb") as stdout, (self._cwd / "stderr").open("wb") as stderr:
            process = subprocess.Popen(
                contender.command,
                cwd=self._cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        # `wait` with a timeout polls, and would add up to 50 ms to the time.
        watchdog = threading.Timer(COMMAND_TIMEOUT_SECONDS, os.killpg, [process.pid, signal.SIGKILL])
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode != 0:
            errors = (self._cwd / "stderr").read_text(errors="replace")
            raise BenchError(f"{show(contender.command)} ended with status {process.returncode}:\n{errors}")

    def _check_output(self, name: str, check: str) -> None:
        if subprocess.run(["bash", "-eo", "pipefail", "-c", check], cwd=self._cwd, env=self.env).returncode:
            raise BenchError(f"the output of {name} in {self._cwd} fails this check:\n{check}")

    def _check_report(self, contender: Contender) -> None:
        for key, expected in contender.report.items():
            found = json.loads((self._cwd / "stdout").read_bytes()).get(key)
            if found != expected:
                raise BenchError(f"{show(contender.command)} reports {key} {found!r}, not {expected!r}")


def output_files(folder: Path) -> list[Path]:
    paths = [*folder.glob(f"{OUTPUT}*"), *folder.glob(f"{OUTPUT}/part-*")]
    return sorted(path for path in paths if path.is_file())


def digest_of(parts: list[Path], merge: bool) -> str:
    """A merge keeps the order within each part, so a part that is not sorted still shows."""
    if not any(part.stat().st_size for part in parts):
        raise BenchError("the last command wrote no output")
    digest = hashlib.sha256()
    with ExitStack() as stack:
        files = [stack.enter_context(part.open("rb")) for part in parts]
        if merge and len(files) > 1:
            for line in heapq.merge(*files):
                digest.update(line)
        else:
            for file in files:
                while block := file.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()
