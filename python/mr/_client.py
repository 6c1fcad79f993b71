"""The `mr-client drive` that runs a pipeline's jobs. docs/workers.md lists its requests."""

import json
import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from typing import Any

from mr._errors import error_of_request
from mr._outcomes import JobError
from mr._settings import Settings
from mr._version import VERSION

Message = dict[str, Any]


def find_client() -> str:
    """The wheel puts it among the scripts of whichever scheme it was installed in."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    above = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folders[:0] = [os.path.join(above, "bin"), os.path.join(above, "../../../bin")]
    found = os.environ.get("MR_CLIENT") or shutil.which(
        "mr-client", path=os.pathsep.join([*folders, os.environ.get("PATH", "")])
    )
    if not found:
        raise JobError("mr-client is missing\nhint: install mr-mapreduce again, or set MR_CLIENT to its path")
    return os.path.abspath(found)


class Client:
    def __init__(self, settings: Settings) -> None:
        variables = {
            name: value for name, value in os.environ.items() if name != "MR_RM" or settings.rm is None
        }
        self.flags = [
            f"--{flag}={value}"
            for flag, value in [
                ("rm", settings.rm),
                ("queue", settings.queue),
                ("token-file", settings.token_file),
            ]
            if value
        ]
        self.flags += [f"-D{key}={value}" for key, value in settings.properties.items()]
        # In a session of its own, it hears of Ctrl-C only from us.
        self._process = subprocess.Popen(
            [find_client(), "drive"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            start_new_session=True,
        )

    def begin(self) -> str | None:
        """Gives a folder in the store for what passes between jobs, if they run on a cluster."""
        answer = self.ask("begin")
        if answer["version"] != VERSION:
            raise JobError(
                f"mr-client is of release {answer['version']}, and this package of {VERSION}\n"
                "hint: install mr-mapreduce again"
            )
        scratch: str | None = answer["scratch"]
        return scratch

    def ask(
        self,
        op: str,
        flags: Sequence[str] = (),
        hear: Callable[[Message], None] = lambda _: None,
        **more: object,
    ) -> Message:
        """`flags` yield to the user's settings. `hear` gets what happens before the answer."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        try:
            request = json.dumps(
                {"op": op, "args": [*flags, *self.flags], **more}, ensure_ascii=False
            ).encode()
        except UnicodeEncodeError:
            raise JobError(
                "a path or a setting is not UTF-8\nhint: name the file's folder, or a glob"
            ) from None
        stdin.write(request + b"\n")
        stdin.flush()
        for line in stdout:
            message: Message = json.loads(line)
            if "answer" in message:
                answer: Message = message["answer"]
                return answer
            if error := message.get("error"):
                raise error_of_request(error)
            hear(message)
        raise JobError(f"mr-client has ended with status {self._process.wait()}")

    def close(self) -> None:
        """Kills any job that runs, and waits until that has cleaned up."""
        # A process that we have forked may hold its input open.
        self._process.send_signal(signal.SIGINT)
        self._process.communicate()
