"""An HTTP proxy on loopback that makes an S3 server slow, faulty or absent, and counts its use.

It passes each request's target and headers on unchanged, Host included, so that signatures hold.
It holds one whole body at a time for each connection, and has a thread for each.
"""

import http.client
import random
import socket
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import unquote

from harness.broker import free_port

MAX_CONNECTIONS = 512
_DISCARD_STEP = 64 << 10
_ERROR_CODES = {500: "InternalError", 503: "SlowDown"}


class Fault(Enum):
    ERROR = auto()
    """Responds with 500 or 503, and does not pass the request on."""
    ERROR_AFTER_EFFECT = auto()
    """Passes the request on, and responds with 500 or 503 all the same."""
    HANG = auto()
    """Holds the request until the conditions change, and then closes its connection."""
    CUT = auto()
    """Closes the connection halfway through the body of the response to a GET."""
    CORRUPT = auto()
    """Changes one byte of an object on its way to the client."""


@dataclass(frozen=True)
class Conditions:
    latency_seconds: float = 0
    faults: tuple[Fault, ...] = ()
    share: float = 1
    """The share of the requests that suffer one of `faults`, among those that it can apply to."""
    refusing: bool = False
    """Nothing listens on the port, and the open connections are closed."""
    discarding: bool = False
    """The upload of a segment's piece succeeds, and is not passed on."""


HEALTHY = Conditions()


class Target(NamedTuple):
    method: str
    key: str
    """It is empty in a request for the bucket itself, such as a listing."""


@dataclass
class Traffic:
    requests: Counter[Target]
    body_bytes: Counter[Target]
    """The sizes of the request's and the response's bodies, where the server reported success."""
    faults: Counter[Fault]


class Proxy:
    def __init__(self, server_port: int, seed: int = 0) -> None:
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.server_port = server_port
        self.conditions = HEALTHY
        self._random = random.Random(seed)
        self._changed = threading.Condition()
        """Its lock guards the conditions, the counts and the set of connections."""
        self._traffic = Traffic(Counter(), Counter(), Counter())
        self._connections: set[socket.socket] = set()
        self._listen()

    def impose(self, conditions: Conditions) -> None:
        """Applies `conditions` to the requests that arrive from now on."""
        with self._changed:
            was_refusing = self.conditions.refusing
            self.conditions = conditions
            self._changed.notify_all()
            if conditions.refusing and not was_refusing:
                for each in (self._listener, *self._connections):
                    with suppress(OSError):
                        each.shutdown(socket.SHUT_RDWR)
            elif was_refusing and not conditions.refusing:
                self._listen()

    def close(self) -> None:
        self.impose(Conditions(refusing=True))

    def traffic(self) -> Traffic:
        """Returns the counts since the start, or since `reset_traffic`."""
        with self._changed:
            now = self._traffic
            return Traffic(now.requests.copy(), now.body_bytes.copy(), now.faults.copy())

    def reset_traffic(self) -> None:
        with self._changed:
            self._traffic = Traffic(Counter(), Counter(), Counter())

    def admit(self, target: Target) -> Fault | None:
        """Counts a request and chooses its fault. Returns after the latency or the hang."""
        with self._changed:
            conditions = self.conditions
            self._traffic.requests[target] += 1
            possible = [fault for fault in conditions.faults if _applies(fault, target)]
            fault = None
            if possible and self._random.random() < conditions.share:
                fault = self._random.choice(possible)
                self._traffic.faults[fault] += 1
            if fault is Fault.HANG:
                self._changed.wait_for(lambda: self.conditions is not conditions)
        if conditions.latency_seconds:
            time.sleep(conditions.latency_seconds)
        return fault

    def count_bytes(self, target: Target, size: int) -> None:
        with self._changed:
            self._traffic.body_bytes[target] += size

    def draw(self, limit: int) -> int:
        return self._random.randrange(limit)

    def _listen(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=MAX_CONNECTIONS)
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while True:
                client, _ = listener.accept()
                with self._changed:
                    if self.conditions.refusing or len(self._connections) >= MAX_CONNECTIONS:
                        client.close()
                        continue
                    self._connections.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        server = http.client.HTTPConnection("127.0.0.1", self.server_port, timeout=60)
        with client, closing(server):
            with suppress(OSError, http.client.HTTPException):
                _Relay(self, client, server)
            with self._changed:
                self._connections.remove(client)


def _applies(fault: Fault, target: Target) -> bool:
    if fault is Fault.CORRUPT:
        return target.method == "GET" and bool(target.key)
    return fault is not Fault.CUT or target.method == "GET"


class _Relay(BaseHTTPRequestHandler):
    """Serves the requests of one connection. The constructor returns when that has ended."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(
        self, proxy: Proxy, client: socket.socket, upstream: http.client.HTTPConnection
    ) -> None:
        self._proxy = proxy
        self._upstream = upstream
        super().__init__(client, client.getpeername(), None)  # type: ignore[arg-type]

    def _relay(self) -> None:
        if "Transfer-Encoding" in self.headers:
            self.send_error(http.client.LENGTH_REQUIRED)
            return
        length = int(self.headers.get("Content-Length", 0))
        is_piece = self.command == "PUT" and self.path.rpartition("/")[2].isdigit()
        if is_piece and self._proxy.conditions.discarding:
            self._discard(length)
            return
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        _bucket, _, key = self.path.partition("?")[0].removeprefix("/").partition("/")
        target = Target(self.command, unquote(key))
        fault = self._proxy.admit(target)
        if fault is Fault.HANG:
            raise ConnectionAbortedError
        if fault is Fault.ERROR:
            self._respond_with_error()
            return
        response = self._forward(body)
        content = response.read()
        if response.status < 300:
            self._proxy.count_bytes(target, len(body) + len(content))
        if fault is Fault.ERROR_AFTER_EFFECT:
            self._respond_with_error()
        else:
            self._respond(response, content, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay  # noqa: N815

    def _discard(self, length: int) -> None:
        for left in range(length, 0, -_DISCARD_STEP):
            self.rfile.read(min(left, _DISCARD_STEP))
        self.send_response_only(http.client.OK)
        self.send_header("ETag", '"discarded"')
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _forward(self, body: bytes) -> http.client.HTTPResponse:
        upstream = self._upstream
        upstream.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
        for name, value in self.headers.items():
            upstream.putheader(name, value)
        upstream.endheaders(body)
        return upstream.getresponse()

    def _respond(
        self, response: http.client.HTTPResponse, content: bytes, fault: Fault | None
    ) -> None:
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if response.chunked:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if fault is Fault.CUT:
            content = content[: len(content) // 2]
            self.close_connection = True
        elif fault is Fault.CORRUPT and content and response.status < 300:
            at = self._proxy.draw(len(content))
            content = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        self.wfile.write(content)

    def _respond_with_error(self) -> None:
        status = list(_ERROR_CODES)[self._proxy.draw(len(_ERROR_CODES))]
        content = f"<Error><Code>{_ERROR_CODES[status]}</Code></Error>".encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
