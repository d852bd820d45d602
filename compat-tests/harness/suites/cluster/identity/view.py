"""Asks one chosen node about its cluster. A client library would hide which node it had asked."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from harness.cluster import Node
from harness.suites.disks.wire import Api, Connection, Reply

_DESCRIBE_QUORUM = 55


class PartitionState(NamedTuple):
    leader: int
    leader_epoch: int
    isr: list[int]


@dataclass(frozen=True)
class Metadata:
    addresses: dict[int, str]
    """The address of each unfenced broker, by id."""
    topics: dict[str, PartitionState]
    """The state of each topic's partition 0, by topic name."""


@dataclass(frozen=True)
class QuorumState:
    leader: int
    leader_epoch: int
    directory_ids: dict[int, str]
    """The directory id of each voter, by node id."""


def metadata(node: Node) -> Metadata:
    with Connection(node.port) as connection:
        reply = connection.ask(Api.METADATA, 7, struct.pack(">i?", -1, False))
    reply.take(4)  # throttle time
    addresses = {}
    for _ in reply.elements():
        broker_id = reply.integer(4)
        addresses[broker_id] = f"{reply.string()}:{reply.integer(4)}"
        reply.string()  # rack
    reply.string(), reply.take(4)  # cluster id, controller id
    topics = {}
    for _ in reply.elements():
        reply.take(2)  # an error code
        name = reply.string()
        reply.take(1)  # whether it is internal
        states = dict(_partition(reply) for _ in reply.elements())
        topics[name] = states[0]
    return Metadata(addresses, topics)


def _partition(reply: Reply) -> tuple[int, PartitionState]:
    reply.take(2)  # the error code, which is ignored because leader -1 says the same
    index, leader, leader_epoch = struct.unpack(">iii", reply.take(12))
    _replicas, isr, _offline = ([reply.integer(4) for _ in reply.elements()] for _ in range(3))
    return index, PartitionState(leader, leader_epoch, sorted(isr))


def quorum(node: Node) -> QuorumState:
    """Sends DescribeQuorum v2.

    That version is flexible: a length is encoded plus one, and a zero byte ends each structure that
    has no tagged fields.
    """
    topic = b"__cluster_metadata"
    body = bytes([0, 2, len(topic) + 1]) + topic + struct.pack(">bi3x", 2, 0)
    with Connection(node.port) as connection:
        reply = connection.ask(_DESCRIBE_QUORUM, 2, body)
    reply.take(1)  # the header's tags
    _expect_no_error(reply)
    reply.take(1), reply.take(reply.integer(1) - 1)  # one topic, its name
    reply.take(5)  # one partition, its index
    _expect_no_error(reply)
    leader, leader_epoch, _high_watermark = struct.unpack(">iiq", reply.take(16))
    directory_ids = {}
    for _ in range(reply.integer(1) - 1):
        voter_id = reply.integer(4)
        directory_ids[voter_id] = reply.take(16).hex()
        reply.take(25)  # log end offset, two timestamps, tagged fields
    return QuorumState(leader, leader_epoch, directory_ids)


def _expect_no_error(reply: Reply) -> None:
    reply.expect_no_error()
    reply.take(max(reply.integer(1) - 1, 0))  # a message
