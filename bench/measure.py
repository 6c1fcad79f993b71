"""Runs a workload's contenders in turn, and holds them to the same output."""

import hashlib
import heapq
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cluster
from cluster import Cluster, Layout
from contenders import OUTPUT, Contender, Workload
from figures import MEMORY, TIME, Figure, Result
from prepare import BenchError, Command, say, show
from probes import Probe, Run

COMMAND_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Runner:
    clusters: dict[Layout, Cluster]
    folder: Path
    env: dict[str, str]

    def measure(self, workload: Workload, runs: int) -> dict[str, Result]:
        """Round 0 warms the caches and samples memory, which would slow a timed round."""
        results: dict[str, Result] = {contender.name: {} for contender in workload.contenders}
        first_digest: str | None = None
        for round_number in range(1 if workload.runs_once else runs + 1):
            for contender in workload.contenders:
                is_first = round_number == 0
                figures = self.run(contender, [contender.scale] if is_first else [])
                if is_first and not workload.runs_once:
                    figures = {MEMORY: figures[MEMORY]}
                for figure, value in figures.items():
                    results[contender.name].setdefault(figure, []).append(value)
                shown = ", ".join(f"{figure.name} {figure.show(value)}" for figure, value in figures.items())
                say(f"{workload.title}, round {round_number}, {contender.name}: {shown}")
                if contender.check and is_first:
                    self._check_output(contender.name, contender.check)
                if workload.compares_outputs:
                    digest = digest_of(output_files(self._cwd), workload.merges_parts)
                    first_digest = first_digest or digest
                    if digest != first_digest:
                        raise BenchError(
                            f"{workload.title}: the outputs of {contender.name} and "
                            f"{workload.contenders[0].name} differ; the former is in {self._cwd}"
                        )
        return results

    def run(self, contender: Contender, more_probes: Iterable[Probe] = ()) -> dict[Figure, float]:
        self.reset()
        own_cluster = self.clusters[contender.layout] if contender.layout else None
        run = Run(self._cwd, self.env | ({"MR_RM": own_cluster.address} if own_cluster else {}), own_cluster)
        with ExitStack() as probing:
            for probe in [*contender.probes, *more_probes]:
                probing.enter_context(probe(run))
            start = time.perf_counter()
            execute(contender.command, run)
            for path in [*output_files(self._cwd), self._cwd]:
                descriptor = os.open(path, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)
            run.figures[TIME] = time.perf_counter() - start
        for key, expected in contender.report.items():
            if (found := run.report().get(key)) != expected:
                raise BenchError(f"{show(contender.command)} reports {key} {found!r}, not {expected!r}")
        return run.figures

    def reset(self) -> None:
        for one in self.clusters.values():
            one.settle()
        if self._cwd.exists():
            shutil.rmtree(self._cwd)
        self._cwd.mkdir()
        os.sync()

    @property
    def _cwd(self) -> Path:
        return self.folder / "command"

    def _check_output(self, name: str, check: str) -> None:
        if subprocess.run(["bash", "-eo", "pipefail", "-c", check], cwd=self._cwd, env=self.env).returncode:
            raise BenchError(f"the output of {name} in {self._cwd} fails this check:\n{check}")


@contextmanager
def runner_for(workload: Workload, binaries: Path, folder: Path, env: dict[str, str]) -> Iterator[Runner]:
    """Its clusters are new, so that no workload pays for the nodes or the history of another."""
    layouts = dict.fromkeys(contender.layout for contender in workload.contenders if contender.layout)
    with ExitStack() as running:
        clusters = {
            layout: running.enter_context(cluster.start(binaries, folder / f"cluster-{number}", env, layout))
            for number, layout in enumerate(layouts, 1)
        }
        yield Runner(clusters, folder, env)


def execute(command: Command, run: Run) -> None:
    with (run.folder / "stdout").open("wb") as stdout, (run.folder / "stderr").open("wb") as stderr:
        process = subprocess.Popen(
            command,
            cwd=run.folder,
            env=run.env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    run.pid = process.pid
    # `wait` with a timeout polls, and would add up to 50 ms to the time.
    watchdog = threading.Timer(COMMAND_TIMEOUT_SECONDS, os.killpg, [process.pid, signal.SIGKILL])
    watchdog.start()
    try:
        process.wait()
    finally:
        watchdog.cancel()
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        errors = (run.folder / "stderr").read_text(errors="replace")
        raise BenchError(f"{show(command)} ended with status {process.returncode}:\n{errors}")


def output_files(folder: Path) -> list[Path]:
    paths = [*folder.glob(f"{OUTPUT}*"), *folder.glob(f"{OUTPUT}/part-*")]
    return sorted(path for path in paths if path.is_file())


def digest_of(parts: list[Path], merge: bool) -> str:
    """A merge keeps the order within each part, so a part that is not sorted still shows."""
    if not any(part.stat().st_size for part in parts):
        raise BenchError("the last command wrote no output")
    digest = hashlib.sha256()
    if merge and len(parts) > 1:
        with ExitStack() as stack:
            for line in heapq.merge(*(stack.enter_context(part.open("rb")) for part in parts)):
                digest.update(line)
    else:
        for part in parts:
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()
