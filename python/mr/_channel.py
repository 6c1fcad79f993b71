"""A worker's end of the socket to its slot. docs/workers.md tells the exchange."""

import os
import struct
import threading

# Any other frame from the slot is the start of an attempt or a batch, whichever the worker is waiting for.
FILE, END = b"FE"
NEXT, ALIVE, PAIRS, BROADCAST, COLUMNS, OUTPUT, REJECT, DONE, FAILED = b"napbclrdf"

_HEAD = struct.Struct("<BI")


class Channel:
    def __init__(self) -> None:
        """It moves the socket off standard input, where the user's code could read it."""
        socket = os.dup(0)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._reader, self._writer = os.fdopen(socket, "rb"), os.fdopen(os.dup(socket), "wb")
        self._sending = threading.Lock()

    def send(self, kind: int, body: bytes = b"") -> None:
        with self._sending:
            try:
                self._writer.write(_HEAD.pack(kind, len(body)))
                self._writer.write(body)
                self._writer.flush()
            except OSError:
                os._exit(1)

    def receive(self) -> tuple[int, bytes]:
        """If the slot has gone, this process ends, whatever the user's code would catch."""
        head = self._reader.read(_HEAD.size)
        if len(head) < _HEAD.size:
            os._exit(1)
        kind, size = _HEAD.unpack(head)
        return kind, self._reader.read(size)
