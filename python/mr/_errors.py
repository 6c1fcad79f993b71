"""From the engine's errors to a `JobError`, whose hints name this package's arguments."""

import re
from typing import Any

from mr._outcomes import JobError

# The engine's hints name the flags of `mr-client submit`.
_SPELLINGS = [
    (r"--overwrite \(-D \S+\)|(?<=pass )--overwrite", "overwrite=True"),
    (r"--max-errors N", "max_errors=N to a write_ method, such as write_json"),
    (r"as in --encoding ([\w-]+)", r'as in encoding="\1"'),
    (r"as in --csv-separator ", "as in separator="),
    (
        r"--(max-errors|partition-by|overwrite|resume|compress|columns|encoding)\b",
        lambda found: found[1].replace("-", "_"),
    ),
    (r"--input-schema", "types"),
    (r"--output-schema", "schema"),
    (r"--csv-(separator|header)", r"\1"),
    (r"pass --upload", "call mr.configure(upload=True)"),
    (
        r"pass -D mapreduce\.map\.memory\.mb=(\d+) for a map, or .* for a reduce",
        r"call mr.configure(memory_mb=\1)",
    ),
    (r"mapreduce\.map\.memory\.mb and mapreduce\.reduce\.memory\.mb", "the memory_mb of mr.configure"),
    (r"choose another -o", "choose another path"),
]


def in_our_words(text: str) -> str:
    """Only its hint changes, since the rest may quote a record."""
    message, mark, hint = text.partition("\nhint: ")
    for pattern, spelling in _SPELLINGS:
        hint = re.sub(pattern, spelling, hint)  # type: ignore[call-overload]
    return message + mark + hint


def error_of_request(error: dict[str, Any]) -> JobError:
    return JobError(in_our_words("\nhint: ".join(filter(None, [error["message"], error["hint"]]))))


def error_of_job(report: dict[str, Any]) -> JobError:
    failure = report["failure"]
    if failure is None:
        cause = "was killed" if report["state"] == "killed" else "failed"
        lines = [f"{report['id']} {cause}: {in_our_words(report['diagnostics'].strip())}"]
    else:
        lines = [failure["message"], failure["stderr"]]
        lines += [in_our_words(f"\nhint: {failure['hint']}").lstrip()] * bool(failure["hint"])
        lines.append(f"hint: to run that task again on this machine: {report['replay']}")
    if report["partial"]:
        lines.append(
            "hint: what has succeeded is kept, and the next run with the same code does only the rest"
        )
    error = JobError("\n".join(filter(None, lines)))
    error.job = report["id"]
    if failure:
        record = failure["record"] or {}
        error.traceback = failure["stderr"]
        error.file, error.line, error.record = (
            record.get("file") or None,
            record.get("line"),
            record.get("text"),
        )
    return error
