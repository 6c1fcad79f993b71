"""The results as Markdown."""

import platform
from collections.abc import Iterator
from pathlib import Path

from cluster import CORES, NODE_VCORES, NODES, OPEN_FILES
from contenders import ENGINES, PEERS, Workload
from figures import MEMORY, TIME, Result, Target, judge, verdict
from prepare import MB
from scheduler import MAX_COST_RATIO, Rate

IDLE_DAEMON_MB = 20
COLUMNS = ["Workload", "Program", "Median", "Range", "Peak memory", "Other figures", "Against the targets"]


def render(
    measured: list[tuple[Workload, dict[str, Result]]], rates: list[Rate], idle_bytes: int, runs: int
) -> str:
    rows = [COLUMNS, ["---", "---", "--:", "--:", "--:", "---", "---"]]
    for workload, results in measured:
        rows += workload_rows(workload, results)
    rows += [scheduler_row(rate, rates[0]) for rate in rates]
    rows.append(idle_row(idle_bytes / MB))
    engines = ", ".join(f"{name} ({package} {version})" for name, (package, version) in ENGINES.items())
    notes = "".join(f"\n{workload.note}" for workload, _ in measured if workload.note)
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        f"{table}\n\n"
        f"{hardware()}. {engines}.\n"
        f"The cluster is an RM and {NODES} NMs of {NODE_VCORES} vcores, all on this machine.\n"
        f"Every process may open {OPEN_FILES:,} files.\n"
        f"Times are whole commands until their output is synced, interleaved, {runs} of each.\n"
        "All outputs from one input were the same;\n"
        "the tenfold ones were checked for order and size.\n"
        "Memory is resident memory summed over all processes, the cluster's included, and sampled in an\n"
        f"untimed run, so it may miss the peak of a very short command.{notes}"
    )


def workload_rows(workload: Workload, results: dict[str, Result]) -> Iterator[list[str]]:
    peers = [name for name in results if name in PEERS]
    for place, (name, result) in enumerate(results.items()):
        shown = {figure: figure.show(figure.summary(values)) for figure, values in result.items()}
        targets = [target for target in workload.targets if target.contender == name]
        # One that a target holds to a fixed limit is in that verdict.
        elsewhere = {TIME, MEMORY, *(target.figure for target in targets if not target.times)}
        yield [
            workload.title if place == 0 else "",
            name,
            shown[TIME],
            f"{min(result[TIME]):.3f} to {max(result[TIME]):.3f}",
            shown[MEMORY],
            "; ".join(f"{figure.name} {text}" for figure, text in shown.items() if figure not in elsewhere),
            "; ".join(judge(target, results, peers) for target in targets),
        ]


def idle_row(megabytes: float) -> list[str]:
    name = "largest daemon"
    judged = judge(Target(name, IDLE_DAEMON_MB, figure=MEMORY), {name: {MEMORY: [megabytes]}}, [])
    return ["Idle", name, "", "", MEMORY.show(megabytes), "", judged]


def scheduler_row(rate: Rate, smallest: Rate) -> list[str]:
    ratio = smallest.median / rate.median
    target = f"at most {MAX_COST_RATIO}: {verdict(ratio <= MAX_COST_RATIO)}"
    return [
        "Scheduler, simulated" if rate is smallest else "",
        f"{rate.nodes:,} nodes, {rate.jobs:,} jobs",
        f"{rate.median:,} allocations/s",
        f"{rate.least:,} to {rate.most:,}",
        "",
        "",
        "" if rate is smallest else f"{ratio:.2f} x the cost at {smallest.nodes} nodes ({target})",
    ]


def hardware() -> str:
    def proc_field(file: str, name: str) -> str:
        lines = Path("/proc", file).read_text().splitlines()
        return next(line.partition(":")[2].strip() for line in lines if line.startswith(name))

    gigabytes = int(proc_field("meminfo", "MemTotal").split()[0]) * 1024 / 1e9
    processor = proc_field("cpuinfo", "model name")
    return f"{CORES} cores of {processor}, {gigabytes:.0f} GB of memory, Linux {platform.release()}"
