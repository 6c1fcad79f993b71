"""A checkpoint is reused only while its code, its settings and its input are unchanged."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from harness import lines, python, save

import mr
from mr._fingerprint import fingerprint

SCRIPT = """
import mr, helper
OFFSET = 0
WORDS = {"a", "set", "has", "no", "order"}
class Scale:
    def __call__(self, n):
        return helper.scale(n) + OFFSET + len(WORDS)
def adding(amount):
    return lambda n: n + amount
data = mr.read_text("in").map(int).map(Scale()).map(adding(0)).sort().checkpoint("kept")
print(data.map(lambda n: -n).collect())
"""
EDITS = [
    ("job.py", "import mr", "# Lines move.\n\nimport mr", "reusing", [-7, -9]),
    ("job.py", "-n", "n", "reusing", [7, 9]),
    ("job.py", "OFFSET = 0", "OFFSET = 1", "its code has changed", [8, 10]),
    ("job.py", "adding(0)", "adding(1)", "its code has changed", [9, 11]),
    ("helper.py", "2 * n", "10 * n", "its code has changed", [17, 27]),
    ("job.py", "sort()", "sort(descending=True)", "its code has changed", [27, 17]),
    ("in", "2\n", "2\n3\n", "its input has changed", [37, 27, 17]),
    (
        "job.py",
        "data =",
        "mr.configure(properties={'mapreduce.job.reduces': 2})\ndata =",
        "its settings have",
        [37, 27, 17],
    ),
    ("job.py", "data =", "mr.configure(name='new', memory_mb=900)\ndata =", "reusing", [37, 27, 17]),
]


def test_each_edit_has_its_effect_and_says_why(mode):
    save("job.py", SCRIPT), save("helper.py", "def scale(n):\n    return 2 * n\n"), save("in", "1\n2\n")
    assert "it is not there yet" in python("-B", "job.py").stderr
    for file, old, new, reason, expected in EDITS:
        Path(file).write_text(Path(file).read_text().replace(old, new))
        done = python("-B", "job.py")
        assert reason in done.stderr, new
        assert json.loads(done.stdout) == expected


def test_a_checkpoint_that_lacks_a_part_is_made_again(capfd):
    data = mr.from_items(range(50)).checkpoint("kept")
    data.count()
    Path("kept/part-00003").unlink()
    assert data.collect() == list(range(50))
    assert "it is not whole" in capfd.readouterr().err


def test_a_folder_that_is_no_output_is_left_alone():
    save("mine/notes", "precious")
    with pytest.raises(mr.JobError, match="mine"):
        mr.from_items([1]).checkpoint("mine").count()
    assert Path("mine/notes").read_text() == "precious"


def test_resume_reads_only_new_and_failed_files(mode):
    def run():
        calls = Path("calls").absolute()
        calls.write_text("")

        def noted(line):
            with open(calls, "a") as file:
                file.write(line)
            return int(line)

        with mr.configure(properties={"mr.input.pack": False, "mapreduce.map.speculative": False}):
            mr.read_text("in").map(noted).write_text("out", resume=True)
        return sorted(calls.read_text())

    save("in/a", "1"), save("in/b", "2")
    assert run() == ["1", "2"]
    assert run() == []
    save("in/c", "3")
    assert (run(), lines("out")) == (["3"], ["1", "2", "3"])


@pytest.mark.parametrize(
    "one, other", [(re.compile("a"), re.compile("b")), (np.sqrt, np.square), ({1: 0}.keys(), {2: 0}.keys())]
)
def test_values_that_differ_have_other_fingerprints(one, other):
    assert fingerprint(one) == fingerprint(one) != fingerprint(other)


def test_a_module_that_was_edited_after_its_import_is_not_taken_for_the_old_one():
    save("lib.py", "def step(n): return n + 1")
    script = """
        import mr, lib, pathlib
        data = mr.from_items([0]).map(lib.step).checkpoint("kept")
        print(data.collect())
        pathlib.Path("lib.py").write_text("def step(n): return n + 100")
        print(data.collect())
        """
    assert python("-B", save("job.py", script)).stdout == "[1]\n[100]\n"
