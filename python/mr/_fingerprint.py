"""A digest of code and all that it refers to, which tells whether a checkpoint still holds.

A pickle will not do. It has line numbers, the names of a notebook's cells, random ids for classes, and sets
in an order that changes with each process.
"""

import hashlib
import os
import sys
from collections.abc import Mapping
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mr._modules import files_of, imported_by, is_own, names_in, with_all_imports

_SCALARS = {type(None), bool, int, float, complex, str, bytes, type(...), range}
_CODE_PARTS = [
    "co_code",
    "co_consts",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_flags",
    "co_exceptiontable",
]
_CODE_PARTS += ["co_argcount", "co_posonlyargcount", "co_kwonlyargcount"]
# What Python keeps in a class for itself, or adds at the first pickling.
_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl", "__annotations__"}


def fingerprint(value: object) -> str:
    hasher = _Hasher()
    try:
        hasher.add(value)
    except RecursionError:
        # It will never be taken for unchanged.
        return os.urandom(16).hex()
    return hasher.digest.hexdigest()[:32]


def fingerprint_of_modules(names: set[str]) -> str:
    """Of the user's own among them, as their files are now."""
    hasher = _Hasher()
    hasher.add_modules(names)
    return hasher.digest.hexdigest()


def digest_of_file(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class _Hasher:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        # Each object is held, so that no other gets its id.
        self.seen: dict[int, tuple[int, object]] = {}

    def note(self, *parts: object) -> None:
        self.digest.update(ascii(parts).encode())

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is bytes:
            self.note("bytes", len(value))
            self.digest.update(value)
        elif kind in _SCALARS:
            self.note(hex(value) if kind is int else value, kind is int)
        elif kind is tuple:
            self.add_all("tuple", value)
        elif id(value) in self.seen:
            self.note("again", self.seen[id(value)][0])
        else:
            self.seen[id(value)] = (len(self.seen), value)
            self.add_object(value, kind)

    def add_all(self, label: str, items: Any) -> None:
        self.note(label, len(items))
        if set(map(type, items)) <= {str, float, bool}:
            self.note(*items)
        else:
            for item in items:
                self.add(item)

    def add_object(self, value: Any, kind: type) -> None:
        if kind is list:
            self.add_all("list", value)
        elif kind in (set, frozenset):
            self.note("set", sorted(ascii(one) if type(one) is str else fingerprint(one) for one in value))
        elif kind is dict or kind is type(type.__dict__):
            self.add_all("keys", value.keys())
            self.add_all("values", value.values())
        elif kind is CodeType:
            self.add(tuple(getattr(value, part, None) for part in _CODE_PARTS))
        elif isinstance(value, ModuleType):
            self.add_modules({value.__name__.partition(".")[0]})
            self.note(value.__name__)
        elif isinstance(value, FunctionType | type) and _is_installed(value):
            self.note(value.__module__, value.__qualname__)
        elif isinstance(value, FunctionType):
            self.add_function(value)
        elif isinstance(value, type):
            members: Mapping[str, object] = vars(value)
            self.note(members.get("__annotations__") or None)
            self.add(
                (
                    value.__name__,
                    value.__bases__,
                    {name: members[name] for name in members if name not in _BOOKKEEPING},
                )
            )
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        elif isinstance(value, cached_property):
            self.add(value.func)
        elif isinstance(value, property):
            self.add((value.fget, value.fset))
        else:
            self.add_state(value, kind)

    def add_function(self, function: FunctionType) -> None:
        used = [
            name
            for name in names_in(function.__code__, "LOAD_GLOBAL", "LOAD_NAME")
            if name in function.__globals__
        ]
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:
                cells.append(...)
        self.add(
            (function.__code__, function.__defaults__, function.__kwdefaults__, tuple(cells), vars(function))
        )
        self.add({name: function.__globals__[name] for name in used})
        self.add_modules(
            imported_by(function.__code__)
            | ({function.__module__.partition(".")[0]} if _imports_nearby(function) else set())
        )

    def add_modules(self, names: set[str]) -> None:
        for name in sorted(filter(is_own, with_all_imports(names))):
            self.note([(below, digest_of_file(path)) for path, below in files_of(name)])

    def add_state(self, value: Any, kind: type) -> None:
        try:
            # Patterns, NumPy's functions and more are pickled through this table.
            reduce = cloudpickle.Pickler.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            # Such as a lock or a connection, which a module holds. A task makes its own.
            self.note(kind.__qualname__)
            return
        if isinstance(reduced, str):
            self.add((reduced, getattr(value, "__wrapped__", None)))
        elif isinstance(value, set | frozenset):
            self.add((kind, set(value)))
        else:
            self.add((*reduced[:3], *(tuple(items or ()) for items in reduced[3:5])))


def _imports_nearby(function: FunctionType) -> bool:
    """Whether it may have a relative import, which names no top-level module."""
    return bool(function.__globals__.get("__package__")) and bool(names_in(function.__code__, "IMPORT_NAME"))


def _is_installed(value: FunctionType | type) -> bool:
    """Whether its name says all, as a task imports it from a package. A closure that a package has made is
    not."""
    if value.__module__ == "__main__" or is_own(value.__module__):
        return False
    found: object = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value or value.__module__ == "builtins"
