"""Runs each page's commands in order, in a sandbox of its own, and prints every one that it leaves out."""

import re
import sys
from pathlib import Path

from links import broken_links
from sandbox import Failure, sandbox

from examples import Block, help_pages, markdown_blocks

PROJECT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(PROJECT.glob("docs/*.md"))]

# A page can also leave out a whole block, with `<!-- not run: WHY -->` on the line above it.
NOT_RUN = {
    r"^cargo (?!run --release -- submit )|target/release/": "needs a Rust build",
    r"^docker ": "needs Docker",
    r"^ssh ": "needs another machine",
    r"^(grpcurl|xdg-open) ": "needs grpcurl or a desktop",
}


def runnable(block: Block) -> list[str]:
    if block.not_run:
        print(f"not run  {block.place}: the whole block  ({block.not_run})")
        return []
    commands = []
    for command in block.commands:
        reasons = (why for pattern, why in NOT_RUN.items() if re.search(pattern, command))
        if why := next(reasons, None):
            print(f"not run  {block.place}: {command.splitlines()[0]}  ({why})")
        else:
            commands.append(command)
    return commands


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: tests/docs/run FOLDER_OF_THE_BINARIES")
    binaries = Path(sys.argv[1]).resolve()
    failures = [problem for page in PAGES for problem in broken_links(page)]
    passed = 0
    for blocks in [*map(markdown_blocks, PAGES), *help_pages(binaries / "mr-client")]:
        scripts = [(block.place, commands) for block in blocks if (commands := runnable(block))]
        if not scripts:
            continue
        with sandbox(PROJECT, binaries) as box:
            for place, commands in scripts:
                try:
                    box.run("\n".join(commands))
                except Failure as failure:
                    failures.append(f"{place}: {failure}")
                else:
                    print(f"ok       {place}", flush=True)
                    passed += len(commands)
    for problem in failures:
        print(f"FAILED   {problem}")
    print(f"{passed} commands passed; {len(failures)} blocks or links failed")
    sys.exit(bool(failures) or not passed)


if __name__ == "__main__":
    main()
