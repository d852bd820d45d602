"""An HTTP proxy on loopback. It takes every host that a request names to be loopback."""

import select
import socket
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Proxy(ThreadingTCPServer):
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
            peers = {origin: self.connection, self.connection: origin}
            while True:
                (sender, *_), _, _ = select.select(list(peers), [], [])
                if not (data := sender.recv(65536)):
                    return
                peers[sender].sendall(data)
