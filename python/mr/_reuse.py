"""Whether an output is what a pipeline would write now, which spares all the jobs above it."""

import os
from dataclasses import fields, is_dataclass, replace
from typing import Any

from mr._client import Client, Message
from mr._code import Code
from mr._fingerprint import digest_of_file, fingerprint, fingerprint_of_modules
from mr._packages import PYTHON, files_in
from mr._plan import Node, Read, Write, in_order
from mr._settings import Settings
from mr._shipping import requirements_of

# Raised when the same pipeline would write other bytes, or a checkpoint would be read in another way.
_FORMAT = 1
_CAUSES = {
    "code": "its code has",
    "inputs": "its input has",
    "variables": "its settings have",
    "settings": "its settings have",
}


class Reuse:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._digests: dict[Node, str] = {}
        self._codes: dict[Node, str] = {}

    def code_of(self, node: Node) -> str:
        """For the manifest of a write: digests of the code above it, of its settings and of the files that it
        starts from."""
        if node not in self._codes:
            reads = [one.operation for one in in_order(node) if isinstance(one.operation, Read)]
            found = self._client.ask("identify", [f"--input={path}" for read in reads for path in read.paths])
            # What this machine cannot list is left to the engine.
            inputs = fingerprint((found["inputs"] or os.urandom(16), [read.items for read in reads]))
            paths = [
                pair
                for path in self._settings.files
                for pair in (files_in(path) if os.path.isdir(path) else [(path, "")])
            ]
            # The workers import these from the disk, where they may have changed since this process did.
            modules = {name for one in in_order(node) for name in one.needs.modules}
            around = (
                fingerprint_of_modules(modules),
                sorted(self._settings.env.items()),
                _FORMAT,
                PYTHON,
                sorted(requirements_of(self._settings)),
                [(path, digest_of_file(path)) for path, _ in paths],
            )
            self._codes[node] = (
                f"code={fingerprint((self._digest(node), around))},inputs={inputs},{found['settings']}"
            )
        return self._codes[node]

    def _digest(self, last: Node) -> str:
        for node in in_order(last, self._digests.__contains__):
            if node not in self._digests:
                operation = node.operation
                # Where the data is belongs to the input. The engine keeps the work on files that it knows.
                if isinstance(operation, Read):
                    operation = replace(operation, label="", paths=(), items=None)
                elif isinstance(operation, Write):
                    operation = replace(operation, label="", path=None)
                self._digests[node] = fingerprint(
                    (_plain(operation), [self._digests[parent] for parent in node.parents])
                )
        return self._digests[last]

    def objection(self, node: Node, found: Message) -> str | None:
        """Why what was `found` in the place of its output will not do, if it will not."""
        if not found["exists"]:
            return "it is not there yet"
        if not found["code"]:
            return "it has no record of what made it"
        old = found["code"].split(",")
        for part in self.code_of(node).split(","):
            if part not in old:
                return f"{_CAUSES[part.partition('=')[0]]} changed"
        return None if found["is_whole"] else "it is not whole"


def _plain(value: Any) -> Any:
    """An operation, with a digest in place of each piece of the user's code."""
    if isinstance(value, Code):
        return value.digest
    if is_dataclass(value):
        return type(value).__name__, *(_plain(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, dict):
        return tuple((name, _plain(item)) for name, item in value.items())
    return value
