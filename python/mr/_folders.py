"""The driver's folders: one for each run, and a cache of packages."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

_PREFIX = "mr-python-"
_FAILED = "failed"
# The folders of so many failed runs stay for a day, so that `mr-client replay` finds their code and input.
_KEPT_FAILURES = 3
_DAY_SECONDS = 24 * 3600
_CACHE_DAYS = 30


class RunFolder:
    """It is locked while in use. The next run removes what a killed one has left."""

    def __init__(self) -> None:
        _remove_stale(tempfile.gettempdir())
        self.path = tempfile.mkdtemp(prefix=_PREFIX)
        self._lock = os.open(self.path, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            os.mkdir(os.path.join(self.path, "locked"))

    def close(self, has_failed: bool) -> None:
        if has_failed:
            os.mkdir(os.path.join(self.path, _FAILED))
        else:
            shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _remove_stale(parent: str) -> None:
    folders = []
    for name in os.listdir(parent):
        if name.startswith(_PREFIX):
            with suppress(OSError):
                if (found := os.lstat(os.path.join(parent, name, "locked"))).st_uid == os.geteuid():
                    folders.append((found.st_mtime, os.path.join(parent, name)))
    kept = 0
    for made, folder in sorted(folders, reverse=True):
        if (
            os.path.exists(os.path.join(folder, _FAILED))
            and kept < _KEPT_FAILURES
            and time.time() < made + _DAY_SECONDS
        ):
            kept += 1
            continue
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)


def cached(name: str, fill: Callable[[str], None]) -> str:
    """A folder that `fill` has filled once. It goes when it has not been used for a month."""
    root = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mr", "python")
    path = os.path.join(root, name)
    if not os.path.isdir(path):
        os.makedirs(root, mode=0o700, exist_ok=True)
        for old in os.scandir(root):
            with suppress(OSError):
                if time.time() > old.stat().st_mtime + _CACHE_DAYS * _DAY_SECONDS:
                    shutil.rmtree(old)
        draft = tempfile.mkdtemp(dir=root)
        try:
            fill(draft)
            # Another process may have been quicker.
            with suppress(OSError):
                os.rename(draft, path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    os.utime(path)
    return path
