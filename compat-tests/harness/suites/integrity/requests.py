"""The requests and batches that only these checks need."""

import struct
from collections.abc import Sequence

from harness.suites.disks.batches import Producer, batch, crc32c, plain_batch
from harness.suites.disks.client import Client
from harness.suites.disks.wire import Api, array, string, unsigned_varint

_DESCRIBE_CONFIGS, _INCREMENTAL_ALTER_CONFIGS = 32, 44
_ALTER_CLIENT_QUOTAS, _DESCRIBE_QUORUM = 49, 55
_TOPIC, _BROKER = b"\2", b"\4"
_TIMEOUT_MS = struct.pack(">i", 60_000)
_CHECKSUM, _PRODUCER = slice(17, 21), slice(43, 57)


class Admin(Client):
    def create_topics(self, topics: Sequence[str], node_id: int) -> None:
        """Creates the topics in one request, each with one partition whose only replica is
        `node_id`.
        """
        layout = struct.pack(">ih", -1, -1) + array([bytes(4) + array([node_id.to_bytes(4)])])
        body = array([string(topic) + layout + array([]) for topic in topics])
        reply = self.ask(Api.CREATE_TOPICS, 4, body + _TIMEOUT_MS + b"\0")
        reply.take(4)  # throttle time
        for _ in reply.elements():
            reply.string()  # the topic
            reply.expect_no_error(reply.integer(2), reply.string())

    def delete_topics(self, topics: Sequence[str]) -> None:
        reply = self.ask(Api.DELETE_TOPICS, 3, array([*map(string, topics)]) + _TIMEOUT_MS)
        reply.take(4)  # throttle time
        for _ in reply.elements():
            reply.string()  # the topic
            reply.expect_no_error()

    def set_topic_setting(self, topic: str, name: str, value: str) -> None:
        change = string(name) + b"\0" + string(value)
        body = array([_TOPIC + string(topic) + array([change])]) + b"\0"
        reply = self.ask(_INCREMENTAL_ALTER_CONFIGS, 0, body)
        reply.take(8)  # throttle time, one resource
        reply.expect_no_error(reply.integer(2), reply.string())

    def set_quotas(self, client_ids: Sequence[str]) -> None:
        change = array([string("producer_byte_rate") + struct.pack(">d?", 1e6, False)])
        entries = [array([string("client-id") + string(each)]) + change for each in client_ids]
        reply = self.ask(_ALTER_CLIENT_QUOTAS, 0, array(entries) + b"\0")
        reply.take(4)  # throttle time
        for _ in reply.elements():
            reply.expect_no_error(reply.integer(2), reply.string())
            reply.take(4), reply.string(), reply.string()  # one entity, its type and name

    def voter_ends(self) -> dict[int, int]:
        """Returns each voter's log end offset, as the active controller knows it."""
        topic = b"__cluster_metadata"
        # This version is flexible: a length is encoded plus one, and a zero byte means no tagged
        # fields.
        body = bytes([0, 2, len(topic) + 1]) + topic + struct.pack(">bi3x", 2, 0)
        reply = self.ask(_DESCRIBE_QUORUM, 0, body)
        reply.take(1)  # the header's tags
        reply.expect_no_error()
        reply.take(2 + len(topic) + 5)  # one topic, its name, one partition, its number
        reply.expect_no_error()
        reply.take(16)  # the leader, its epoch, the high watermark
        voters = (struct.unpack(">iqx", reply.take(13)) for _ in range(reply.integer(1) - 1))
        return dict(voters)

    def broker_settings(self, node_id: int) -> list[str]:
        """Each setting and each of its synonyms, as NAME=VALUE."""
        all_names = struct.pack(">i", -1)
        body = array([_BROKER + string(str(node_id)) + all_names]) + b"\1"
        reply = self.ask(_DESCRIBE_CONFIGS, 1, body)
        reply.take(8)  # throttle time, one resource
        reply.expect_no_error(reply.integer(2), reply.string())
        reply.take(1), reply.string()  # its type and name
        settings = []
        for _ in reply.elements():
            settings.append(f"{reply.string()}={reply.string()}")
            reply.take(3)  # whether it is read-only, its source, whether it is sensitive
            for _ in reply.elements():
                settings.append(f"{reply.string()}={reply.string()}")
                reply.take(1)  # the synonym's source
        return settings

    def init_idempotent_producer(self) -> int:
        """Returns the producer id. Its epoch is 0."""
        reply = self.ask(Api.INIT_PRODUCER_ID, 1, string(None) + _TIMEOUT_MS)
        reply.take(4)  # throttle time
        reply.expect_no_error()
        return reply.integer(8)

    def abort_transaction(self, producer: Producer) -> None:
        identity = string(producer.transactional_id) + struct.pack(">qh", *producer[1:])
        reply = self.ask(Api.END_TXN, 1, identity + b"\0")
        reply.take(4)  # throttle time
        reply.expect_no_error()


def idempotent_batch(producer_id: int, sequence: int) -> bytes:
    """Returns a batch in producer epoch 0, with one record whose value is its sequence number."""
    data = bytearray(plain_batch(str(sequence).encode()))
    data[_PRODUCER] = struct.pack(">qhi", producer_id, 0, sequence)
    data[_CHECKSUM] = crc32c(bytes(data[_CHECKSUM.stop :])).to_bytes(4)
    return bytes(data)


def keyed_batch(
    key: str, value: str | None, producer: Producer | None = None, sequence: int = -1
) -> bytes:
    """One record. Without a value, it is a tombstone."""
    null, no_headers = b"\1", b"\0"
    fields = bytes(3) + _sized(key.encode()) + (null if value is None else _sized(value.encode()))
    return batch(_sized(fields + no_headers), 0, producer, sequence)


def _sized(data: bytes) -> bytes:
    return unsigned_varint(2 * len(data)) + data
