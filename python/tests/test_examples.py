"""Each example gives what plain Python gives, and the same bytes on a cluster as here."""

import csv
import json
import os
import random
from collections import Counter, defaultdict
from datetime import date, datetime, timezone
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import PROJECT, lines, parts, python

EXAMPLES = PROJECT / "python/examples"


@pytest.fixture
def example(rm, monkeypatch):
    """Runs one into `out`, and gives what it printed."""

    def run(name, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("MR_RM", rm)
            python(EXAMPLES / name, *(word.replace("WORK", "remote-work") for word in arguments), "remote")
        done = python(EXAMPLES / name, *arguments, "out")
        assert parts("remote") == parts("out")
        return done.stdout

    return run


def write_json(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_csv(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def read_csv(folder):
    return [row for part in parts(folder).values() for row in csv.DictReader(part.decode().splitlines())]


def test_sessions(example):
    dice = random.Random(1)
    clicks = [{"user": f"u{dice.randrange(300)}", "time": dice.randrange(3 * 86_400)} for _ in range(60_000)]
    write_json("clicks", clicks)
    example("sessions.py", "clicks")
    times, expected = defaultdict(list), Counter()
    for click in clicks:
        times[click["user"]].append(click["time"])
    for user, own in times.items():
        own.sort()
        starts = [0, *(at + 1 for at, (one, then) in enumerate(pairwise(own)) if then - one > 1800), len(own)]
        expected.update(
            (user, f"1970-01-0{own[start] // 86_400 + 1}", end - start) for start, end in pairwise(starts)
        )
    assert (
        Counter((row["user"], str(row["day"]), row["clicks"]) for row in pq.read_table("out").to_pylist())
        == expected
    )
    assert sorted(path.name for path in Path("out").glob("day=*")) == [
        f"day=1970-01-0{day}" for day in (1, 2, 3)
    ]


def test_top_customers(example):
    dice = random.Random(2)
    orders = [(f"c{dice.randrange(200)}", dice.randrange(10**6)) for _ in range(5000)]
    countries = {
        f"c{number}": dice.choice(["Côte d'Ivoire", "Korea, South", "Peru"]) for number in range(190)
    }
    write_csv("orders.csv", ["customer", "amount"], orders)
    write_csv("customers.csv", ["customer", "country"], countries.items())
    example("top_customers.py", "orders.csv", "customers.csv")
    totals = Counter()
    for customer, amount in orders:
        totals[customer] += amount
    ranked = [
        {"customer": name, "total": str(total), "country": countries.get(name)}
        for name, total in totals.most_common()
    ]
    best = [
        [row for row in ranked if row["country"] == country][:3]
        for country in sorted(set(countries.values()))
    ]
    assert read_csv("out") == sum(best, [])


def write_documents():
    dice = random.Random(3)
    texts = [" ".join(f"w{dice.randrange(5000)}" for _ in range(200)) for _ in range(300)]
    documents = [
        {"id": id, "text": text} for id, text in enumerate(texts + [text + " more" for text in texts[:50]])
    ]
    write_json("documents", documents)
    return documents[:300]


def test_minhash(example):
    originals = write_documents()
    example("minhash.py", "documents", "WORK")
    assert list(map(json.loads, lines("out"))) == originals


def test_minhash_goes_on_after_a_failure(mode):
    originals, script = write_documents(), (EXAMPLES / "minhash.py").read_text()
    Path("minhash.py").write_text(script.replace("list(alike)[1:]", "alike[1:]"))
    assert "is not subscriptable" in python("minhash.py", "documents", "work", "out", status=1).stderr
    Path("minhash.py").write_text(script)
    said = python("minhash.py", "documents", "work", "out").stderr
    assert f"reusing the checkpoint {os.getcwd()}/work/bands" in said
    assert f"making the checkpoint {os.getcwd()}/work/copies" in said
    assert list(map(json.loads, lines("out"))) == originals


def test_parquet(example):
    columns = {
        "id": pa.array([1, 2, 3], pa.int32()),
        "km": pa.array([0.5, 0, 4], pa.float32()),
        "fare": pa.array([Decimal("3.50"), Decimal(1), Decimal("10.00")], pa.decimal128(9, 2)),
        "day": [date(2026, 1, 5), None, None],
        "paid": pa.array([datetime(2026, 1, 5, 1, 2, 3, tzinfo=timezone.utc)] * 3, pa.timestamp("ms", "UTC")),
        "stops": [["a", "b"], [], None],
    }
    pq.write_table(table := pa.table(columns), "trips.parquet")
    example("parquet.py", "trips.parquet")
    assert pq.read_table("out").equals(table.take([0, 2]).append_column("fare_per_km", pa.array([7.0, 2.5])))


def test_three_bad_records_in_a_million(example):
    events = [f'{{"shop":"s{number % 2}","cents":1}}\n' for number in range(1_000_000)]
    events[6], events[500_000], events[-2] = '{"shop":\n', '{"shop":"s0","cents":"n/a"}\n', '{"cents":1}\n'
    Path("events").write_text("".join(events))
    assert example("bad_records.py", "events").splitlines() == [
        "line 7: ValueError: it is no JSON: Expecting value at column 9",
        "line 500001: ValueError: invalid literal for int() with base 10: 'n/a'",
        "line 999999: KeyError: 'shop'",
    ]
    assert lines("out") == ['{"shop":"s0","cents":499997}', '{"shop":"s1","cents":500000}']


def test_sort_by_price(example):
    dice = random.Random(4)
    rows = [(str(id), str(dice.choice([dice.uniform(-5, 1e6), 9.0, 10.0]))) for id in range(100_000)]
    write_csv("products.csv", ["id", "price"], rows)
    example("sort_by_price.py", "products.csv")
    assert [(row["id"], row["price"]) for row in read_csv("out")] == sorted(
        rows, key=lambda row: -float(row[1])
    )


def test_inference(example):
    dice = np.random.default_rng(5)
    images, weights = dice.integers(0, 256, (600, 4096), np.uint8), dice.normal(size=(4096, 10))
    np.save("weights.npy", weights)
    os.mkdir("images")
    for number, image in enumerate(images):
        image.tofile(f"images/{number:03}.raw")
    loads = json.loads(example("inference.py", "images", "weights.npy").replace("'", '"'))["models loaded"]
    assert 1 <= loads <= min(len(os.sched_getaffinity(0)), len(parts("out")))
    labels = (images @ weights).argmax(axis=1)
    assert read_csv("out") == [
        {"file": f"{number:03}.raw", "label": str(label)} for number, label in enumerate(labels)
    ]


def test_pagerank(example):
    dice = random.Random(6)
    links = {f"p{page}": [f"p{target}" for target in dice.sample(range(30), 8)] for page in range(40)}
    write_csv("links.csv", ["page", "target"], [(page, target) for page in links for target in links[page]])
    example("pagerank.py", "links.csv", "WORK")
    ranks = dict.fromkeys(links, 1.0)
    for _ in range(100):
        ranks = {
            page: 0.15 + 0.85 * sum(ranks[one] / 8 for one in links if page in links[one]) for page in links
        }
    assert {page: float(rank) for page, rank in map(str.split, lines("out"))} == pytest.approx(
        ranks, abs=0.02
    )
