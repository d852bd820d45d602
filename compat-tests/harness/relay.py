"""A proxy in front of one broker, with which a check can hold, forward or drop Produce requests."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from harness.broker import Settings, free_port
from harness.expect import wait_until

_PRODUCE = bytes(2)
_API_KEY = slice(4, 6)


class Link:
    """A client's connection to the relay, and the relay's matching connection to the broker."""

    def __init__(self, client: socket.socket, broker: socket.socket) -> None:
        self.client = client
        self._broker = broker
        self._turn = threading.Lock()

    def exchange(self, request: bytes) -> bytes:
        """Sends `request` to the broker. The response is returned, not sent to the client."""
        with self._turn:
            self._broker.sendall(request)
            return _read_frame(self._broker)

    def cut(self) -> None:
        for each in (self.client, self._broker):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@dataclass(frozen=True)
class Held:
    """A Produce request that the client has sent, and the broker has not seen."""

    link: Link
    frame: bytes

    def forward(self) -> bytes:
        return self.link.exchange(self.frame)


class Relay:
    """The proxy.

    It awaits each response before it reads a connection's next request, so it cannot carry
    `acks=0`.
    """

    def __init__(self, listener: socket.socket) -> None:
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self.broker_port: int | None = None
        """The port to forward to. While it is None, each new connection is closed at once."""
        self.holding = False
        """Whether Produce requests are held for `take`. Other requests are always forwarded."""
        self._listener = listener
        self._held: list[Held] = []

    @property
    def settings(self) -> Settings:
        """The broker settings that make a broker advertise the relay's address to its clients."""
        return {"advertised.listeners": f"PLAINTEXT://{self.address}"}

    def take(self) -> Held:
        """Waits for the next request that is held."""
        wait_until(lambda: bool(self._held), "the client to send a Produce request", seconds=30)
        return self._held.pop(0)

    def accept_all(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            if self.broker_port is None:
                return
            with socket.create_connection(("127.0.0.1", self.broker_port)) as broker:
                link = Link(client, broker)
                while True:
                    request = _read_frame(client)
                    if self.holding and request[_API_KEY] == _PRODUCE:
                        self._held.append(Held(link, request))
                    else:
                        client.sendall(link.exchange(request))


@contextmanager
def relaying() -> Iterator[Relay]:
    with socket.create_server(("127.0.0.1", free_port())) as listener:
        relay = Relay(listener)
        threading.Thread(target=relay.accept_all, daemon=True).start()
        try:
            yield relay
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _read_frame(source: socket.socket) -> bytes:
    """Reads one frame, and returns it with its length prefix."""
    length = _read(source, 4)
    return length + _read(source, int.from_bytes(length))


def _read(source: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = source.recv(size - len(data))
        if not more:
            raise ConnectionError("end of stream")
        data += more
    return data
