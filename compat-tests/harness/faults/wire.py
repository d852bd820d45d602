"""The five requests that the fault tests send to one chosen node.

A client library would pick the node itself, retry, and return cached results.
"""

import io
import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from harness.cluster import Node

FETCH, LIST_OFFSETS, METADATA, CREATE_TOPICS, DESCRIBE_QUORUM = 1, 2, 3, 19, 55
TIMEOUT_SECONDS = 2


class NoAnswer(Exception):
    """The node was not reached, or gave an error code."""


class Partition(NamedTuple):
    topic: str
    number: int
    leader: int
    in_sync: list[int]

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.number}"


class QuorumState(NamedTuple):
    controller_id: int
    term: int
    high_watermark: int


def partitions(node: Node) -> list[Partition]:
    """Returns the partitions of all topics, including internal ones, as `node` sees them."""
    reply = _ask(node, METADATA, 4, struct.pack(">i?", -1, False))
    reply.int32()  # throttle time
    for _ in range(reply.int32()):
        reply.int32(), reply.string(), reply.int32(), reply.string()  # id, host, port, rack
    reply.string(), reply.int32()  # cluster id, controller id
    found = []
    for _ in range(reply.int32()):
        reply.no_error()
        topic = reply.string()
        reply.integer(1)  # whether it is internal
        for _ in range(reply.int32()):
            reply.integer(2)  # the error code, which is ignored because leader -1 says the same
            number, leader = reply.int32(), reply.int32()
            reply.int32s()  # replicas
            found.append(Partition(topic, number, leader, reply.int32s()))
    return found


def end_offset(leader: Node, partition: Partition, *, committed: bool) -> int:
    """The last stable offset if `committed`, or else the high watermark."""
    body = struct.pack(">i?i", -1, committed, 1) + _string(partition.topic)
    reply = _ask(leader, LIST_OFFSETS, 2, body + struct.pack(">iiq", 1, partition.number, -1))
    reply.int32(), reply.int32(), reply.string()  # throttle time, one topic, its name
    reply.int32(), reply.int32()  # one partition, its number
    reply.no_error()
    reply.integer(8)  # timestamp
    return reply.integer(8)


def numbering(leader: Node, partition: Partition, offset: int) -> tuple[int, int, int]:
    """The producer id, epoch and sequence under which the record at `offset` is stored."""
    max_bytes = 1  # The first batch is sent whatever its size.
    body = struct.pack(">iiiibi", -1, 0, 0, max_bytes, 0, 1) + _string(partition.topic)
    body += struct.pack(">iiqi", 1, partition.number, offset, max_bytes)
    reply = _ask(leader, FETCH, 4, body)
    reply.int32(), reply.int32(), reply.string()  # throttle time, one topic, its name
    reply.int32(), reply.int32()  # one partition, its number
    reply.no_error()
    reply.take(16)  # high watermark, last stable offset
    reply.take(16 * max(reply.int32(), 0))  # aborted transactions
    reply.int32()  # the size of the batches
    base_offset, producer_id, epoch, base_sequence = struct.unpack(">q35xqhi", reply.take(57))
    return producer_id, epoch, base_sequence + offset - base_offset


def quorum_state(node: Node) -> QuorumState:
    topic = b"__cluster_metadata"
    # This version is flexible: a length is encoded plus one, and a zero byte means no tagged
    # fields.
    body = bytes([0, 2, len(topic) + 1]) + topic + struct.pack(">bi3x", 2, 0)
    reply = _ask(node, DESCRIBE_QUORUM, 0, body)
    reply.integer(1)  # the header's tags
    reply.no_error()
    reply.integer(1), reply.take(reply.integer(1) - 1)  # one topic, its name
    reply.integer(1), reply.int32()  # one partition, its number
    reply.no_error()
    return QuorumState(reply.int32(), reply.int32(), reply.integer(8))


def create_topic(node: Node, topic: str, replicas: Sequence[Sequence[int]]) -> None:
    """`replicas` has the node ids of each partition, with its leader first."""
    seconds = 30
    body = struct.pack(">i", 1) + _string(topic) + struct.pack(">ihi", -1, -1, len(replicas))
    for number, ids in enumerate(replicas):
        body += struct.pack(f">ii{len(ids)}i", number, len(ids), *ids)
    reply = _ask(
        node, CREATE_TOPICS, 4, body + struct.pack(">ii?", 0, seconds * 1000, False), seconds
    )
    reply.int32(), reply.int32(), reply.string()  # throttle time, one topic, its name
    reply.no_error()


class _Reply:
    def __init__(self, source: str, data: bytes) -> None:
        self._source = source
        self._data = io.BytesIO(data)

    def take(self, size: int) -> bytes:
        data = self._data.read(size)
        if len(data) != size:
            raise NoAnswer(f"{self._source} was cut short")
        return data

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), signed=True)

    def int32(self) -> int:
        return self.integer(4)

    def int32s(self) -> list[int]:
        return [self.int32() for _ in range(self.int32())]

    def string(self) -> str:
        return self.take(max(self.integer(2), 0)).decode()

    def no_error(self) -> None:
        if code := self.integer(2):
            raise NoAnswer(f"{self._source} has error code {code}")


def _ask(node: Node, key: int, version: int, body: bytes, seconds: int = TIMEOUT_SECONDS) -> _Reply:
    request = struct.pack(">hhi", key, version, 1) + _string("faults") + body
    source = f"{node.name}'s answer to API {key}"
    try:
        with socket.create_connection((node.host, node.port), seconds) as connection:
            connection.sendall(struct.pack(">i", len(request)) + request)
            with connection.makefile("rb") as stream:
                reply = _Reply(source, stream.read(int.from_bytes(stream.read(4))))
    except OSError as error:
        raise NoAnswer(f"{source} did not come: {error}") from error
    reply.int32()  # correlation id
    return reply


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()
