"""A home, a folder of fixtures and a cluster, which stand for the names that examples use."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

PRELUDE = Path(__file__).with_name("prelude.sh").read_text()
TOKEN = "the token of the docs' test\n"
MAPPER = """#!/usr/bin/env python3
import sys
print("mapping", file=sys.stderr)
for word in sys.stdin.read().split():
    print(f"LongValueSum:{word}", 1, sep="\\t")
"""
ADDRESS = re.compile(r"(?<=--rm )[^\s)]+|(?<=://)[^\s/'\"]+|[\w.-]+:\d+(?![\w.])")
EXAMPLE_JOB = "job_1766678400000_0001"
HANG_SECONDS = 120


class Failure(Exception):
    pass


class Sandbox:
    def __init__(self, folder: Path, environment: dict[str, str], rm: str, web: str) -> None:
        self.folder, self.rm, self.web = folder, rm, web
        self.environment = environment | {"SANDBOX_RM": rm}

    def run(self, script: str) -> None:
        if outside := re.search(r"(?<![\w~/.}])/(etc|opt|srv|usr|var)/\S*", script):
            raise Failure(f"{outside[0]} is outside the sandbox\nhint: mark the block as not run")
        script = ADDRESS.sub(lambda found: self.own_address(found[0]), script)
        script = re.sub(r"(-[io]) /data/", rf"\1 {self.folder}/data/", script)
        script = script.replace("cargo run --release -- ", "mr-client ")
        if EXAMPLE_JOB in script:
            script = script.replace(EXAMPLE_JOB, self.job(failed="mr-client replay" in script))
        if re.match(r"mr-client fs (ls|cat|get|rm) ", script):
            self.fill_store()
        self.shell(script)

    def own_address(self, documented: str) -> str:
        match documented:
            case "host" | "host:8032" | "localhost" | "localhost:8032":
                return self.rm
            case "host:8088" | "localhost:8088":
                return self.web
            case "worker3:8041":
                return self.node
            case "127.0.0.1:0":
                return documented
        raise Failure(f"{documented} is not in the sandbox\nhint: write host:8032, or add it to own_address")

    @cached_property
    def node(self) -> str:
        return json.loads(self.shell("mr-client nodes --json"))[0]["id"]

    def fill_store(self) -> None:
        """For examples that begin by reading it."""
        self.shell(f"mr-client fs put --rm {self.rm} books /data/")
        self.shell(f"mr-client submit --rm {self.rm} wordcount -i books -o cluster:///counts")

    def job(self, failed: bool) -> str:
        """A job of four maps that has ended. If it failed, its script has since been mended."""
        script = self.folder / "job.py"
        script.write_text("raise SystemExit(1)" if failed else MAPPER)
        flags = "--file job.py --mapper 'python3 job.py' -i books -D mapreduce.map.maxattempts=1"
        job = json.loads(self.shell(f"mr-client submit --rm {self.rm} --json {flags} -o job-$$ || true"))
        assert job["state"] == ("failed" if failed else "succeeded"), job
        script.write_text(MAPPER)
        return job["id"]

    def shell(self, script: str) -> str:
        with subprocess.Popen(
            ["bash", "-c", f"{PRELUDE}\n{script}"],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as bash:
            try:
                # For `login`, the only example that reads its input.
                output, errors = bash.communicate(TOKEN, timeout=HANG_SECONDS)
            except BaseException:
                os.killpg(bash.pid, signal.SIGKILL)
                raise
        if bash.returncode:
            raise Failure(f"\n{script}\n--- stderr\n{errors}")
        return output


def write_fixtures(project: Path, home: Path, folder: Path) -> None:
    text = b"error 404 on the first line\nand none on the second\n"
    files = {f"books/{number}.txt": text for number in range(4)}
    files |= {"in/a.txt": text, "logs/a.gz": gzip.compress(text), "map.py": MAPPER.encode()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for name in ["books", "in"]:
        shutil.copytree(folder / name, folder / "data" / name)
    for name in ["LICENSE", "README.md"]:
        shutil.copy(project / name, folder)
    token = home / ".config/mr/token"
    token.parent.mkdir(parents=True)
    token.touch(0o600)
    token.write_text(TOKEN)


@contextmanager
def sandbox(project: Path, binaries: Path) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="mr-docs-") as scratch:
        home = Path(scratch)
        folder, log = home / "work", home / "cluster.log"
        write_fixtures(project, home, folder)
        path = f"{binaries}:{Path(sys.executable).parent}:{os.defpath}"
        environment = {"HOME": scratch, "TMPDIR": scratch, "PATH": path, "LC_ALL": "C.UTF-8"}
        command = [binaries / "mr-client", "cluster", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
            ) as cluster,
        ):
            try:
                greeting = cluster.stdout.readline() + cluster.stdout.readline()
                addresses = re.findall(r"127\.0\.0\.1:\d+", greeting)
                assert len(addresses) == 2, f"the cluster did not start:\n{greeting}{log.read_text()}"
                yield Sandbox(folder, environment, *addresses)
            finally:
                cluster.terminate()
                cluster.communicate()
