"""The results as Markdown."""

import platform
from pathlib import Path

from cluster import CORES, NODE_VCORES, NODES, OPEN_FILES
from contenders import GrowthTarget, MemoryTarget, Target, Workload
from measure import Result
from prepare import DUCKDB_VERSION
from scheduler import MAX_COST_RATIO, Rate

IDLE_DAEMON_MB = 20
COLUMNS = ["Workload", "Program", "Median", "Range", "Peak memory", "Against the targets"]


def render(
    measured: list[tuple[Workload, dict[str, Result]]], rates: list[Rate], idle_bytes: int, runs: int
) -> str:
    rows = [COLUMNS, ["---", "---", "--:", "--:", "--:", "---"]]
    for workload, results in measured:
        for place, (name, result) in enumerate(results.items()):
            verdicts = [judge(target, results) for target in workload.targets if target.contender == name]
            rows.append(
                [
                    workload.title if place == 0 else "",
                    name,
                    f"{result.median:.3f} s",
                    f"{min(result.seconds):.3f} to {max(result.seconds):.3f}",
                    f"{result.peak_bytes / 1e6:.0f} MB",
                    "; ".join(verdicts),
                ]
            )
    rows += [scheduler_row(rate, rates[0]) for rate in rates]
    idle = judge_memory(idle_bytes, IDLE_DAEMON_MB)
    rows.append(["Idle", "largest daemon", "", "", f"{idle_bytes / 1e6:.0f} MB", idle])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return (
        f"{table}\n\n"
        f"{hardware()}. DuckDB {DUCKDB_VERSION}.\n"
        f"The cluster is an RM and {NODES} NMs of {NODE_VCORES} vcores, all on this machine.\n"
        f"Every process may open {OPEN_FILES:,} files.\n"
        f"Times are whole commands until their output is synced, interleaved, {runs} of each.\n"
        "All outputs from one input were the same;\n"
        "the tenfold ones were checked for order and size.\n"
        "Memory is resident memory summed over all processes, the cluster's included, and sampled in an\n"
        "untimed run, so it may miss the peak of a very short command."
    )


def scheduler_row(rate: Rate, smallest: Rate) -> list[str]:
    ratio = smallest.median / rate.median
    target = f"at most {MAX_COST_RATIO}: {verdict(ratio <= MAX_COST_RATIO)}"
    return [
        "Scheduler, simulated" if rate is smallest else "",
        f"{rate.nodes:,} nodes, {rate.jobs:,} jobs",
        f"{rate.median:,} allocations/s",
        f"{rate.least:,} to {rate.most:,}",
        "",
        "" if rate is smallest else f"{ratio:.2f} x the cost at {smallest.nodes} nodes ({target})",
    ]


def judge(target: Target, results: dict[str, Result]) -> str:
    result = results[target.contender]
    if isinstance(target, MemoryTarget):
        return judge_memory(result.peak_bytes, target.under_mb)
    other = results[target.times]
    if isinstance(target, GrowthTarget):
        ratio, what = result.peak_bytes / other.peak_bytes, "its memory"
    else:
        ratio, what = result.median / other.median, target.times
    return f"{ratio:.2f} x {what} (at most {target.at_most:g}: {verdict(ratio <= target.at_most)})"


def judge_memory(peak_bytes: int, under_mb: int) -> str:
    return f"memory under {under_mb} MB: {verdict(peak_bytes < under_mb * 1e6)}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def hardware() -> str:
    def proc_field(file: str, name: str) -> str:
        lines = Path("/proc", file).read_text().splitlines()
        return next(line.partition(":")[2].strip() for line in lines if line.startswith(name))

    gigabytes = int(proc_field("meminfo", "MemTotal").split()[0]) * 1024 / 1e9
    processor = proc_field("cpuinfo", "model name")
    return f"{CORES} cores of {processor}, {gigabytes:.0f} GB of memory, Linux {platform.release()}"
