"""One connection to one broker, and the protocol's non-flexible encodings."""

import io
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Self

from harness.expect import Failure

TIMEOUT_SECONDS = 60


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    METADATA = 3
    OFFSET_COMMIT = 8
    OFFSET_FETCH = 9
    FIND_COORDINATOR = 10
    API_VERSIONS = 18
    CREATE_TOPICS = 19
    DELETE_TOPICS = 20
    DELETE_RECORDS = 21
    INIT_PRODUCER_ID = 22
    ADD_PARTITIONS_TO_TXN = 24
    END_TXN = 26
    ELECT_LEADERS = 43


class Closed(Failure):
    """The broker refused or closed the connection."""


class Refused(Failure):
    """The broker responded with an error code."""

    def __init__(self, request: str, code: int, message: str = "") -> None:
        super().__init__(f"{request} got error {code} {message}".strip())
        self.code = code


class Reply:
    def __init__(self, request: str, data: bytes) -> None:
        self._request = request
        self._data = io.BytesIO(data)

    def take(self, size: int) -> bytes:
        data = self._data.read(size)
        if len(data) != size:
            raise Failure(f"the answer to {self._request} is cut short")
        return data

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), signed=True)

    def string(self) -> str:
        return self.take(max(self.integer(2), 0)).decode()

    def elements(self) -> Iterator[int]:
        """Reads an array's length, and yields once per element. The caller reads the elements."""
        return iter(range(self.integer(4)))

    def skip_to_only_partition(self) -> None:
        """Reads past an array of one topic, its name, an array of one partition and its index."""
        self.take(4), self.string(), self.take(8)

    def expect_no_error(self, code: int | None = None, message: str = "") -> None:
        """Raises Refused unless the error code is 0. The code is read here unless it is given."""
        if code := self.integer(2) if code is None else code:
            raise Refused(self._request, code, message)


class Connection:
    def __init__(self, port: int, source: str | None = None) -> None:
        try:
            self.socket = socket.create_connection(
                ("127.0.0.1", port), TIMEOUT_SECONDS, (source, 0) if source else None
            )
        except ConnectionError as error:
            raise Closed(f"cannot connect to port {port}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def ask(self, key: int, version: int, body: bytes) -> Reply:
        request = f"{key.name if isinstance(key, Api) else f'API {key}'} v{version}"
        with _explained(request):
            self.socket.sendall(frame(key, version, body))
        return self.receive(request)

    def receive(self, request: str) -> Reply:
        with _explained(request):
            reply = Reply(request, self._read(int.from_bytes(self._read(4))))
        reply.take(4)  # correlation id
        return reply

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            more = self.socket.recv(size - len(data))
            if not more:
                raise ConnectionError("end of stream")
            data += more
        return bytes(data)


@contextmanager
def _explained(request: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        raise Closed(f"the connection closed during {request}: {error}") from error
    except TimeoutError as error:
        raise Failure(f"{request} had no answer in {TIMEOUT_SECONDS} s") from error


def frame(key: int, version: int, body: bytes) -> bytes:
    """Frames a request.

    In a flexible version, `body` must begin with the header's tagged fields.
    """
    return sized(struct.pack(">hhi", key, version, 1) + string("bare") + body)


def sized(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def string(text: str | None) -> bytes:
    return b"\xff\xff" if text is None else struct.pack(">h", len(text)) + text.encode()


def array(elements: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(elements)) + b"".join(elements)


def unsigned_varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + unsigned_varint(number >> 7)
