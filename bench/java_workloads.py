"""Java jobs on mr, beside the same jar on Hadoop's local runner."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import inputs
from cluster import CORES, USUAL
from contenders import CLUSTER, LOCAL, OUTPUT, Contender, Setup, Workload
from figures import CPU, Target
from prepare import CACHE, ROOT, Command
from probes import Run

HADOOP = "Hadoop's local runner"
# With its own intervals, the local runner would spend most of a short job asleep.
HADOOP_SETTINGS = {
    "mapreduce.local.map.tasks.maximum": CORES,
    "mapreduce.local.reduce.tasks.maximum": CORES,
    "mapreduce.client.completion.pollinterval": 25,
    "mapreduce.client.progressmonitor.pollinterval": 25,
    "hadoop.tmp.dir": CACHE / "run/hadoop",
    "mapreduce.jobtracker.staging.root.dir": CACHE / "run/hadoop",
}


@cache
def built() -> Path:
    return Path(subprocess.check_output([ROOT / "tests/java/build"], text=True).strip())


@contextmanager
def machine_cpu(run: Run) -> Iterator[None]:
    """Of every process, which takes in the cluster's."""

    def seconds() -> float:
        user, nice, system, *_ = map(int, Path("/proc/stat").read_text().splitlines()[0].split()[1:])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    before = seconds()
    yield
    run.figures[CPU] = seconds() - before


def workload(setup: Setup, title: str, kind: str, source: Path, limit: float, times: int = 1) -> Workload:
    main: Command = [built() / "jobs.jar", "jobs.Bench"]
    job: Command = [kind, str(times), source, OUTPUT]
    variables = [f"MR_HADOOP_JARS={built()}/jars", f"XDG_CACHE_HOME={built()}/cache"]
    ours: Command = ["env", *variables, setup.binaries / "mr-client", "hadoop", "jar", *main, *job]
    settings = [f"-D{key}={value}" for key, value in HADOOP_SETTINGS.items()]
    theirs: Command = [
        "java",
        "-cp",
        f"{built()}/jars/*",
        "org.apache.hadoop.util.RunJar",
        *main,
        *settings,
        *job,
    ]
    contender = partial(Contender, probes=(machine_cpu,))
    return Workload(
        f"Java: {title}",
        [contender(HADOOP, theirs), contender(LOCAL, ours), contender(CLUSTER, ours, layout=USUAL)],
        [Target(LOCAL, limit, HADOOP, CPU), Target(CLUSTER, 1.5 if limit == 1 else None, LOCAL, CPU)],
    )


def large(setup: Setup, title: str, kind: str, data: str, limit: float) -> Workload:
    megabytes = setup.scaled(100)
    return workload(setup, f"{title}, {megabytes} MB", kind, inputs.generated(data, megabytes), limit)


def tiny_files(count: int) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for number, line in enumerate(
            inputs.first_lines_of_text(count).read_bytes().splitlines(keepends=True)
        ):
            (folder / f"{number:03}.txt").write_bytes(line)

    return inputs.cached(f"lines-in-{count}-files", make)


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {
    "java-wordcount": lambda setup: large(setup, "word count", "wordcount", "text", 0.55),
    "java-sort": lambda setup: large(setup, "sort", "sort", "records", 0.5),
    "java-comparator": lambda setup: large(setup, "a comparator of its own", "comparator", "records", 0.8),
    "java-tiny": lambda setup: workload(setup, "100 lines", "wordcount", inputs.first_lines_of_text(100), 1),
    "java-nine": lambda setup: workload(
        setup, "nine jobs in a row", "wordcount", inputs.first_lines_of_text(100), 0.6, 9
    ),
    "java-maps": lambda setup: workload(setup, "300 tiny maps", "wordcount", tiny_files(300), 0.3),
}
