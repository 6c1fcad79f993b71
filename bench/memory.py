"""Resident memory of processes, from /proc."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def with_descendants(roots: Iterable[int]) -> Iterator[int]:
    for pid in roots:
        yield pid
        children: list[int] = []
        # A process may end at any moment.
        with suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                children += map(int, (thread / "children").read_text().split())
        yield from with_descendants(children)


def status_bytes(pid: int, field: str) -> int:
    """A size from /proc/PID/status, or 0 if the process has ended."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_bytes().splitlines():
            if line.startswith(f"{field}:".encode()):
                return int(line.split()[1]) * 1024
    return 0


def of_trees(roots: list[int]) -> int:
    """What the trees hold now, or the peak of the first root alone if that was higher."""
    now = sum(status_bytes(pid, "VmRSS") for pid in with_descendants(roots))
    return max(now, status_bytes(roots[0], "VmHWM"))


def find_master(nodes: list[int]) -> int | None:
    """An AM below these NMs. An AM is its job's first container."""

    def is_master(pid: int) -> bool:
        with suppress(OSError):
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            return any(one.startswith(b"MR_CONTAINER=") and one.endswith(b"_000001") for one in variables)
        return False

    return next(filter(is_master, with_descendants(nodes)), None)
