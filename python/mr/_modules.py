"""Telling the user's own modules from installed ones, and what a piece of code imports."""

import dis
import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD = os.path.dirname(os.__file__) + os.sep


def places_of(name: str) -> list[str]:
    """The file or folders of a module, which is at the top level. It is not imported."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        # It has been made at run time.
        return []
    if spec is None:
        return []
    return list(
        spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    )


def is_own(module: str | None) -> bool:
    """Whether its source lies outside Python's own folders, so that no node has it."""
    name = (module or "").partition(".")[0]
    if name in ("", "mr", "__main__") or name in sys.builtin_module_names:
        return False
    return any(_is_own_place(place) for place in places_of(name))


@cache
def _is_own_place(place: str) -> bool:
    return not place.startswith(_STANDARD) and _INSTALLED.isdisjoint(place.split(os.sep))


def files_of(name: str) -> Iterator[tuple[str, str]]:
    """Each file of a top-level module, with its path below a folder of `sys.path`."""
    for place in places_of(name):
        if not os.path.isdir(place):
            yield place, os.path.basename(place)
        # A folder with no `__init__.py` is a package only by chance, and may be full of data.
        takes_data = os.path.exists(os.path.join(place, "__init__.py"))
        for folder, below, names in os.walk(place):
            below[:] = sorted(one for one in below if one != "__pycache__" and not one.startswith("."))
            for file in sorted(names):
                path = os.path.join(folder, file)
                if not file.startswith(".") and (takes_data or file.endswith(".py")) and os.path.isfile(path):
                    yield path, os.path.join(name, os.path.relpath(path, place))


def all_code(code: CodeType) -> Iterator[CodeType]:
    """With the functions and classes that are defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from all_code(constant)


def names_in(code: CodeType, *operations: str) -> list[str]:
    found = (step for part in all_code(code) for step in dis.get_instructions(part))
    return list(dict.fromkeys(step.argval for step in found if step.opname in operations))


def imported_by(code: CodeType) -> set[str]:
    return {name.partition(".")[0] for name in names_in(code, "IMPORT_NAME") if name}


def with_all_imports(names: set[str]) -> set[str]:
    """These top-level modules, and all that the user's own among them import, at once or later."""
    found: set[str] = set()
    ahead = list(names)
    while ahead:
        name = ahead.pop()
        if name not in found and is_own(name):
            for path, _ in files_of(name):
                if path.endswith(".py"):
                    ahead += _imported_by_file(path, os.stat(path).st_mtime_ns)
        found.add(name)
    return found


@cache
def _imported_by_file(path: str, _version: int) -> set[str]:
    with open(path, "rb") as file:
        try:
            return imported_by(compile(file.read(), path, "exec", dont_inherit=True))
        except (SyntaxError, ValueError):
            # Whoever imports it will hear of that.
            return set()
