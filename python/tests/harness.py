"""What the tests share: a cluster, scripts as a user runs them, and the files of an output."""

import os
import re
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from mr._client import find_client

PROJECT = Path(__file__).parents[2]
TOKEN = "the token of Python's tests"
PATIENCE_SECONDS = 120


@contextmanager
def cluster(root, path):
    variables = {"PATH": path, "MR_TOKEN": TOKEN, "HOME": str(root), "TMPDIR": str(root)}
    command = [find_client(), "cluster", "--nodes", "2", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with (
        open(root / "log", "w") as log,
        subprocess.Popen(
            command, env=variables, cwd=root, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            yield next(found[1] for line in process.stdout if (found := re.search(r"--rm (\S+)", line)))
        finally:
            process.terminate()
            process.communicate()


def client(*arguments, status=0):
    return _run([find_client(), *arguments], status)


def python(*arguments, status=0):
    return _run([sys.executable, *arguments], status)


def _run(command, status):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == status, done.stderr
    return done


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
    return name


def parts(folder):
    """Each part's bytes, by its path in the output."""
    assert Path(folder, "_SUCCESS").exists()
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(Path(folder).rglob("part-*"))
        if path.parent.name != "_errors"
    }


def lines(folder):
    return b"".join(parts(folder).values()).decode().splitlines()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def is_first(mark):
    """True for one caller among all processes."""
    try:
        os.mkdir(mark)
    except FileExistsError:
        return False
    return True
