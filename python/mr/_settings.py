"""Where and how jobs run."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    rm: str | None = None
    pip: tuple[str, ...] | None = None
    files: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    queue: str | None = None
    name: str | None = None
    memory_mb: int | None = None
    upload: bool = False
    token_file: str | None = None
    properties: Mapping[str, str] = field(default_factory=dict)


_current = Settings()


def current() -> Settings:
    return _current


class Configured:
    """What `configure` gives. At the end of a `with`, it brings back the settings from before."""

    def __init__(self, before: Settings) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        global _current
        _current = self._before

    def _ipython_display_(self) -> None:
        """A notebook shows nothing for it."""


def configure(
    *,
    rm: str | None = None,
    pip: Iterable[str] | None = None,
    files: Iterable[StrPath] | None = None,
    env: Mapping[str, str] | None = None,
    queue: str | None = None,
    name: str | None = None,
    memory_mb: int | None = None,
    upload: bool | None = None,
    token_file: StrPath | None = None,
    properties: Mapping[str, object] | None = None,
) -> Configured:
    """Changes the settings that are given, for all jobs that start from now on, or within a `with`.

    Args:
        rm: The cluster, as `HOST:PORT`. By default it is `MR_RM`, and with neither, or with "", jobs run
            here.
        pip: The packages that your code needs, as pip names them. By default, those in the script's inline
            metadata.
        files: Files or folders that your code opens, by relative paths. They are shipped to the nodes.
        env: Variables for the tasks. On a cluster, they get none of this process's.
        queue: The queue that the jobs wait in.
        name: How the names of the jobs start. By default it is the script's name.
        memory_mb: The memory of each task on a cluster. The default is 1024.
        upload: Copy local inputs to the cluster even if they are over 1 GB.
        token_file: The file that has the cluster's token.
        properties: Any others, as `mr-client submit -D` takes them. They are added to the earlier ones.

    >>> with mr.configure(name="nightly", properties={"mapreduce.map.maxattempts": 2}):
    ...     mr.from_items("abc").count()
    3
    """
    global _current
    merged = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (properties or {}).items()
    }
    changes: dict[str, Any] = {
        "rm": rm,
        "pip": _texts(pip),
        "files": _texts(files),
        "env": env and dict(env),
        "queue": queue,
        "name": name,
        "memory_mb": memory_mb,
        "upload": upload,
        "token_file": token_file and os.path.abspath(token_file),
        "properties": {**_current.properties, **merged},
    }
    for path in changes["files"] or ():
        if os.path.isabs(path) or ".." in path.split(os.sep):
            raise ValueError(
                f"a task could not open {path!r} by that path\nhint: name a file below the current folder"
            )
    before = _current
    _current = replace(before, **{key: value for key, value in changes.items() if value is not None})
    return Configured(before)


def _texts(items: Iterable[StrPath] | StrPath | None) -> tuple[str, ...] | None:
    if isinstance(items, str | os.PathLike):
        items = [items]
    return None if items is None else tuple(os.fspath(item) for item in items)
