"""Passes files between mr and the programs that its users have, and compares the rows."""

import csv
import json
import lzma
import os
import subprocess
import sys
import tempfile
import uuid
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

# Each column with a value and its JSON form.
COLUMNS = {
    "bool": (pa.bool_(), True, True),
    "int8": (pa.int8(), -128, -128),
    "int64": (pa.int64(), 2**63 - 1, 2**63 - 1),
    "uint64": (pa.uint64(), 2**64 - 1, 2**64 - 1),
    "float": (pa.float32(), 0.5, Decimal("0.5")),
    "double": (pa.float64(), float("-inf"), "-Infinity"),
    "decimal": (pa.decimal128(38, 2), Decimal("9" * 36 + ".10"), Decimal("9" * 36 + ".10")),
    "odd, name": (pa.string(), 'é\n"', 'é\n"'),
    "binary": (pa.binary(), b"\0\xff", "AP8="),
    "date": (pa.date32(), date(1969, 12, 31), "1969-12-31"),
    "time": (pa.time64("us"), time(1, 2, 3, 4), "01:02:03.000004"),
    "timestamp": (pa.timestamp("us"), datetime(9999, 1, 2, 3, 4), "9999-01-02T03:04:00"),
    "instant": (pa.timestamp("ms", "UTC"), datetime(2026, 1, 5, tzinfo=UTC), "2026-01-05T00:00:00Z"),
    "list": (pa.list_(pa.list_(pa.int32())), [[1, None], [], None], [[1, None], [], None]),
    "map": (pa.map_(pa.int32(), pa.string()), [(1, "a"), (2, None)], {"1": "a", "2": None}),
    "struct": (
        pa.struct([("a", pa.bool_()), ("b", pa.string())]),
        {"a": None, "b": ""},
        {"a": None, "b": ""},
    ),
}
TABLE = pa.table({name: pa.array([value, None] * 50, kind) for name, (kind, value, _) in COLUMNS.items()})
ROWS = [{name: form for name, (_, _, form) in COLUMNS.items()}, dict.fromkeys(COLUMNS)] * 50
DAYS = ["2026-01-05", "a/b c:=%é", None]


def submit(*flags: str, output: str = "out") -> Path:
    subprocess.run(["mr-client", "submit", "-q", "--overwrite", "-o", output, *flags], check=True)
    return Path(output)


def rows(source: str, *flags: str) -> list[Any]:
    parts = sorted(submit("-i", source, "--mapper", "cat", "-r", "0", *flags, output="rows").glob("part-*"))
    return [
        json.loads(line, parse_float=Decimal) for part in parts for line in part.read_bytes().splitlines()
    ]


def unordered(some: list[Any]) -> list[Any]:
    return sorted(some, key=repr)


def every_type_and_codec_of_pyarrow_has_its_json_form() -> None:
    for number, codec in enumerate(["none", "snappy", "gzip", "brotli", "zstd", "lz4"]):
        pq.write_table(
            TABLE, "in", compression=codec, row_group_size=10, data_page_version=f"{number % 2 + 1}.0"
        )
        assert unordered(rows("in", "--split-size", "5000")) == unordered(ROWS), codec
        assert len(list(Path("rows").glob("part-*"))) > 2
    pq.write_table(TABLE.select(["timestamp"]), "in", use_deprecated_int96_timestamps=True)
    assert rows("in")[0] == {"timestamp": ROWS[0]["timestamp"]}
    duckdb.sql(f"COPY (SELECT '{uuid.UUID(int=7)}'::UUID AS id) TO 'in' (FORMAT parquet)")
    assert rows("in") == [{"id": str(uuid.UUID(int=7))}]


def every_type_survives_with_no_command_and_through_one() -> None:
    pq.write_table(TABLE, "in")
    for flags in [[], ["--compress", "zstd:9"], ["--mapper", "cat", "-r", "0", "--compress", "gzip"]]:
        part = submit("-i", "in", "--output-format", "parquet", *flags) / "part-00000.parquet"
        assert pq.read_table(part).equals(TABLE), flags
        assert duckdb.sql(
            f"SELECT count(*) FROM (FROM '{part}' EXCEPT ALL FROM read_parquet('in'))"
        ).fetchall() == [(0,)]


def files_whose_columns_have_changed_make_one_table() -> None:
    Path("years").mkdir()
    pq.write_table(pa.table({"n": pa.array([1], pa.int8())}), "years/a")
    pq.write_table(pa.table({"new": ["x"], "n": [0.5]}), "years/b")
    table = pq.read_table(submit("-i", "years", "--output-format", "parquet"))
    assert unordered(table.to_pylist()) == [{"n": 0.5, "new": "x"}, {"n": 1.0, "new": None}]


def partitions_pass_in_both_directions() -> None:
    table = pa.table({"n": [0, 1, 2], "day": DAYS})
    pq.write_to_dataset(table, "by-pyarrow", partition_cols=["day"])
    duckdb.from_arrow(table).write_parquet("by-duckdb", partition_by=["day"])
    for folder in ["by-pyarrow", "by-duckdb"]:
        assert unordered(rows(folder)) == table.to_pylist(), folder
    for kind in ["csv", "parquet"]:
        submit("-i", "by-pyarrow", "--output-format", kind, "--partition-by", "day", output="days")
        assert duckdb.sql(f"SELECT n, day FROM 'days/*/*.{kind}' ORDER BY n").fetchall() == list(
            enumerate(DAYS)
        )
    read = pq.read_table(
        "days", partitioning=pa.dataset.partitioning(pa.schema([("day", pa.string())]), flavor="hive")
    )
    assert unordered(read.to_pylist()) == table.to_pylist()


def csv_passes_in_both_directions() -> None:
    values = ["007", 'say "hi"', "a\r\nb", " c ", "=1+1", ";", "é", ""]
    table = [{"n": str(n), "text": text} for n, text in enumerate(values)]
    for dialect, quoting in [
        ("excel", csv.QUOTE_MINIMAL),
        ("excel-tab", csv.QUOTE_MINIMAL),
        ("unix", csv.QUOTE_ALL),
    ]:
        with open("in.csv", "w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, ["n", "text"], dialect=dialect, quoting=quoting)
            writer.writeheader()
            writer.writerows(table)
        assert unordered(rows("in.csv", "--input-format", "csv", "--split-size", "7")) == table
    part = submit("-i", "in.csv", "--input-format", "csv", "--output-format", "csv") / "part-00000.csv"
    with part.open(newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == table
    assert duckdb.sql(f"SELECT text FROM read_csv('{part}', allow_quoted_nulls = false)").fetchall() == [
        (text,) for text in values
    ]


def archives_and_codecs_of_other_programs_are_read() -> None:
    pq.write_table(TABLE, "in")
    with zipfile.ZipFile("in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("in", "data/a.parquet")
    assert rows("in.zip") == ROWS
    Path("in.xz").write_bytes(lzma.compress(b"1\n") + lzma.compress(b"2\n", preset=9))
    with pa.CompressedOutputStream("in.lz4", "lz4") as stream:
        stream.write(b"1\n2\n")
    assert rows("in.xz") == rows("in.lz4") == [1, 2]
    assert (
        lzma.decompress((submit("-i", "in.lz4", "--compress", "xz:1") / "part-00000.xz").read_bytes())
        == b"1\n2\n"
    )


def spark_reads_what_mr_writes_and_the_reverse() -> None:
    from pyspark.sql import SparkSession

    local = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    spark = (
        local.config("spark.driver.host", "127.0.0.1")
        .config("spark.sql.session.timeZone", "UTC")
        .getOrCreate()
    )
    # Spark has no times of day, and no unsigned numbers.
    pq.write_table(TABLE.drop_columns(["time", "uint64"]), "in")
    submit("-i", "in", "--output-format", "parquet")
    assert spark.read.parquet("out").collect() == spark.read.parquet("in").collect()
    spark.read.parquet("out").write.parquet("by-spark")
    assert [row["map"] for row in rows("by-spark")] == [row["map"] for row in ROWS]
    for kind in ["parquet", "csv"]:
        submit("-i", "by-pyarrow", "--output-format", kind, "--partition-by", "day", output="days")
        assert sorted(
            (int(n), day) for n, day in spark.read.load("days", format=kind, header=True).collect()
        ) == list(enumerate(DAYS))
    pairs = [(f"k{n}", "v" * (n % 300)) for n in range(5000)]
    Path("pairs").write_text("".join(f"{key}\t{value}\n" for key, value in pairs))
    for codec in ["none", "gzip", "bzip2", "snappy", "lz4"]:
        submit("-i", "pairs", "--output-format", "sequence", "--compress", codec, output=f"seq-{codec}")
        assert spark.sparkContext.sequenceFile(f"seq-{codec}").collect() == pairs, codec
    for codec in ["SnappyCodec", "Lz4Codec"]:
        name, rdd = f"org.apache.hadoop.io.compress.{codec}", spark.sparkContext.parallelize(pairs, 1)
        rdd.saveAsSequenceFile(f"{codec}-seq", name)
        rdd.map("\t".join).saveAsTextFile(f"{codec}-text", name)
        for folder in [f"{codec}-seq", f"{codec}-text"]:
            assert (submit("-i", folder, "--compress", "none") / "part-00000").read_text() == Path(
                "pairs"
            ).read_text()


def main() -> None:
    checks = [
        every_type_and_codec_of_pyarrow_has_its_json_form,
        every_type_survives_with_no_command_and_through_one,
        files_whose_columns_have_changed_make_one_table,
        partitions_pass_in_both_directions,
        csv_passes_in_both_directions,
        archives_and_codecs_of_other_programs_are_read,
    ]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(XDG_STATE_HOME=folder, SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        # In the C locale, Spark's JVM cannot spell a name outside ASCII.
        os.environ["LC_ALL"] = "C.UTF-8"
        os.environ.pop("MR_RM", None)
        for check in checks + [spark_reads_what_mr_writes_and_the_reverse] * ("--spark" in sys.argv):
            check()
            print("ok", check.__name__.replace("_", " "))


if __name__ == "__main__":
    main()
