"""A job as its user sees it: a bar in a terminal or a notebook, and lines on stderr."""

import sys
import time
import warnings
from typing import Any

from mr._client import Message
from mr._errors import in_our_words

# In a terminal, a quicker job draws no bar.
_DELAY_SECONDS = 0.3


def say(text: str) -> None:
    print(f"mr: {text}", file=sys.stderr, flush=True)


class Progress:
    def __init__(self, title: str, tells_kept: bool) -> None:
        self._title, self._tells_kept = title, tells_kept
        is_notebook = "ipykernel" in sys.modules
        self._is_shown = is_notebook or getattr(sys.stderr, "isatty", bool)()
        self._due = time.monotonic() + (0 if is_notebook else _DELAY_SECONDS)
        self._bar: Any = None

    def hear(self, message: Message) -> None:
        if report := message.get("report"):
            if self._tells_kept and report["resume"].startswith(("keeping", "the output")):
                self._tells_kept = False
                self._say(report["resume"])
            if self._is_shown and time.monotonic() >= self._due:
                self._draw(report)
        elif "warning" in message:
            self._say(f"warning: {in_our_words(message['warning'])}")
        else:
            self._say(in_our_words(message["notice"]))

    def _say(self, text: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        say(text)

    def _draw(self, report: Message) -> None:
        if self._bar is None:
            with warnings.catch_warnings():
                # A notebook with no widgets gets a bar of text, and needs no warning.
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm
            layout = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
            self._bar = tqdm(
                total=100,
                desc=self._title,
                bar_format=layout,
                leave="ipykernel" in sys.modules,
                dynamic_ncols=True,
            )
        phases = [report[f"{kind}_tasks"]["percent"] for kind in ("map", "reduce") if report[f"{kind}s"]]
        self._bar.n = 100 if report["state"] == "succeeded" else sum(phases) / max(len(phases), 1)
        self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
