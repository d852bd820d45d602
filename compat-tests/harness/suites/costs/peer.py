"""A connection that sends any request, and does not keep more of a large response than it needs."""

import socket
from contextlib import suppress
from typing import Any

from harness.expect import Failure
from harness.suites.costs.messages import Errors, Request
from harness.suites.disks.client import Client, retrying
from harness.suites.disks.wire import Closed, Refused

_DECODED_BYTES = 32 << 10
"""How much of a response `errors` decodes.

Decoding all of a large one in Python would take longer than the broker takes to produce it.
"""


class Peer(Client):
    def call(self, request: Request) -> dict[str, Any]:
        """Returns the response. Raises Refused if it has an error code anywhere."""
        self.send(request.encode())
        response = self.read_frame()
        errors = request.errors(response)
        if errors.codes:
            raise Refused(request.api, min(errors.codes), " ".join(errors.messages))
        return request.decode(response)

    def call_patiently(self, request: Request) -> dict[str, Any]:
        """Like `call`, but retries after each retriable error."""
        return retrying(lambda: self.call(request))

    def attempt(self, request: Request) -> Errors | None:
        """Returns the errors at the start of the response, or None if the broker hangs up."""
        try:
            self.send(request.encode())
            return self.errors(request)
        except Closed:
            return None

    def errors(self, request: Request) -> Errors:
        """Reads the whole response to `request`, and returns the errors at its start."""
        return request.errors(self.read_frame(keep=_DECODED_BYTES))

    def send(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except ConnectionError as error:
            raise Closed(f"the connection closed during a request: {error}") from error
        except TimeoutError as error:
            raise Failure(f"a request was not read in {self.socket.gettimeout()} s") from error

    def read_frame(self, keep: int | None = None) -> bytes:
        """Returns the first `keep` bytes of the next frame, or all of it."""
        size = int.from_bytes(self._receive(4, keep=4))
        return self._receive(size, size if keep is None else keep)

    def hang_up(self) -> None:
        """Shuts the socket down. Unlike closing it, this wakes a thread that is blocked on it."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _receive(self, size: int, keep: int) -> bytes:
        kept = bytearray()
        while size:
            try:
                more = self.socket.recv(min(size, 1 << 20))
            except ConnectionError as error:
                raise Closed(f"the connection closed before a response: {error}") from error
            except TimeoutError as error:
                raise Failure(f"no response came in {self.socket.gettimeout()} s") from error
            if not more:
                raise Closed("the connection closed before a response")
            kept += more[: max(keep - len(kept), 0)]
            size -= len(more)
        return bytes(kept)
