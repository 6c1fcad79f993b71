"""A user's function on its way to the tasks.

It is captured when its step is defined. So a loop may change a variable that an earlier round's lambda has
used.
"""

import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mr._fingerprint import fingerprint
from mr._modules import all_code, imported_by
from mr._outcomes import JobError


@dataclass
class Needs:
    """What some pickles refer to."""

    modules: set[str] = field(default_factory=set)
    # The script's own classes. A worker gives them the same names, so its records can be pickled by those.
    classes: dict[str, type] = field(default_factory=dict)
    # For tracebacks: by file, and then by number.
    lines: dict[str, dict[int, str]] = field(default_factory=dict)

    def update(self, other: "Needs") -> None:
        self.modules |= other.modules
        self.classes |= other.classes
        for file, lines in other.lines.items():
            self.lines.setdefault(file, {}).update(lines)

    def pickle(self, value: object) -> bytes:
        """Notes what the pickle needs."""
        buffer = io.BytesIO()
        _Pickler(buffer, self).dump(value)
        return buffer.getvalue()


_CACHED: Any = type(lru_cache(print))


def _with_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, needs: Needs) -> None:
        super().__init__(file)
        self.needs = needs

    def reducer_override(self, value: object) -> object:
        if isinstance(value, ModuleType | FunctionType | type):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
            self.needs.modules.add(str(module).partition(".")[0])
        if isinstance(value, _CACHED) and (
            value.__module__ == "__main__" or "<locals>" in value.__qualname__
        ):
            return _with_cache, (value.__wrapped__, value.cache_parameters())
        if (
            isinstance(value, type)
            and hasattr(value, "__struct_fields__")
            and (value.__module__ == "__main__" or "<locals>" in value.__qualname__)
        ):
            # cloudpickle would make a class with no fields of it.
            raise JobError(
                f"the Struct {value.__name__} cannot be sent to the tasks\n"
                "hint: define it in a module of your own, and import that"
            )
        if isinstance(value, type) and value.__module__ == "__main__":
            if id(getattr(sys.modules["__main__"], value.__qualname__, None)) == id(value):
                self.needs.classes[value.__qualname__] = value
        elif isinstance(value, CodeType):
            self.needs.modules |= imported_by(value)
            numbers = {number for part in all_code(value) for _, _, number in part.co_lines() if number}
            lines = {number: linecache.getline(value.co_filename, number) for number in numbers}
            self.needs.lines.setdefault(value.co_filename, {}).update(lines)
            # cloudpickle would drop the file's name, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


@dataclass(frozen=True)
class Code:
    """A function, or any other value that a step holds."""

    pickled: bytes
    name: str
    digest: str
    # A class whose instances are called. Each worker makes one for each step.
    is_class: bool
    needs: Needs = field(compare=False)

    def load(self) -> Any:
        return self._loaded

    @cached_property
    def _loaded(self) -> Any:
        value = pickle.loads(self.pickled)
        return value() if self.is_class else value

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.pickled, self.name, self.digest, self.is_class, Needs())


def capture(function: Callable[..., object], role: str) -> Code:
    if not callable(function):
        raise TypeError(f"{role} takes a function, not {type(function).__name__}")
    return capture_value(function, role)


def capture_value(value: object, role: str) -> Code:
    needs = Needs()
    try:
        pickled = needs.pickle(value)
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            f"what {role} was given cannot be sent to the tasks: {error}\n"
            "hint: make a connection, a file or a model in the __init__ of a class with a __call__, "
            "and pass that class"
        ) from None
    named = getattr(value, "func", value)
    name = getattr(named, "__name__", type(named).__name__).replace("<lambda>", "lambda")
    is_class = isinstance(value, type) and any("__call__" in vars(base) for base in value.__mro__)
    return Code(pickled, name, fingerprint(value), is_class, needs)
