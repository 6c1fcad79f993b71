"""Random keys and pipelines, beside plain Python."""

import math
from collections import Counter, defaultdict
from datetime import timezone
from decimal import Decimal
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

import mr
from mr._keys import encode, encode_all, invert_all

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")

NUMBERS = st.one_of(
    st.booleans(),
    st.integers(),
    st.integers(-2, 2).map(lambda near: 2**53 + near),
    st.integers(-2, 2).map(lambda near: 10**400 * near),
    st.floats(allow_nan=False),
    st.fractions(),
    st.decimals(allow_nan=False),
)
TEXTS = st.text("\0\x01\x02aé\ud800\U0001f600", max_size=4)
# The values of each of these compare with each other in Python.
KINDS = [
    NUMBERS,
    st.integers(0, 2**54),
    st.floats(0, allow_nan=False),
    TEXTS,
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(),
    st.datetimes(
        timezones=st.timedeltas(-timezone.max.utcoffset(None), timezone.max.utcoffset(None)).map(timezone)
    ),
    st.times(),
    st.timedeltas(),
    st.tuples(TEXTS, NUMBERS),
    st.lists(TEXTS, max_size=3).map(tuple),
]


@given(st.one_of(st.lists(kind, min_size=2) for kind in KINDS))
def test_keys_sort_and_meet_as_in_python(keys):
    encoded = encode_all(keys)
    assert encoded == list(map(encode, keys))
    for (one, bytes_of_one, inverted), (other, bytes_of_other, other_inverted) in pairwise(
        zip(keys, encoded, invert_all(encoded), strict=True)
    ):
        assert (bytes_of_one < bytes_of_other) == (one < other) == (inverted > other_inverted)
        assert (bytes_of_one == bytes_of_other) == (one == other) == bytes_of_one.startswith(bytes_of_other)


def test_unlike_keys_have_a_fixed_order():
    keys = [None, -math.inf, -1, 0, Decimal("0.1"), 0.1, True, math.inf, math.nan, "", b"", ()]
    assert repr(mr.from_items(keys[::-1]).sort().collect()) == repr(keys)
    assert encode_all([1.0, math.nan, 2.0]) == [encode(1), encode(Decimal("NaN")), encode(2)]


def grouped(records, key):
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups.items()


def small(n):
    return n % 7


# Each takes and gives whole numbers: on a Dataset, on a list, and whether their order is promised.
STEPS = {
    "map": (lambda data: data.map(lambda n: n * 3 - 50), lambda ns: [n * 3 - 50 for n in ns], True),
    "filter": (lambda data: data.filter(small), lambda ns: [n for n in ns if small(n)], True),
    "flat_map": (
        lambda data: data.flat_map(lambda n: [n] * (n % 3)),
        lambda ns: [n for n in ns for _ in range(n % 3)],
        True,
    ),
    "batches": (
        lambda data: data.map_batches(lambda ns: [-n for n in ns], batch_size=3),
        lambda ns: [-n for n in ns],
        True,
    ),
    "sort": (lambda data: data.sort(small), lambda ns: sorted(ns, key=small), True),
    "descending": (
        lambda data: data.sort(small, descending=True),
        lambda ns: sorted(ns, key=small, reverse=True),
        True,
    ),
    "union": (lambda data: data.union(data.map(abs)), lambda ns: ns + [abs(n) for n in ns], True),
    "shuffle": (lambda data: data.shuffle(seed=3), list, False),
    "distinct": (
        lambda data: data.distinct(small),
        lambda ns: [own[0] for _, own in grouped(ns, small)],
        False,
    ),
    "count": (
        lambda data: data.group_by().count().map(sum),
        lambda ns: list(map(sum, Counter(ns).items())),
        False,
    ),
    "group": (
        lambda data: data.group_by(small, order_by=abs).flat_map(
            lambda key, ns: [key * at + n for at, n in enumerate(ns)]
        ),
        lambda ns: [
            key * at + n for key, own in grouped(ns, small) for at, n in enumerate(sorted(own, key=abs))
        ],
        False,
    ),
    "fold": (
        lambda data: (
            data.group_by(small).fold([], lambda ns, n: [*ns, n], list.__add__).map(lambda pair: pair[1][-1])
        ),
        lambda ns: [own[-1] for _, own in grouped(ns, small)],
        False,
    ),
    "agg": (
        lambda data: (
            data.group_by(small)
            .agg(a=mr.sum(), b=mr.min(), c=mr.max(), d=mr.count())
            .map(lambda row: hash(tuple(row.values())) % 999)
        ),
        lambda ns: [
            hash((key, sum(own), min(own), max(own), len(own))) % 999 for key, own in grouped(ns, small)
        ],
        False,
    ),
    "top": (
        lambda data: data.group_by(small).top(2, by=abs),
        lambda ns: [n for _, own in grouped(ns, small) for n in sorted(own, key=abs, reverse=True)[:2]],
        False,
    ),
    "left": (
        lambda data: data.join(mr.from_items([1, 2, 9]), on=small, how="left").map(
            lambda pair: pair[0] + (pair[1] or 0)
        ),
        lambda ns: [n + other for n in ns for other in [m for m in (1, 2, 9) if small(m) == small(n)] or [0]],
        False,
    ),
    "anti": (
        lambda data: data.join(data.map(lambda n: n + 1), how="anti"),
        lambda ns: [n for n in ns if n - 1 not in ns],
        False,
    ),
}


@settings(max_examples=40)
@given(
    st.lists(st.integers(-60, 60), max_size=60),
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4),
    st.sampled_from([{}, {"mapreduce.job.reduces": 3}]),
    st.none() | st.integers(0, 9),
)
def test_a_pipeline_gives_what_plain_python_gives(numbers, names, properties, taken):
    data = mr.from_items(numbers)
    for name in names:
        ours, plain, has_order = STEPS[name]
        data, numbers = ours(data), plain(numbers)
        if not has_order:
            data, numbers = data.sort(), sorted(numbers)
    with mr.configure(properties=properties):
        assert (data.collect() if taken is None else data.take(taken)) == numbers[:taken]
