"""Proxies on loopback: one for HTTP, and one that shows what a client sends."""

import select
import socket
from collections.abc import Iterator
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Proxy(ThreadingTCPServer):
    """An HTTP proxy that takes every host to be loopback."""

    daemon_threads = True

    def __init__(self, *ports: int) -> None:
        """Takes the only ports to which it will connect."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port: int = self.server_address[1]
        self.ports = ports
        self.targets: set[str] = set()
        """The HOST:PORT of every request."""


class _Handler(StreamRequestHandler):
    server: Proxy

    def handle(self) -> None:
        method, target, version = self.rfile.readline().decode().split()
        headers = b"".join(iter(self.rfile.readline, b"\r\n"))
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.server.targets.add(url.netloc)
        if url.port not in self.server.ports:
            return
        with socket.create_connection(("127.0.0.1", url.port)) as origin, suppress(ConnectionError):
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                origin.sendall(f"{method} {url.path} {version}\r\n".encode() + headers + b"\r\n")
            for _ in _forward(self.connection, origin):
                pass


class Tap(ThreadingTCPServer):
    """Forwards connections to a port, and keeps what passes."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _TapHandler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.port = port
        self.seen = bytearray()


class _TapHandler(StreamRequestHandler):
    server: Tap

    def handle(self) -> None:
        target = "127.0.0.1", self.server.port
        with socket.create_connection(target) as origin, suppress(ConnectionError):
            for data in _forward(self.connection, origin):
                self.server.seen += data


def _forward(one: socket.socket, other: socket.socket) -> Iterator[bytes]:
    """Copies in both directions until one side closes, and yields each piece before sending it."""
    peers = {one: other, other: one}
    while True:
        (sender, *_), _, _ = select.select(list(peers), [], [])
        if not (data := sender.recv(65536)):
            return
        yield data
        peers[sender].sendall(data)
