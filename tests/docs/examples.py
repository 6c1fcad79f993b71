"""Finds the commands in Markdown and in `--help`."""

import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FENCE = re.compile(
    r"^(?:<!-- not run: (?P<why>[^\n]+) -->\n)?```(?P<language>.*)\n(?P<code>(?s:.*?))^```$", re.M
)
# The tests of the Python package run the blocks of Python.
NOT_SHELL = {"mermaid", "python", "rust", "rust,no_run", "text", "toml"}


@dataclass
class Block:
    place: str
    commands: list[str]
    not_run: str | None = None


def commands_of(code: str) -> list[str]:
    return [command for command in re.split(r"(?<!\\)\n", textwrap.dedent(code)) if command]


def markdown_blocks(page: Path) -> Iterator[Block]:
    text = page.read_text()
    if stray := re.search(r"\n\n {4}.*|.*```.*", FENCE.sub("fenced", text)):
        sys.exit(f"{page.name}: this would not be run: {stray[0].strip()}\nhint: use an unindented sh fence")
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start("code"))
        place = f"{page.name}:{line}"
        if fence["language"] in ("sh", "bash"):
            yield Block(place, commands_of(fence["code"]), fence["why"])
        elif fence["language"] not in NOT_SHELL:
            sys.exit(
                f"{place}: unknown language {fence['language']!r}\nhint: write sh, or add it to NOT_SHELL"
            )


def help_pages(client: Path, *words: str) -> Iterator[list[Block]]:
    """The examples of this command and of those below it."""
    text = subprocess.check_output([client, *words, "--help"], text=True)
    place = " ".join([client.name, *words, "--help"])
    if examples := section(text, "Examples"):
        yield [Block(place, commands_of(examples))]
    elif len(words) < 2:
        sys.exit(f"{place} has no examples")
    for word in re.findall(r"^  (\S+)", section(text, "Commands"), re.M):
        if word != "help":
            yield from help_pages(client, *words, word)


def section(help_text: str, title: str) -> str:
    found = re.search(rf"^{title}:\n((?:  .*\n)+)", help_text, re.M)
    return found[1] if found else ""
