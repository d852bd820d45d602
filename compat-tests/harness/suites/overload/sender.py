"""A client that sends whatever the broker will take, and never reads."""

import select
import socket
from contextlib import suppress

from harness.suites.disks.wire import Connection


class Sender:
    """Sends `data` over and over, up to about `most` bytes in all."""

    def __init__(self, connection: Connection, data: bytes, most: int) -> None:
        self.sent = 0
        self._socket = connection.socket
        self._data = memoryview(data)
        self._most = most
        # Use a small send buffer, or hundreds of them would exhaust the kernel's memory for TCP.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)
        self._socket.setblocking(False)

    def push(self) -> None:
        """Sends as much as the socket accepts without blocking."""
        with suppress(BlockingIOError, ConnectionError):
            while self.sent < self._most:
                self.sent += self._socket.send(self._data[self.sent % len(self._data) :])

    @property
    def closed(self) -> bool:
        """Whether the broker has closed the connection."""
        poll = select.poll()
        poll.register(self._socket, select.POLLRDHUP)
        return bool(poll.poll(0))
