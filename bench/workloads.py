"""What is run, by whom, and how fast mr must be."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import inputs
import prepare
from cluster import CORES
from contenders import (
    CLUSTER,
    DUCKDB,
    EXAMPLE,
    FLOOR,
    GNU_SORT,
    LOCAL,
    NO_FLAGS,
    OUTPUT,
    PIPELINE,
    UBER,
    Contender,
    GrowthTarget,
    MemoryTarget,
    Setup,
    TimeTarget,
    Workload,
    duckdb,
)
from prepare import BENCH, Command

SHORT_TASKS = 2000
SMALL_FILES = 10_000
MANY_MAPS, MANY_REDUCES = 10_000, 200
TUNED = ["-r", "2", "--split-size", "128M"]


def wordcount(setup: Setup) -> Workload:
    text = inputs.generated("text", setup.megabytes)
    job: Command = ["wordcount", "-i", text, "-o", OUTPUT]
    return Workload(
        f"Word count, {setup.megabytes} MB",
        [
            Contender(FLOOR, [prepare.floor(), "wordcount", text, OUTPUT]),
            duckdb("wordcount", text),
            *setup.spark("wordcount", text),
            setup.local([*job, *TUNED]),
            setup.local(job, NO_FLAGS),
            Contender(
                EXAMPLE,
                [setup.binaries / "examples/wordcount", "--json", *job[1:], *TUNED],
                {"mode": "local"},
            ),
            setup.containers([*job, *TUNED]),
        ],
        [
            TimeTarget(LOCAL, 2, FLOOR),
            TimeTarget(LOCAL, 0.5, DUCKDB),
            TimeTarget(NO_FLAGS, 0.8, DUCKDB),
            TimeTarget(EXAMPLE, 1.25, LOCAL),
            TimeTarget(CLUSTER, 1, DUCKDB),
        ],
        merges_parts=True,
    )


def sort(setup: Setup) -> Workload:
    records = inputs.generated("records", setup.megabytes)
    job: Command = ["sort", "-i", records, "-o", OUTPUT, *TUNED]
    return Workload(
        f"Sort, {setup.megabytes} MB",
        [
            Contender(FLOOR, [prepare.floor(), "sort", records, OUTPUT]),
            duckdb("sort", records),
            *setup.spark("sort", records),
            Contender(GNU_SORT, ["sort", f"--parallel={CORES}", "-S", "4G", "-o", OUTPUT, records]),
            setup.local(job),
            setup.containers(job),
        ],
        [
            TimeTarget(LOCAL, 2, FLOOR),
            TimeTarget(LOCAL, 0.5, DUCKDB),
            TimeTarget(LOCAL, 1, GNU_SORT),
            MemoryTarget(LOCAL, 600),
            TimeTarget(CLUSTER, 1.5, LOCAL),
            TimeTarget(CLUSTER, 1, DUCKDB),
            TimeTarget(CLUSTER, 1, GNU_SORT),
        ],
    )


def streaming(setup: Setup) -> Workload:
    megabytes = max(1, setup.megabytes // 10)
    text = inputs.generated("text", megabytes)
    mapper, reducer = BENCH / "map.awk", BENCH / "reduce.awk"
    pipeline = f'awk -f "$1" "$2" | sort --parallel={CORES} -S 2G | awk -f "$3" > {OUTPUT}'
    job: Command = ["--file", mapper, "--mapper", "awk -f map.awk"]
    job += ["--file", reducer, "--reducer", "awk -f reduce.awk"]
    job += ["-i", text, "-o", OUTPUT, "-r", "2", "--split-size", "25M"]
    return Workload(
        f"Streaming, {megabytes} MB",
        [
            Contender(PIPELINE, ["bash", "-o", "pipefail", "-c", pipeline, "bash", mapper, text, reducer]),
            setup.local(job),
            setup.containers(job),
        ],
        [TimeTarget(LOCAL, 0.4, PIPELINE)],
        merges_parts=True,
    )


def tiny(setup: Setup) -> Workload:
    text = inputs.first_lines_of_text(100)
    job: Command = ["wordcount", "-i", text, "-o", OUTPUT]
    return Workload(
        "Tiny job, 100 lines",
        [
            duckdb("wordcount", text),
            *setup.spark("wordcount", text),
            setup.local(job),
            setup.uber(job),
            setup.containers(job),
        ],
        [TimeTarget(CLUSTER, 0.5, DUCKDB), TimeTarget(UBER, 1, CLUSTER)],
    )


def short_tasks(setup: Setup) -> Workload:
    return Workload(
        f"{SHORT_TASKS} short tasks",
        [
            Contender(FLOOR, ["sh", "-c", f"seq {SHORT_TASKS} | xargs -n1 -P{CORES} true"]),
            setup.containers(["sleep", "--maps", str(SHORT_TASKS), "-r", "0"], maps=SHORT_TASKS),
        ],
        [TimeTarget(CLUSTER, 6, FLOOR)],
        has_output=False,
    )


def users_data(title: str, query: str, make: Callable[[int], Path]) -> Callable[[Setup], Workload]:
    """With no flags, as a newcomer would run it."""

    def workload(setup: Setup) -> Workload:
        megabytes = max(1, setup.megabytes // 4)
        source = make(megabytes)
        contenders = [duckdb(query, source), setup.local([query, "-i", source, "-o", OUTPUT], NO_FLAGS)]
        return Workload(f"{title}, {megabytes} MB", contenders, [TimeTarget(NO_FLAGS, 1, DUCKDB)])

    return workload


def tenfold(title: str, job: str, kind: str, check: str) -> Callable[[Setup], Workload]:
    def workload(setup: Setup) -> Workload:
        def contender(megabytes: int) -> Contender:
            source = inputs.generated(kind, megabytes)
            local = setup.local([job, "-i", source, "-o", OUTPUT, *TUNED], f"{LOCAL}, {megabytes} MB")
            return replace(local, check=f"input={shlex.quote(str(source))}; {check}")

        small, large = contender(setup.megabytes), contender(10 * setup.megabytes)
        targets = TimeTarget(large.name, 12, small.name), GrowthTarget(large.name, 1.2, small.name)
        return Workload(f"{title}, ten times the input", [small, large], [*targets])

    return workload


# No peer is quick enough to repeat these at 10 GB. Each word is followed by one space or line feed.
COUNTS_ADD_UP = f"""for part in {OUTPUT}/part-*; do sort -c "$part"; done
bytes=$(awk '{{ bytes += (length($1) + 1) * $2 }} END {{ printf "%.0f", bytes }}' {OUTPUT}/part-*)
[ "$bytes" = "$(stat -c %s "$input")" ]"""
# No two generated records are equal, so one that is lost cannot hide behind one that is repeated.
ALL_IN_ORDER = f"""cat {OUTPUT}/part-* | sort -cu
[ "$(du -cb {OUTPUT}/part-* | tail -1 | cut -f1)" = "$(stat -c %s "$input")" ]"""


def many_tasks(setup: Setup) -> Workload:
    files = inputs.small_files(max(1, setup.megabytes // 4), MANY_MAPS)
    flags = ["-r", str(MANY_REDUCES), "-D", "mr.input.pack=false"]
    job = setup.containers(["wordcount", "-i", files, "-o", OUTPUT, *flags], maps=MANY_MAPS)
    job = replace(job, name=f"{CLUSTER} (the AM's memory)", weighs_master=True)
    return Workload(
        f"{MANY_MAPS:,} maps and {MANY_REDUCES} reduces",
        [duckdb("wordcount", files), job],
        [MemoryTarget(job.name, 200)],
        merges_parts=True,
        runs_once=True,
    )


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {
    "wordcount": wordcount,
    "sort": sort,
    "streaming": streaming,
    "tiny": tiny,
    "short-tasks": short_tasks,
    "real-text": users_data("Word count of real text", "wordcount", inputs.real_text),
    "small-files": users_data(
        f"Word count of {SMALL_FILES:,} files",
        "wordcount",
        lambda size: inputs.small_files(size, SMALL_FILES),
    ),
    "gzip": users_data("Word count of one gzip file", "wordcount", inputs.gzipped_text),
    "logs": users_data("Sort of log lines", "sort", inputs.log_lines),
    "sorted": users_data("Sort of sorted lines", "sort", inputs.sorted_records),
    "few-keys": users_data("Sort of 16 distinct lines", "sort", inputs.few_keys),
    "heavy-key": users_data("Sort with one heavy line", "sort", inputs.one_heavy_key),
    "many-tasks": many_tasks,
    "wordcount-x10": tenfold("Word count", "wordcount", "text", COUNTS_ADD_UP),
    "sort-x10": tenfold("Sort", "sort", "records", ALL_IN_ORDER),
}
