"""Times word count, sort and a tiny job in turns: plain, encrypted, and with --against on another build."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import cluster
import inputs
import prepare
from contenders import OUTPUT, Contender, Setup
from figures import TIME
from main import environment, positive
from measure import Runner
from prepare import CACHE, Command
from workloads import TUNED

# It leads to loopback, but mr goes by the spelling, and so encrypts as it does towards another machine.
ELSEWHERE = "127.1"
TINY_RUNS_FOR_EACH = 20


def time_once(runner: Runner, contender: Contender) -> float:
    seconds = runner.run(contender)[TIME]
    # The next turn may be another runner's, which would not wait for this one's nodes.
    runner.reset()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=positive, default=1000, metavar="MB")
    parser.add_argument("--runs", type=positive, default=7, metavar="N")
    parser.add_argument("--binaries", type=Path, metavar="DIR", help="time these, and build none")
    parser.add_argument("--against", type=Path, metavar="DIR", help="the binaries of another build")
    arguments = parser.parse_args()
    binaries = arguments.binaries.resolve() if arguments.binaries else prepare.release_binaries()
    builds = [("", binaries, "127.0.0.1"), (", encrypted", binaries, ELSEWHERE)]
    if arguments.against:
        builds.append((", other build", arguments.against.resolve(), "127.0.0.1"))
    CACHE.mkdir(parents=True, exist_ok=True)
    jobs: list[tuple[str, Command, int]] = [
        ("Word count", ["wordcount", *TUNED, "-i", inputs.generated("text", arguments.size)], 1),
        ("Sort", ["sort", *TUNED, "-i", inputs.generated("records", arguments.size)], 1),
        ("Tiny job", ["wordcount", "-i", inputs.first_lines_of_text(100)], TINY_RUNS_FOR_EACH),
    ]
    with ExitStack() as running:
        sites = []
        for suffix, build, host in builds:
            folder = Path(running.enter_context(tempfile.TemporaryDirectory(dir=CACHE)))
            env = environment(folder)
            daemons = running.enter_context(cluster.start(build, folder, env, cluster.Layout(host=host)))
            setup = Setup(build, arguments.size, with_spark=False)
            sites.append((suffix, host, setup, Runner({cluster.USUAL: daemons}, folder, env)))
        print("| Workload | Program | Median | Range |\n|---|---|--:|--:|")
        for title, words, repeats in jobs:
            job = [*words, "-o", OUTPUT]
            entries: dict[str, tuple[Runner, Contender]] = {}
            for suffix, host, setup, runner in sites:
                for contender in [setup.local(job), setup.containers(job)]:
                    if contender.layout or host != ELSEWHERE:
                        entries[contender.name + suffix] = (runner, contender)
            # The first round warms the caches.
            rounds = [
                {name: time_once(runner, contender) for name, (runner, contender) in entries.items()}
                for _ in range(1 + arguments.runs * repeats)
            ][1:]
            for name in sorted(entries):
                seconds = [one[name] for one in rounds]
                median, spread = statistics.median(seconds), f"{min(seconds):.4f} to {max(seconds):.4f}"
                print(f"| {title} | {name} | {median:.4f} s | {spread} |", flush=True)


if __name__ == "__main__":
    main()
