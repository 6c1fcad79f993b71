"""What a run is measured by, and how targets judge that."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    # Formats a value, which is already in this unit.
    template: str
    # Makes one value of those of all runs.
    summary: Callable[[list[float]], float] = statistics.median
    more_is_better: bool = False

    def show(self, value: float) -> str:
        return self.template.format(value)


TIME = Figure("time", "{:.3f} s")
CPU = Figure("CPU", "{:.2f} s")
MEMORY = Figure("memory", "{:.0f} MB")
DISK_TRAFFIC = Figure("disk traffic", "{:.1f} GB")
DISK_RATE = Figure("disk rate", "{:.0f} MB/s", more_is_better=True)
SHUFFLE_BYTES = Figure("shuffle", "{:.1f} MB")
SHUFFLE_RATE = Figure("shuffle rate", "{:.0f} MB/s", more_is_better=True)
RM_CPU = Figure("RM CPU a task", "{:.1f} µs")
NODES_LOST = Figure("nodes lost", "{:.0f}", max)
SLOWEST_STATUS = Figure("slowest `status`", "{:.3f} s", max)
SLOWEST_PAGE = Figure("slowest page request", "{:.3f} s", max)

# One contender's values, from all its runs.
Result = dict[Figure, list[float]]

# In a target, stands for whichever peer had the lowest median time.
FASTEST_PEER = "the fastest peer"


@dataclass(frozen=True)
class Target:
    contender: str
    # The worst that passes. With none, the ratio is only shown.
    limit: float | None
    # The limit is a multiple of this contender's figure, or else in the figure's own unit.
    times: str | None = None
    figure: Figure = TIME
    # Meeting this one will do instead.
    otherwise: "Target | None" = None


def judge(target: Target, results: dict[str, Result], peers: list[str]) -> str:
    def value_of(name: str, figure: Figure) -> float:
        """Not a number, which meets no limit, if this machine could not measure it."""
        return figure.summary(results[name].get(figure, [math.nan]))

    def assess(one: Target) -> tuple[str, str, bool]:
        """What was found, what was wanted, and whether it passes."""
        value = value_of(one.contender, one.figure)
        if one.times is None:
            found, template = f"{one.figure.name} {one.figure.show(value)}", one.figure.template
        else:
            other = label = one.times
            if other == FASTEST_PEER:
                other = min(peers, key=lambda peer: value_of(peer, TIME))
                label = f"{other}, {FASTEST_PEER}"
            value /= value_of(other, one.figure) or math.nan
            subject = "" if one.figure == TIME else f"{one.figure.name} "
            found, template = f"{subject}{value:.2f} x {label}", "{:g}"
        if one.limit is None:
            return found, "", True
        if one.figure.more_is_better:
            return found, f"at least {template.format(one.limit)}", value >= one.limit
        return found, f"at most {template.format(one.limit)}", value <= one.limit

    found, wanted, is_met = assess(target)
    if target.otherwise:
        found_instead, wanted_instead, is_met_instead = assess(target.otherwise)
        found += f" ({wanted}), or {found_instead}"
        wanted, is_met = wanted_instead, is_met or is_met_instead
    return f"{found} ({wanted}: {verdict(is_met)})" if wanted else found


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
