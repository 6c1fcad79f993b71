"""The Python workloads and their peers: `python_programs.py PROGRAM INPUT OUTPUT`.

Those that count sessions write lines of `user TAB events TAB sessions`. Half an idle hour ends a session.
Each imports only what it uses, since the time includes that.
"""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

GAP_SECONDS = 1800


def generate_events(count: str, output: str) -> None:
    import random

    dice = random.Random(1)
    with open(output, "w") as file:
        for _ in range(int(count)):
            event = {
                "user": f"u{int(200_000 * dice.random() ** 2)}",
                "time": 1_700_000_000 + dice.randrange(7 * 86_400),
                "url": f"/items/{dice.randrange(10**6)}",
                "agent": dice.choice(["firefox", "chrome", "safari"]),
                "ms": dice.randrange(2000),
            }
            print(json.dumps(event), file=file)


def parse(line: str) -> tuple[str, int]:
    event = json.loads(line)
    return event["user"], event["time"]


def summary(user: str, unsorted: Iterable[int]) -> str:
    times = sorted(unsorted)
    return f"{user}\t{len(times)}\t{1 + sum(then - one > GAP_SECONDS for one, then in pairwise(times))}"


def gather_half(source: str, is_second: bool) -> dict[str, list[int]]:
    users = defaultdict(list)
    with open(source, "rb") as file:
        file.seek(os.path.getsize(source) // 2)
        middle = file.tell() + len(file.readline())
        file.seek(middle if is_second else 0)
        for user, time in map(parse, file.read(-1 if is_second else middle).decode().splitlines()):
            users[user].append(time)
    return users


def sessions_in_pool(source: str, output: str) -> None:
    """Two processes, all in memory, with no recovery."""
    from multiprocessing import Pool

    with Pool(1) as other:
        second = other.apply_async(gather_half, (source, True))
        users = gather_half(source, False)
        for user, times in second.get().items():
            users[user] += times
    with open(output, "w") as file:
        file.writelines(summary(user, times) + "\n" for user, times in users.items())


def sessions_in_spark(source: str, output: str) -> None:
    from pyspark import SparkConf, SparkContext

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = [("spark.ui.enabled", "false"), ("spark.local.dir", os.environ["TMPDIR"])]
    lines = SparkContext("local[2]", conf=SparkConf().setAll(settings)).textFile(source)
    lines.map(parse).groupByKey(2).map(lambda pair: summary(*pair)).saveAsTextFile(output)


def sessions_in_mr(source: str, output: str) -> None:
    import mr

    users = mr.read_json(source.split(os.pathsep)).group_by("user")
    users.map(lambda user, events: summary(user, [event["time"] for event in events])).write_text(output)


def write_top(pairs: Iterable[tuple[str, int]], output: str) -> None:
    with open(output, "w") as file:
        file.writelines(f"{word}\t{count}\n" for word, count in sorted(pairs))


def words_in_loop(source: str, output: str) -> None:
    counts: Counter[str] = Counter()
    with open(source) as file:
        for line in file:
            counts.update(line.split())
    write_top(counts.most_common(10), output)


def words_in_mr(source: str, output: str) -> None:
    import mr

    counts = mr.read_text(source).flat_map(str.split).group_by().count()
    write_top(counts.sort(lambda pair: -pair[1]).take(10), output)


def all_words_in_mr(source: str, output: str) -> None:
    import mr

    mr.read_text(source).flat_map(str.split).group_by().count().write_text(output)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
