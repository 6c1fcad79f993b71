"""Makes the inputs, the same on every machine, and keeps them under target/bench."""

import gzip
import io
import itertools
import random
import shutil
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from prepare import CACHE, MB, floor, python_with, run_step, say

# Its translations are real text in about a hundred languages.
DJANGO_VERSION = "4.2.16"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """An interrupted run leaves nothing under the final name."""
    path, partial = CACHE / name, CACHE / f"partial-{name}"
    if not path.exists():
        say(f"making {path}")
        make(partial)
        partial.rename(path)
    return path


def from_lines(name: str, megabytes: int, lines: Callable[[], Iterator[bytes]]) -> Path:
    def make(path: Path) -> None:
        source = lines()
        with path.open("wb") as file:
            while file.tell() < megabytes * MB:
                file.writelines(itertools.islice(source, 1000))

    return cached(f"{name}-{megabytes}.txt", make)


def generated(kind: str, megabytes: int) -> Path:
    """`kind` is `text` or `records`."""
    return cached(
        f"{kind}-{megabytes}.txt", lambda path: run_step([floor(), f"gen-{kind}", str(megabytes), path])
    )


def first_lines_of_text(count: int) -> Path:
    lines = generated("text", 1).read_bytes().splitlines(keepends=True)
    return cached(f"text-{count}-lines.txt", lambda path: path.write_bytes(b"".join(lines[:count])))


def real_text(megabytes: int) -> Path:
    """Repeated up to the size. Words are parted by one space, which is all that the peers split at."""

    def lines() -> Iterator[bytes]:
        files = sorted(python_with("django", DJANGO_VERSION).parents[1].rglob("django/**/*.po"))
        words = (line.split() for file in files for line in file.read_bytes().splitlines())
        return itertools.cycle(b" ".join(line) + b"\n" for line in words if line)

    return from_lines("real-text", megabytes, lines)


def log_lines(megabytes: int) -> Path:
    """All share their first 70 bytes, and most their first 100."""

    def lines() -> Iterator[bytes]:
        dice = random.Random(1)
        start = b"production.eu-west-1.storefront.example.com nginx/access 2026-01-15 GET /api/v2/"
        paths = [b"catalogue/products/by-category", b"catalogue/products/by-id", b"customers/orders"]
        while True:
            ids = dice.getrandbits(14), dice.getrandbits(32)
            yield b"%s%s/%d?session=%08x 200\n" % (start, dice.choice(paths), *ids)

    return from_lines("logs", megabytes, lines)


def sorted_records(megabytes: int) -> Path:
    def make(path: Path) -> None:
        run_step(["env", "LC_ALL=C", "sort", "-o", path, generated("records", megabytes)])

    return cached(f"sorted-{megabytes}.txt", make)


def few_keys(megabytes: int) -> Path:
    def lines() -> Iterator[bytes]:
        dice, keys = random.Random(2), [b"status/%d/of-the-request\n" % code for code in range(200, 520, 20)]
        while True:
            yield from dice.choices(keys, k=1000)

    return from_lines("few-keys", megabytes, lines)


def one_heavy_key(megabytes: int) -> Path:
    """Nine lines in ten are the same."""

    def lines() -> Iterator[bytes]:
        dice = random.Random(3)
        while True:
            yield (
                b"customer/%016x\n" % dice.getrandbits(64)
                if dice.random() < 0.1
                else b"customer/anonymous-visitor\n"
            )

    return from_lines("heavy-key", megabytes, lines)


def small_files(megabytes: int, count: int) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        lines = generated("text", megabytes).read_bytes().splitlines(keepends=True)
        for number in range(count):
            share = lines[len(lines) * number // count : len(lines) * (number + 1) // count]
            (folder / f"{number:05}.txt").write_bytes(b"".join(share))

    return cached(f"files-{count}-{megabytes}", make)


def gzipped_text(megabytes: int) -> Path:
    def make(path: Path) -> None:
        with (
            generated("text", megabytes).open("rb") as text,
            gzip.open(path, "wb", compresslevel=6) as packed,
        ):
            shutil.copyfileobj(text, packed)

    return cached(f"text-{megabytes}.txt.gz", make)


def archive(megabytes: int) -> Path:
    """That size once packed, with about 30 files for each MB: `0/0`, `0/1` and so on."""

    def make(path: Path) -> None:
        dice, numbers = random.Random(4), itertools.count()
        with path.open("wb") as file, tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
            while file.tell() < megabytes * MB:
                # In hexadecimal it packs to over half, and so takes real work to unpack.
                content, number = dice.randbytes(30_000).hex().encode(), next(numbers)
                member = tarfile.TarInfo(f"{number // 100}/{number % 100}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))

    return cached(f"archive-{megabytes}.tar.gz", make)
