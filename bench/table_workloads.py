"""CSV and Parquet beside DuckDB."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import prepare
from contenders import DUCKDB, ENGINES, EXAMPLE, LOCAL, OUTPUT, Contender, Setup, Workload
from figures import MEMORY, Target
from inputs import cached
from prepare import BENCH, Command, run_step, show

ROWS_PER_MB = 10_700
TYPES = "id:int64,day:date,quantity:int32,cents:int64,weight:double,paid:timestamp"


def duckdb(task: str, source: str | Path, output: str | Path = OUTPUT) -> Command:
    return [prepare.python_with(*ENGINES[DUCKDB]), BENCH / "duckdb_tables.py", task, source, output]


def sales(setup: Setup, kind: str) -> Path:
    rows = str(setup.megabytes * ROWS_PER_MB)
    csv = cached(f"sales-{setup.megabytes}.csv", lambda path: run_step(duckdb("generate", rows, path)))
    if kind == "csv":
        return csv
    return cached(f"sales-{setup.megabytes}.parquet", lambda path: run_step(duckdb("convert", csv, path)))


def converting(setup: Setup, sources: list[Path], name: str = LOCAL) -> Contender:
    formats = ["--input-format", "csv", "--input-schema", TYPES, "--output-format", "parquet"]
    return setup.local([*formats, "-i", *sources, "-o", OUTPUT], name)


def summing(setup: Setup, sources: list[Path], name: str = EXAMPLE) -> Contender:
    flags: Command = ["--json", "--columns", "shop,cents", "-i", *sources, "-o", OUTPUT]
    return Contender(name, [setup.binaries / "examples/sales", *flags], {"mode": "local"})


def csv_to_parquet(setup: Setup) -> Workload:
    csv = sales(setup, "csv")
    ours = replace(converting(setup, [csv]), check=show(duckdb("check", csv, f"{OUTPUT}/*.parquet")))
    return Workload(
        f"CSV to Parquet, {setup.megabytes} MB",
        [Contender(DUCKDB, duckdb("convert", csv)), ours],
        [Target(LOCAL, 1, DUCKDB)],
        compares_outputs=False,
        note="DuckDB checks that the Parquet of mr has the rows of the CSV.",
    )


def parquet_sum(setup: Setup) -> Workload:
    parquet = sales(setup, "parquet")
    contenders = [Contender(DUCKDB, duckdb("sum", parquet)), summing(setup, [parquet])]
    return Workload("Sum by key over that Parquet", contenders, [Target(EXAMPLE, 1.5, DUCKDB)])


def tables_tenfold(setup: Setup) -> Workload:
    contenders = [
        make(setup, [sales(setup, kind)] * times, f"{title}, {times} x")
        for title, make, kind in [("CSV to Parquet", converting, "csv"), ("sum", summing, "parquet")]
        for times in (1, 10)
    ]
    pairs = zip(contenders[::2], contenders[1::2], strict=True)
    return Workload(
        "CSV and Parquet, ten times the input",
        contenders,
        [Target(large.name, 1.2, small.name, MEMORY) for small, large in pairs],
        compares_outputs=False,
        runs_once=True,
        note="Ten times the CSV or Parquet is the same file named ten times, in a single run.",
    )


WORKLOADS: dict[str, Callable[[Setup], Workload]] = {
    "csv-to-parquet": csv_to_parquet,
    "parquet-sum": parquet_sum,
    "tables-x10": tables_tenfold,
}
