"""A worker: it runs one attempt of a job after another, for as long as its slot lives."""

import collections
import gc
import io
import json
import linecache
import os
import pickle
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

from mr import _channel as frames
from mr import _counters
from mr._channel import Channel
from mr._job import Job
from mr._task import Task, describe, show

PARCEL = ".mr/job"

_HEARTBEAT_SECONDS = 0.5
# Records are made by the thousand and are seldom cycles, so Python's usual 700 would take a third of the
# time.
_OBJECTS_PER_COLLECTION = 50_000
_OUR_FILES = os.path.dirname(os.path.abspath(__file__)) + os.sep
_MAX_TRACEBACK_CHARS = 20_000


@dataclass(frozen=True)
class Parcel:
    job: Job
    # The script's own classes by their names, pickled.
    classes: bytes
    # Those of the code that was pickled, by file and number.
    lines: dict[str, dict[int, str]]
    # Each top-level name of the user's modules, and the folder that has it on the user's machine.
    homes: dict[str, str]


def main(parcel_path: str) -> None:
    channel = Channel()
    with open(parcel_path, "rb") as file:
        parcel: Parcel = pickle.load(file)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    running: list[Task] = []
    threading.Thread(target=_show_life, args=[running], daemon=True).start()
    classes = None
    while True:
        task = Task(channel, json.loads(channel.receive()[1]))
        running[:] = [task]
        _counters.totals.clear()
        try:
            if classes is None:
                vars(sys.modules["__main__"]).update(classes := pickle.loads(parcel.classes))
            parcel.job.run(task)
            counters = [(_counters.GROUP, *one) for one in _counters.totals.items()]
            kind, message = frames.DONE, {"counters": counters, "bad_records": task.listed_here}
        except BaseException as error:
            kind, message = frames.FAILED, _explain(error, task, parcel)
        running.clear()
        sys.stdout.flush()
        sys.stderr.flush()
        task.send_json(kind, message)


def _show_life(running: list[Task]) -> None:
    """A batch may take a slow function longer than the task's timeout. One that is stuck on a record does
    time out."""
    last = None
    while True:
        time.sleep(_HEARTBEAT_SECONDS)
        for task in running[:]:
            if last != (last := (task, task.position())):
                task.channel.send(frames.ALIVE)


def _explain(error: BaseException, task: Task, parcel: Parcel) -> dict[str, Any]:
    failure: dict[str, Any] = {
        "error": describe(error),
        "index": task.index(),
        "traceback": _format(error, parcel),
    }
    # Our innermost frame that has one of these knows what the user's code was given.
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename.startswith(_OUR_FILES):
            if "record" in frame.f_locals:
                failure["record"] = show(frame.f_locals["record"])
            elif "key" in frame.f_locals and "record" not in failure:
                failure["record"] = f"the group of {show(frame.f_locals['key'])}"
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "its package").partition(".")[0]
        return failure | {
            "hint": f"name the package that has {package} in mr.configure(pip=[...]), or in the script's "
            "inline metadata (PEP 723); this machine then fetches it for the nodes",
            "is_permanent": True,
            "index": None,
            "record": None,
        }
    if isinstance(error, MemoryError):
        failure["hint"] = "use less, or pass a larger memory_mb to mr.configure"
    elif isinstance(error, UnicodeDecodeError) and not failure["traceback"]:
        failure["hint"] = 'pass the file\'s encoding, as in encoding="latin-1"'
    elif isinstance(error, FileNotFoundError):
        failure["hint"] = "on a cluster, a task has only the files that mr.configure(files=[...]) names"
    elif task.set_aside:
        failure["hint"] = f"max_errors allows no more than the {task.set_aside} that were set aside before"
    # No code of the user's has run, so the data is at fault.
    return failure | {
        "is_permanent": not failure["traceback"] and isinstance(error, ValueError | TypeError | KeyError)
    }


def _format(error: BaseException, parcel: Parcel) -> str:
    """With none of our frames. Empty if it has no other."""
    for file, lines in parcel.lines.items():
        text = [lines.get(number, "\n") for number in range(1, max(lines, default=0) + 1)]
        linecache.cache[file] = (0, None, text, file)
    summary = traceback.TracebackException.from_exception(error)
    ahead, has_frames = [summary], False
    while ahead:
        one = ahead.pop()
        own = [
            frame for frame in one.stack if not frame.filename.startswith((_OUR_FILES, collections.__file__))
        ]
        one.stack[:] = own
        has_frames |= bool(own)
        ahead += [
            other
            for other in (one.__cause__, one.__context__, *(getattr(one, "exceptions", None) or ()))
            if other
        ]
    text_of_all = "".join(summary.format()) if has_frames else ""
    for name, home in parcel.homes.items():
        text_of_all = text_of_all.replace(
            os.path.normpath(os.path.join(_OUR_FILES, "../../own", name)), os.path.join(home, name)
        )
    return text_of_all[-_MAX_TRACEBACK_CHARS:]
