"""What each way to read, join and write promises."""

import dataclasses
import functools
import gzip
import json
import math
import os
import re
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import PROJECT, client, lines, parts

import mr


def test_the_version_is_that_of_the_binaries():
    assert client("--version").stdout.split()[1] == mr.__version__


def test_every_public_name_has_a_docstring_with_an_example():
    members = [
        getattr(kind, name) for kind in (mr.Dataset, mr.Grouped) for name in dir(kind) if name[0] != "_"
    ]
    functions = [getattr(mr, name) for name in mr.__all__ if name.islower() and name[0] != "_"]
    assert [one for one in members + functions if ">>>" not in (one.__doc__ or "")] == []
    assert (PROJECT / "python/mr/py.typed").exists()


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbf{0}\r\n{1}\r\n", b"{0}\n{1}", b"\n{0}\n \n{1}\n\n"])
def test_json_as_people_save_it(saved):
    Path("we ird'é.json").write_bytes(saved.replace(b"{0}", b'{"a": 1}').replace(b"{1}", b'{"a": Infinity}'))
    data = mr.read_json(Path("we ird'é.json"))
    assert data.collect() == data.sort("a").collect() == [{"a": 1}, {"a": math.inf}]


def test_paths_are_lists_globs_and_folders_with_compressed_files(mode):
    Path("in/below").mkdir(parents=True)
    Path("in/a.txt").write_text("a\n")
    Path("in/below/b.gz").write_bytes(gzip.compress(b"b\n"))
    found = mr.read_text(["in/*.txt", Path("in/below")], include_path=True).collect()
    assert [(line, Path(path).name) for line, path in found] == [("a", "a.txt"), ("b", "b.gz")]


def test_csv_types():
    Path("a.csv").write_bytes(
        b'\xef\xbb\xbfn;when;price;ok;text\r\n1;2026-01-05;1.10;True;"x\r\ny"\r\n;;;;z\r\n'
    )
    rows = mr.read_csv("a.csv", types={"n": int, "when": date, "price": Decimal, "ok": bool}).collect()
    assert rows[0] == {
        "n": 1,
        "when": date(2026, 1, 5),
        "price": Decimal("1.10"),
        "ok": True,
        "text": "x\r\ny",
    }
    assert [rows[1][name] for name in ("n", "when", "price", "ok")] == [None] * 4


def test_parquets_types_survive_a_shuffle(mode):
    columns = {
        "id": pa.array([1, 2], pa.int8()),
        "big": pa.array([2**64 - 1, None], pa.uint64()),
        "single": pa.array([0.1, math.inf], pa.float32()),
        "money": pa.array([Decimal("-1.500"), None], pa.decimal128(20, 3)),
        "nanos": pa.array([1_700_000_000_123_456_789, -1], pa.timestamp("ns")),
        "zoned": pa.array([0, 5], pa.timestamp("us", "UTC")),
        "clock": pa.array([time(1, 2, 3, 4), None], pa.time64("us")),
        "data": [b"\xff\n", b""],
        "none": pa.array([None, None], pa.int16()),
        "nested": pa.array([[{"at": date(2026, 1, 5)}], []]),
        "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int32())),
    }
    pq.write_table(table := pa.table(columns), "in.parquet")
    mr.read_parquet("in.parquet").sort("id").sort("id").write_parquet("out")
    assert pq.read_table("out").schema.types == pq.read_table("in.parquet").schema.types
    assert pq.read_table("out").equals(table)


def test_parts_agree_on_columns_that_only_some_records_have():
    records = [{"a": 1}] * 40 + [{"a": 1.5, "b": datetime(2026, 1, 5)}]
    mr.from_items(records).write_parquet("out")
    assert len({str(pq.read_schema(f"out/{name}")) for name in parts("out")}) == 1
    assert pq.read_table("out").to_pylist() == [{"b": None} | record for record in records]


def test_joins(mode):
    left = mr.from_items([{"k": 1, "v": "a"}, {"k": None, "v": "b"}, {"k": 3, "v": "c"}])
    right = mr.from_items([{"k": 1.0, "v": "x", "w": 0}, {"k": None, "v": "y", "w": 0}])
    match, misses = {"k": 1, "v": "a", "v_right": "x", "w": 0}, [{"k": None, "v": "b"}, {"k": 3, "v": "c"}]
    with mr.configure(properties={"mapreduce.job.reduces": 4}):
        assert left.join(right, on="k").collect() == [match]
        assert left.join(right, on=["k"], how="anti").sort("v").collect() == misses
        filled = [miss | {"v_right": None, "w": None} for miss in misses]
        assert left.join(right, on="k", how="left").sort("v").collect() == [match, *filled]


def test_a_key_with_more_records_than_fit_in_memory_is_streamed(rm):
    many = mr.from_items(range(300)).flat_map(
        lambda n: ({"k": 0, "n": n, "text": "x" * 100_000} for _ in range(10))
    )
    with mr.configure(rm=rm, memory_mb=200):
        assert many.group_by("k").map(lambda _, rows: sum(row["n"] for row in rows)).collect() == [448_500]
        assert mr.from_items([{"k": 0}] * 2).join(many, on="k").count() == 6000


def test_a_hot_key_is_combined_in_the_map(rm):
    with mr.configure(rm=rm):
        (job,) = (
            mr.from_items([0]).flat_map(lambda _: [7] * 100_000).group_by().count().write_text("out").jobs
        )
    counters = json.loads(client("status", "--rm", rm, "--json", job).stdout)["counters"]
    assert (lines("out"), counters["Map-Reduce Framework"]["Reduce input records"]) == (["7\t100000"], 1)


@pytest.mark.parametrize("files", [1, 3])
def test_files_keep_the_order(files):
    mr.from_items(range(1000)).write_text("out", files=files, compress="gzip")
    assert len(parts("out")) == files
    assert mr.read_text("out").map(int).collect() == list(range(1000))


def test_an_output_is_replaced_only_on_request_and_by_a_whole_one(mode):
    mr.from_items("a").write_text("out")
    with pytest.raises(mr.JobError, match="already exists\nhint: .*overwrite=True"):
        mr.from_items("b").write_text("out")
    with pytest.raises(mr.JobError, match="ValueError"):
        mr.from_items("b").map(int).write_text("out", overwrite=True)
    assert lines("out") == ["a"]
    mr.from_items("c").write_text("out", overwrite=True)
    assert lines("out") == ["c"]


def test_no_records():
    nothing = mr.from_items([])
    assert (nothing.sort().collect(), nothing.group_by().count().count(), nothing.take(3)) == ([], 0, [])
    for name in ("text", "json", "csv", "parquet"):
        getattr(nothing, f"write_{name}")(name)
        assert getattr(mr, f"read_{name}")(name).collect() == []


def test_counters_of_all_jobs_are_summed(mode):
    def seen(record):
        mr.counter("seen").add(2)
        return record

    assert mr.from_items(range(10)).map(seen).sort().map(seen).sort().write_text("out").counters == {
        "seen": 40
    }


def test_records_are_any_picklable_values(mode):
    @dataclasses.dataclass(frozen=True)
    class Point:
        x: int
        tags: frozenset

    points = [Point(x, frozenset("ab")) for x in range(3)]
    assert mr.from_items(points).sort(lambda point: -point.x).collect() == points[::-1]


def test_batches_of_arrow(mode):
    def doubled(table):
        return table.append_column("twice", pa.compute.multiply(table["n"], 2))

    import pyarrow.compute  # noqa: F401

    assert mr.from_items([{"n": 1}]).map_batches(doubled, format="arrow").collect() == [{"n": 1, "twice": 2}]


def test_sets_of_text_have_one_order_everywhere(rm):
    data = mr.from_items(["the hash of a str decides this order"]).map(lambda text: list(set(text.split())))
    with mr.configure(rm=rm):
        remote = data.collect()
    assert remote == data.collect()


def test_take_reads_no_further_than_it_needs():
    Path("numbers").write_text("1\n2\nx\n")
    assert mr.read_text("numbers").map(int).take(2) == [1, 2]


@pytest.mark.parametrize(
    "slip, message",
    [
        (lambda data: data.map("x"), "map takes a function"),
        (lambda data: data.join([1]), "a Dataset is needed"),
        (lambda data: data.join(data, how="outer"), "how must be"),
        (lambda data: data.map(lambda n: data.count()), "cannot be used within a task"),
        (lambda data: data.group_by().agg(total=sum), "agg takes mr.sum"),
        (lambda data: data.write_text("out", files=0), "files must be 1 or more"),
        (lambda data: data.write_text("out", compress="rar"), "rar"),
        (lambda data: data.map(lambda n: [n]).sort().collect(), "a key cannot be of type list"),
        (lambda data: data.map(lambda n: {}).group_by().count().collect(), "a key cannot be of type dict"),
        (lambda data: data.map(lambda n: (1, {n})).distinct().collect(), "a key cannot be of type set"),
        (
            lambda data: data.map(lambda n: object()).group_by().count().collect(),
            "a key cannot be of type object",
        ),
        (
            lambda data: data.map(lambda n: {"a": object()}).write_parquet("out"),
            "column 'a', a file cannot hold",
        ),
        (lambda data: mr.read_text("a/**/b"), "a glob cannot have **"),
        (lambda data: data.map(lambda n: iter([n])).write_text("out"), "use flat_map"),
        (lambda data: data.map_batches(lambda ns: {"a": "x"}).count(), "not one text"),
        (lambda data: data.map(msgspec.defstruct("Row", ["a"], module="__main__")), "define it in a module"),
        (lambda data: mr.read_text("absent").count(), "absent"),
    ],
)
def test_a_slip_is_named(slip, message):
    with pytest.raises((TypeError, ValueError, mr.JobError), match=re.escape(message)):
        slip(mr.from_items([1]))
    assert not Path("out").exists()


def test_a_generator_may_yield_one_dict_again_and_again():
    def spread(_, __=None):
        row = {}
        for row["n"] in range(9):
            yield row

    one, expected = mr.from_items([0]), [{"n": n} for n in range(9)]
    assert one.flat_map(spread).collect() == one.group_by().flat_map(spread).collect() == expected


def test_a_group_that_is_read_too_late_says_so():
    late = mr.from_items([0, 1]).group_by().map(lambda _, records: records)
    with (
        mr.configure(properties={"mapreduce.job.reduces": 1}),
        pytest.raises(mr.JobError, match="only during the call"),
    ):
        late.map_batches(lambda groups: [list(group) for group in groups]).collect()


def test_each_step_has_an_instance_of_its_own():
    class IsNew:
        def __init__(self):
            self.seen = set()

        def __call__(self, n):
            return n not in self.seen and not self.seen.add(n)

    assert mr.from_items([1]).filter(IsNew).filter(IsNew).collect() == [1]


def test_a_cached_function_and_variables_travel(mode):
    @functools.cache
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    with mr.configure(env={"UNIT": "kg"}):
        assert mr.from_items([80]).map(lambda n: f"{fib(n)} {os.environ['UNIT']}").collect() == [
            f"{fib(80)} kg"
        ]


def test_pandas():
    frame = pd.DataFrame({"at": [pd.Timestamp(0), pd.NaT]}, index=pd.Index([1, 2], name="id"))
    rows = mr.from_items(frame).sort("at")
    rows.write_json("json"), rows.write_parquet("parquet")
    assert lines("json")[0] == '{"id":2,"at":null}'
    assert mr.read_parquet("parquet").collect() == [
        {"id": 2, "at": None},
        {"id": 1, "at": datetime(1970, 1, 1)},
    ]


def test_max_errors_covers_what_combines_in_the_map():
    groups = mr.from_items([{"k": 1, "v": 2}, {"k": 1}]).group_by("k")
    assert len(groups.agg(rows=mr.count(), total=mr.sum("v")).write_json("agg", max_errors=1).errors) == 1
    groups.fold(0, lambda total, row: total + row["v"], int.__add__).write_text("fold", max_errors=1)
    assert (lines("agg"), lines("fold")) == (['{"k":1,"rows":1,"total":2}'], ["1\t2"])
