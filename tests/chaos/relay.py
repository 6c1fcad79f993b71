"""A link that can be delayed, throttled, cut and dropped."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, host: str, target: str) -> None:
        self.listener = socket.create_server((host, 0))
        self.address = f"{host}:{self.listener.getsockname()[1]}"
        self.target = (host, int(target.rsplit(":", 1)[1]))
        self.delay_seconds = 0.0
        self.cut_until = 0.0
        self.bytes_a_second = float("inf")
        self.ends: set[socket.socket] = set()
        threading.Thread(target=self.accept, daemon=True).start()

    def drop(self) -> None:
        for end in list(self.ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept(self) -> None:
        while True:
            threading.Thread(target=self.join, args=(self.listener.accept()[0],), daemon=True).start()

    def join(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(self.target) as far:
            self.ends |= {near, far}
            back = threading.Thread(target=self.carry, args=(far, near), daemon=True)
            back.start()
            self.carry(near, far)
            back.join()
            self.ends -= {near, far}

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(16384):
                time.sleep(self.delay_seconds + len(data) / self.bytes_a_second)
                time.sleep(max(0.0, self.cut_until - time.monotonic()))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
