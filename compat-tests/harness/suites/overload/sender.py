"""A client that sends whatever the broker will take, and never reads."""

import socket

from harness.suites.disks.wire import Connection


class Sender:
    """Repeats `data`, up to about `most` bytes."""

    def __init__(self, connection: Connection, data: bytes, most: int) -> None:
        self.sent = 0
        self.closed = False
        self._socket = connection.socket
        self._data = memoryview(data)
        self._most = most
        # Hundreds of full-grown send buffers would press on the kernel's memory for all of TCP.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)
        self._socket.setblocking(False)

    def push(self) -> None:
        """Sends what fits now."""
        try:
            while not self.closed and self.sent < self._most:
                self.sent += self._socket.send(self._data[self.sent % len(self._data) :])
        except BlockingIOError:
            pass
        except ConnectionError:
            self.closed = True
