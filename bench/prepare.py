"""Builds and installs the programs, keeping them under target/bench for the next run."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CACHE = TARGET / "bench"
SPARK_VERSION = "4.0.1"
MB = 1_000_000

Command = list[str | Path]


class BenchError(Exception):
    """Ends the run with a message and no table."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show(command: Command) -> str:
    return shlex.join(map(str, command))


def run_step(command: Command) -> None:
    say(f"$ {show(command)}")
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode != 0:
        raise BenchError(f"this step failed: {show(command)}")


def release_binaries() -> Path:
    run_step(["cargo", "build", "--release", "--bins", "--example", "wordcount", "--example", "sales"])
    return TARGET / "release"


def floor() -> Path:
    source, program = BENCH / "floor.rs", CACHE / "floor"
    if platform.machine() != "x86_64":
        raise BenchError(f"floor.rs, which makes the inputs, needs x86-64, not {platform.machine()}")
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        run_step(["rustc", "--edition", "2021", "-O", source, "-o", program])
    return program


def python_with(package: str, version: str, *more: str) -> Path:
    """An interpreter that can import this package of PyPI."""
    venv = CACHE / f"{package}-{version}"
    python, installed = venv / "bin/python", venv / "installed"
    if not (installed.exists() and python.exists()):
        run_step([sys.executable, "-m", "venv", "--clear", venv])
        run_step([python, "-m", "pip", "install", "--quiet", f"{package}=={version}", *more])
        installed.touch()
    return python
