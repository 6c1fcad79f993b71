"""Errors in the user's code, workers that die, and Ctrl-C."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import client, is_alive, is_first, parts, python, save, wait_until

import mr


def test_an_error_has_the_users_traceback_file_line_and_record(mode):
    save("prices.py", "def cents(text):\n    return int(text)\n")
    save(
        "job.py",
        'import mr, prices\nmr.read_text("in").map(prices.cents).sort().write_text("out")\n',
    )
    Path("in").write_text("1\n" * 100_000 + "--overwrite\n")
    said = python("job.py", status=1).stderr
    assert re.search(r"mr.JobError: .*ValueError: .* '--overwrite', on .*line 100001.*--overwrite", said), (
        said
    )
    assert f'File "{os.getcwd()}/prices.py", line 2, in cents\n    return int(text)' in said
    assert said.count("/mr/_") <= 1
    assert not Path("out").exists()
    replay = shlex.split(re.search(r"again on this machine: mr-client (.*)", said)[1])
    assert "return int(text)" in client(*replay, status=1).stderr


def test_an_error_in_a_group_names_its_key():
    with pytest.raises(mr.JobError, match="ZeroDivisionError.*the group of 0") as raised:
        mr.from_items([2, 0]).group_by().map(lambda key, _: 1 / key).collect()
    assert "1 / key" in raised.value.traceback


@pytest.mark.parametrize("step", ["map", "filter", "flat_map", "sort", "distinct", "map_batches"])
def test_a_stop_iteration_does_not_end_the_records_quietly(step):
    with pytest.raises(mr.JobError, match="StopIteration"):
        getattr(mr.from_items([1]), step)(lambda _: next(iter([]))).collect()


def test_print_reaches_the_log(mode, capfd):
    mr.from_items(["said in a task"]).map(print).collect()
    command = shlex.split(re.search(r"printed is in: mr-client (.*)", capfd.readouterr().err)[1])
    assert "said in a task" in client(*command).stdout


@pytest.mark.parametrize(
    ("read", "content", "advice"),
    [
        (mr.read_json, b'[\n  {"a": 1}\n]\n', "JSON Lines"),
        (mr.read_csv, b"a\n1,2\n", "max_errors=N to a write_ method"),
        (mr.read_csv, b"name\nRen\xe9\n", 'encoding="windows-1252"'),
    ],
)
def test_advice_on_a_bad_file_is_in_the_packages_own_words(read, content, advice):
    Path("in").write_bytes(content)
    with pytest.raises(mr.JobError, match=advice):
        read("in").collect()


def test_too_many_bad_records_fail_the_job(mode):
    Path("in").write_text("1\nx\ny\n")
    with pytest.raises(mr.JobError, match="max_errors"):
        mr.read_text("in").map(int).write_text("out", max_errors=1)
    errors = mr.read_text("in").map(int).sort().sort().write_text("out", max_errors=2).errors
    assert [(error["line"], error["record"]) for error in errors] == [(2, "x"), (3, "y")]


ENDS = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: os._exit(0),
    "sys.exit": sys.exit,
}


@pytest.mark.parametrize("end", ENDS)
def test_a_worker_that_dies_costs_a_retry_and_changes_no_byte(rm, end):
    def pipeline(marks):
        def risky(phase):
            def step(n, die=ENDS[end]):
                if n == 30_001 and marks and is_first(f"{marks}/{phase}"):
                    die()
                return n

            return step

        return mr.from_items(range(50_000)).map(risky("map")).shuffle().map(risky("reduce"))

    pipeline(None).write_text("clean")
    with mr.configure(rm=rm):
        pipeline(os.getcwd()).write_text("out")
    assert Path("map").exists() and Path("reduce").exists()
    assert parts("out") == parts("clean")


@pytest.mark.parametrize(
    "end, message",
    [("killed", "killed by signal 9"), ("exit", "exited with status 0"), ("sys.exit", "SystemExit")],
)
def test_a_worker_that_always_dies_is_named(mode, end, message):
    with pytest.raises(mr.JobError, match=message):
        mr.from_items([1]).map(lambda _, die=ENDS[end]: die()).write_text("out")
    assert not Path("out").exists()


def test_a_worker_that_takes_too_much_memory_is_told_the_setting(rm):
    def hoard(_):
        held = b"x" * (500 << 20)
        time.sleep(600)
        return held

    limits = mr.configure(rm=rm, memory_mb=200, properties={"mapreduce.map.maxattempts": 1})
    with limits, pytest.raises(mr.JobError, match=r"mr\.configure\(memory_mb="):
        mr.from_items([1]).map(hoard).write_text("out")
    assert not Path("out").exists()


def test_a_stuck_function_times_out():
    limits = mr.configure(properties={"mapreduce.task.timeout": 1000, "mapreduce.map.maxattempts": 1})
    with limits, pytest.raises(mr.JobError, match="mapreduce.task.timeout"):
        mr.from_items([1]).map(lambda _: time.sleep(600)).collect()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_job_ends_with_its_script(mode, stop):
    save(
        "job.py",
        """
        import mr, os, time
        def wait(_, here=os.getcwd()):
            os.symlink(str(os.getpid()), f"{here}/worker")
            time.sleep(600)
        mr.from_items([1]).map(wait).write_text("out")
        """,
    )
    with subprocess.Popen([sys.executable, "job.py"], stderr=subprocess.PIPE, text=True) as script:
        wait_until(Path("worker").is_symlink)
        script.send_signal(stop)
        assert ("KeyboardInterrupt" in script.stderr.read()) == (stop == signal.SIGINT)
    wait_until(lambda: not is_alive(os.readlink("worker")))
    assert sorted(os.listdir()) == ["job.py", "worker"]
    if mode == "cluster":
        assert json.loads(client("list", "--json").stdout)[-1]["state"] == "killed"
