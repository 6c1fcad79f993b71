"""The package `mr` beside what its users would write otherwise."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import prepare
from cluster import USUAL
from contenders import CLUSTER, DUCKDB, LOCAL, OUTPUT, SPARK, Contender, Setup, Workload, engine
from figures import MEMORY, Target
from inputs import cached, first_lines_of_text, generated
from prepare import BENCH, Command, run_step, show

POOL, LOOP = "two-process pool", "`Counter` loop"


def python() -> Path:
    """It has what `mr` needs for these, and runs the peers that need nothing too."""
    return prepare.python_with("msgspec", "0.19.0", "cloudpickle==3.1.1")


def program(name: str, source: str | Path, output: str | Path = OUTPUT) -> Command:
    return [python(), BENCH / "python_programs.py", name, source, output]


def ours(setup: Setup, name: str, source: str | Path) -> Contender:
    variables = [f"MR_CLIENT={setup.binaries}/mr-client", f"PYTHONPATH={BENCH.parent}/python"]
    return Contender(LOCAL, ["env", *variables, *program(name, source)])


def events(setup: Setup) -> Path:
    count = setup.scaled(2_000_000)
    return cached(
        f"events-{count}.jsonl", lambda path: run_step(program("generate_events", str(count), path))
    )


def sessions(setup: Setup) -> Workload:
    source = events(setup)
    expected = cached(
        f"{source.name}.sessions", lambda path: run_step(program("sessions_in_pool", source, path))
    )
    local = replace(
        ours(setup, "sessions_in_mr", source), check=f"cmp <(sort {OUTPUT}/part-*) <(sort {show([expected])})"
    )
    contenders = [
        Contender(POOL, program("sessions_in_pool", source)),
        local,
        replace(local, name=CLUSTER, layout=USUAL),
    ]
    if setup.with_spark:
        spark = prepare.python_with("pyspark", prepare.SPARK_VERSION)
        contenders.append(
            Contender(SPARK, [spark, *program("sessions_in_spark", source)[1:]], check=local.check)
        )
    targets = [
        Target(LOCAL, 0.6, POOL),
        Target(CLUSTER, None, POOL),
        *[Target(LOCAL, None, SPARK)] * setup.with_spark,
    ]
    note = "The sessions of mr and of Spark are sorted and compared with the pool's."
    return Workload("Sessions in Python", contenders, targets, compares_outputs=False, note=note)


def sessions_tenfold(setup: Setup) -> Workload:
    small, large = (
        replace(
            ours(setup, "sessions_in_mr", os.pathsep.join([str(events(setup))] * times)), name=f"{times} x"
        )
        for times in (1, 10)
    )
    targets = [Target(large.name, 1.2, small.name, MEMORY)]
    return Workload(
        "The same, ten times the input", [small, large], targets, compares_outputs=False, runs_once=True
    )


def words(setup: Setup) -> Workload:
    source = generated("text", setup.scaled(100))
    contenders = [Contender(LOOP, program("words_in_loop", source)), ours(setup, "words_in_mr", source)]
    return Workload(
        f"Ten commonest words in Python, {setup.scaled(100)} MB", contenders, [Target(LOCAL, 1, LOOP)]
    )


def tiny(setup: Setup) -> Workload:
    source = first_lines_of_text(100)
    contenders = [engine(DUCKDB, "wordcount", source), ours(setup, "all_words_in_mr", source)]
    return Workload("Tiny job in Python", contenders, [Target(LOCAL, 2, DUCKDB)])


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {
    "python-sessions": sessions,
    "python-x10": sessions_tenfold,
    "python-words": words,
    "python-tiny": tiny,
}
