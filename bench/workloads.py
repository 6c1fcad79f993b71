"""Word count and sort beside the peers, and how fast mr must be."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import inputs
import prepare
import probes
from cluster import CORES
from contenders import (
    CLUSTER,
    EXAMPLE,
    FLOOR,
    GNU_SORT,
    LOCAL,
    NO_FLAGS,
    OUTPUT,
    PIPELINE,
    UBER,
    Contender,
    Setup,
    Workload,
    engines,
)
from figures import DISK_TRAFFIC, FASTEST_PEER, MEMORY, Target
from prepare import BENCH, Command

TUNED = ["-r", "2", "--split-size", "128M"]
ONE_PART = f'[ "$(ls {OUTPUT} | grep -c ^part-)" = 1 ]'


def wordcount(setup: Setup) -> Workload:
    text = inputs.generated("text", setup.megabytes)
    job: Command = ["wordcount", "-i", text, "-o", OUTPUT]
    return Workload(
        f"Word count, {setup.megabytes} MB",
        [
            Contender(FLOOR, [prepare.floor(), "wordcount", text, OUTPUT]),
            *engines("wordcount", text),
            *setup.spark("wordcount", text),
            setup.local([*job, *TUNED]),
            replace(setup.local(job, NO_FLAGS), check=ONE_PART),
            Contender(
                EXAMPLE,
                [setup.binaries / "examples/wordcount", "--json", *job[1:], *TUNED],
                {"mode": "local"},
            ),
            setup.containers([*job, *TUNED]),
        ],
        [
            Target(LOCAL, 1.2, FLOOR),
            Target(LOCAL, 0.5, FASTEST_PEER),
            Target(NO_FLAGS, 1.25, LOCAL),
            Target(NO_FLAGS, 0.8, FASTEST_PEER),
            Target(EXAMPLE, 1.25, LOCAL),
            Target(CLUSTER, 1, FASTEST_PEER),
        ],
        merges_parts=True,
    )


def sort(setup: Setup) -> Workload:
    records = inputs.generated("records", setup.megabytes)
    job: Command = ["sort", "-i", records, "-o", OUTPUT]
    return Workload(
        f"Sort, {setup.megabytes} MB",
        [
            Contender(FLOOR, [prepare.floor(), "sort", records, OUTPUT]),
            *engines("sort", records),
            *setup.spark("sort", records),
            Contender(GNU_SORT, ["sort", f"--parallel={CORES}", "-S", "4G", "-o", OUTPUT, records]),
            setup.local([*job, *TUNED]),
            setup.local(job, NO_FLAGS),
            setup.containers([*job, *TUNED]),
        ],
        [
            Target(LOCAL, 1.2, FLOOR),
            Target(LOCAL, 0.5, FASTEST_PEER),
            Target(LOCAL, 600, figure=MEMORY),
            Target(NO_FLAGS, 1, FASTEST_PEER),
            Target(CLUSTER, 1.25, LOCAL),
            Target(CLUSTER, 1, FASTEST_PEER),
        ],
    )


def streaming(setup: Setup) -> Workload:
    megabytes = setup.scaled(100)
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
        [Target(LOCAL, 0.4, PIPELINE)],
        merges_parts=True,
    )


def tiny(setup: Setup) -> Workload:
    text = inputs.first_lines_of_text(100)
    job: Command = ["wordcount", "-i", text, "-o", OUTPUT]
    return Workload(
        "Tiny job, 100 lines",
        [
            *engines("wordcount", text),
            *setup.spark("wordcount", text),
            setup.local(job),
            setup.uber(job),
            setup.containers(job),
        ],
        [Target(CLUSTER, 0.5, FASTEST_PEER), Target(UBER, 1, CLUSTER)],
    )


def users_data(title: str, query: str, make: Callable[[int], Path]) -> Callable[[Setup], Workload]:
    """With no flags, as a newcomer would run it."""

    def workload(setup: Setup) -> Workload:
        megabytes = setup.scaled(250)
        source = make(megabytes)
        contenders = [*engines(query, source), setup.local([query, "-i", source, "-o", OUTPUT], NO_FLAGS)]
        return Workload(f"{title}, {megabytes} MB", contenders, [Target(NO_FLAGS, 1, FASTEST_PEER)])

    return workload


def small_files(setup: Setup) -> Workload:
    count = setup.scaled(10_000)
    title = f"Word count of {count:,} files"
    return users_data(title, "wordcount", lambda megabytes: inputs.small_files(megabytes, count))(setup)


# No peer is quick enough to repeat these at 10 GB. Each word is followed by one space or line feed.
COUNTS_ADD_UP = f"""for part in {OUTPUT}/part-*; do sort -c "$part"; done
bytes=$(awk '{{ bytes += (length($1) + 1) * $2 }} END {{ printf "%.0f", bytes }}' {OUTPUT}/part-*)
[ "$bytes" = "$(stat -c %s "$input")" ]"""
# No two generated records are equal, so one that is lost cannot hide behind one that is repeated.
ALL_IN_ORDER = f"""cat {OUTPUT}/part-* | sort -cu
[ "$(du -cb {OUTPUT}/part-* | tail -1 | cut -f1)" = "$(stat -c %s "$input")" ]"""


def tenfold(setup: Setup, job: str, kind: str, check: str) -> list[Contender]:
    def contender(megabytes: int) -> Contender:
        source = inputs.generated(kind, megabytes)
        local = setup.local([job, "-i", source, "-o", OUTPUT, *TUNED], f"{LOCAL}, {megabytes} MB")
        return replace(local, check=f"input={shlex.quote(str(source))}; {check}")

    return [contender(setup.megabytes), contender(10 * setup.megabytes)]


def wordcount_tenfold(setup: Setup) -> Workload:
    small, large = tenfold(setup, "wordcount", "text", COUNTS_ADD_UP)
    targets = [Target(large.name, 12, small.name), Target(large.name, 1.2, small.name, MEMORY)]
    return Workload("Word count, ten times the input", [small, large], targets, compares_outputs=False)


def sort_tenfold(setup: Setup) -> Workload:
    small, large = (
        replace(one, probes=(probes.disk,)) for one in tenfold(setup, "sort", "records", ALL_IN_ORDER)
    )
    input_gigabytes = 10 * setup.megabytes / 1000
    # An input that does not fit the page cache is sorted at the disk's pace, which is not ours to set.
    little_traffic = Target(large.name, 3.2 * input_gigabytes, figure=DISK_TRAFFIC)
    return Workload(
        "Sort, ten times the input",
        [small, large],
        [
            Target(large.name, 11, small.name, otherwise=little_traffic),
            Target(large.name, 1.2, small.name, MEMORY),
        ],
        compares_outputs=False,
        note="Disk traffic is all that the device read and wrote during a timed run.",
    )


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {
    "wordcount": wordcount,
    "sort": sort,
    "streaming": streaming,
    "tiny": tiny,
    "real-text": users_data("Word count of real text", "wordcount", inputs.real_text),
    "small-files": small_files,
    "gzip": users_data("Word count of one gzip file", "wordcount", inputs.gzipped_text),
    "logs": users_data("Sort of log lines", "sort", inputs.log_lines),
    "sorted": users_data("Sort of sorted lines", "sort", inputs.sorted_records),
    "few-keys": users_data("Sort of 16 distinct lines", "sort", inputs.few_keys),
    "heavy-key": users_data("Sort with one heavy line", "sort", inputs.one_heavy_key),
    "wordcount-x10": wordcount_tenfold,
    "sort-x10": sort_tenfold,
}
