"""A long link on loopback: it delays each way, and does not limit the bytes in flight."""

import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

HOST = "127.0.0.2"
READ_BYTES = 1 << 18
# Handshakes, requests and pings are smaller.
BULK_BYTES = 4096


@dataclass(frozen=True)
class Delivery:
    read_at: float
    sent_at: float
    size: int


class Relay:
    """Leads from a port of `HOST` to the same port of 127.0.0.1."""

    def __init__(self, port: int) -> None:
        self.delay_seconds = 0.0
        self.bulk: list[Delivery] = []
        self._port = port
        self._listener = socket.create_server((HOST, port))
        # New memory costs a page fault for each 4 kB, which only the delayed link would pay.
        self._spare_buffers: list[memoryview] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as far:
            back = threading.Thread(target=self._carry, args=[far, near], daemon=True)
            back.start()
            self._carry(near, far)
            back.join()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        # The time of a read, its buffer and its size. A size of 0 is the end.
        in_flight: queue.SimpleQueue[tuple[float, memoryview, int]] = queue.SimpleQueue()

        def read() -> None:
            while True:
                buffer, size = self._buffer(), 0
                with suppress(OSError):
                    size = source.recv_into(buffer)
                in_flight.put((time.perf_counter(), buffer, size))
                if size == 0:
                    return

        threading.Thread(target=read, daemon=True).start()
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for read_at, buffer, size in iter(in_flight.get, None):
                if (early := read_at + self.delay_seconds - time.perf_counter()) > 0:
                    time.sleep(early)
                if size == 0:
                    break
                sink.sendall(buffer[:size])
                self._spare_buffers.append(buffer)
                if size >= BULK_BYTES:
                    self.bulk.append(Delivery(read_at, time.perf_counter(), size))
            sink.shutdown(socket.SHUT_WR)

    def _buffer(self) -> memoryview:
        try:
            return self._spare_buffers.pop()
        except IndexError:
            return memoryview(bytearray(READ_BYTES))
