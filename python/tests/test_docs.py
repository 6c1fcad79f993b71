"""The Python of each page runs, in the page's order."""

import re
from pathlib import Path

import pytest
from harness import PROJECT, lines, python, save


def run(page, rm):
    save("books/a", "error in a line\nand in a second\n")
    save("clicks/a", '{"user": "a", "time": 5, "day": 2}\n{"user": "a", "time": 0, "day": 1}\n')
    save("orders.csv", "customer,amount\na,3\na,4\n"), save("customers.csv", "customer,country\na,Peru\n")
    blocks = re.findall(r"^```python\n(.*?)^```$", (PROJECT / page).read_text(), re.M | re.S)
    return python(save("page.py", "\n".join(blocks).replace("host:8032", rm)))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_words_are_counted(page, rm, mode):
    assert run(page, rm).stdout.startswith("[('a', 2), ('in', 2), ")


def test_the_guide_writes_what_it_says(rm):
    said = run("docs/python.md", rm).stderr.replace(f"{Path.cwd()}/", "")
    assert said.splitlines() == re.findall(r"# (mr: .*)", (PROJECT / "docs/python.md").read_text())
    assert lines("top") == ["customer,total,country", "a,7,Peru"]
    assert (lines("scores"), lines("rates")) == (["2", "0"], ["12.0"])
    assert [path.name for path in Path("first").glob("day=*")] == ["day=1"]
