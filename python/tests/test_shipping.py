"""Code and packages reach nodes that have only Python."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from harness import cluster, python, save
from nbclient import NotebookClient

import mr


@pytest.fixture
def index(monkeypatch):
    """pip finds one package, `tiny`, and has no other index."""
    os.mkdir("wheels")
    with zipfile.ZipFile("wheels/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42\n")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", os.path.abspath("wheels"))


def test_a_missing_module_says_how_to_bring_it(mode, index):
    def answer(_):
        import tiny

        return tiny.ANSWER

    data = mr.from_items([1]).map(answer)
    with pytest.raises(mr.JobError, match=r"(?s)No module named 'tiny'.*mr.configure\(pip=.*PEP 723"):
        data.collect()
    with mr.configure(pip=["tiny==1.0"]):
        assert data.collect() == [42]
    with mr.configure(pip=["tiny==2.0"]), pytest.raises(mr.JobError, match="cannot fetch tiny==2.0"):
        data.collect()


def test_inline_metadata_in_a_script_saved_on_windows(mode, index):
    script = '# /// script\n# dependencies = [\n#   "mr-mapreduce", "tiny",\n# ]\n# ///\nimport mr\n'
    script += 'print(mr.from_items([1]).map(lambda _: __import__("tiny").ANSWER).collect())'
    Path("job.py").write_text(script, encoding="utf-8-sig", newline="\r\n")
    assert python("job.py").stdout == "[42]\n"


def test_the_scripts_own_modules_classes_and_files_travel(mode):
    save("app/tools/__init__.py", "from .words import shout")
    save("app/tools/words.py", "def shout(text):\n    import late\n    return text.upper() + late.END")
    save("app/late.py", "END = '!'")
    save("data/greeting", "hello ")
    save(
        "app/job.py",
        """
        import dataclasses, mr, tools
        @dataclasses.dataclass
        class Word:
            text: str
        mr.configure(files=["data"])
        words = mr.from_items("ba").map(lambda name: Word(tools.shout(open("data/greeting").read() + name)))
        print(words.sort(lambda word: word.text).collect() == [Word("HELLO A!"), Word("HELLO B!")])
        """,
    )
    assert python("app/job.py").stdout == "True\n"


def test_nodes_with_another_python_refuse_at_once(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to(shutil.which("sh"))
    Path(save(tmp_path / "bin/python3", "#!/bin/sh\necho 3.2 /bin/false\n")).chmod(0o755)
    with (
        cluster(tmp_path, f"{tmp_path}/bin") as rm,
        mr.configure(rm=rm),
        pytest.raises(mr.JobError) as raised,
    ):
        mr.from_items([1]).count()
    version = "{}.{}".format(*sys.version_info)
    assert f"needs Python {version}, as its client has, and this node has Python 3.2" in str(raised.value)
    assert f"MR_PYTHON={version}" in str(raised.value)


def test_a_notebook(mode):
    cells = [
        "import mr\nfrom dataclasses import dataclass\n@dataclass\nclass Box:\n    n: int",
        "factor = 3\ndef scale(n):\n    return Box(factor // n)",
        "mr.from_items([1, 3]).map(scale).sort(lambda box: box.n).checkpoint('kept').collect()",
        "factor = 6\nmr.from_items([1, 3]).map(scale).sort(lambda box: box.n).checkpoint('kept').collect()",
        "mr.from_items([0]).map(scale).collect()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True).execute()
    first, second, failed = (cell.outputs for cell in notebook.cells[2:])
    assert first[-1].data["text/plain"] == "[Box(n=1), Box(n=3)]"
    assert second[-1].data["text/plain"] == "[Box(n=2), Box(n=6)]"
    assert "100%|" in "".join(output.get("text", "") for output in first)
    assert failed[-1].ename == "JobError" and "return Box(factor // n)" in failed[-1].evalue


def test_a_terminal_gets_a_bar():
    save("job.py", "import mr, time\nmr.from_items(range(16)).map(lambda n: time.sleep(0.4)).count()")
    save(
        "terminal.py",
        "import pty, sys\npty.spawn(['sh', '-c', f'stty cols 100 rows 9; {sys.executable} job.py'])",
    )
    assert "from_items → map(lambda) → count()" in python("terminal.py").stdout
