"""A client that sends each request once, to one node. A library would retry, and hide errors."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from harness.expect import Failure, expect_equal, wait_until
from harness.suites.disks.batches import Producer, Stored, parse
from harness.suites.disks.wire import Api, Closed, Connection, Refused, array, sized, string

T = TypeVar("T")

UNKNOWN_TOPIC_OR_PARTITION, LEADER_NOT_AVAILABLE, NOT_LEADER, REQUEST_TIMED_OUT = 3, 5, 6, 7
COORDINATOR_LOADING, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR = 14, 15, 16
NOT_CONTROLLER, CONCURRENT_TRANSACTIONS, STORAGE_ERROR = 41, 51, 56
NOT_ENOUGH_REPLICAS, NOT_ENOUGH_REPLICAS_AFTER_APPEND = 19, 20
RETRIABLE = {
    *(NOT_ENOUGH_REPLICAS, NOT_ENOUGH_REPLICAS_AFTER_APPEND),
    *(UNKNOWN_TOPIC_OR_PARTITION, LEADER_NOT_AVAILABLE, NOT_LEADER, REQUEST_TIMED_OUT),
    *(COORDINATOR_LOADING, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR),
    *(NOT_CONTROLLER, CONCURRENT_TRANSACTIONS, STORAGE_ERROR),
}
_TIMEOUT_MS = struct.pack(">i", 30_000)


class Place(NamedTuple):
    topic: str
    partition: int = 0

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"

    def encode(self, fields: bytes = b"") -> bytes:
        """Encodes an array of this one topic, holding this one partition followed by `fields`."""
        return array([string(self.topic) + array([struct.pack(">i", self.partition) + fields])])


class Client(Connection):
    def create_topic(
        self,
        topic: str,
        partitions: int = 1,
        settings: Mapping[str, str] | None = None,
        replicas: Sequence[int] = (),
    ) -> None:
        """Creates a topic. With `replicas`, leader first, it has one partition on those nodes."""
        assignments = [bytes(4) + array([node.to_bytes(4) for node in replicas])] * bool(replicas)
        configs = [string(name) + string(value) for name, value in (settings or {}).items()]
        counts = struct.pack(">ih", -1 if replicas else partitions, -1)
        body = array([string(topic) + counts + array(assignments) + array(configs)])
        reply = self.ask(Api.CREATE_TOPICS, 4, body + _TIMEOUT_MS + b"\0")
        reply.take(8), reply.string()  # throttle time, one topic, its name
        reply.expect_no_error(reply.integer(2), reply.string())

    def delete_topic(self, topic: str) -> None:
        reply = self.ask(Api.DELETE_TOPICS, 3, array([string(topic)]) + _TIMEOUT_MS)
        reply.take(8), reply.string()  # throttle time, one topic, its name
        reply.expect_no_error()

    def delete_records(self, place: Place, before: int) -> None:
        reply = self.ask(Api.DELETE_RECORDS, 1, place.encode(before.to_bytes(8)) + _TIMEOUT_MS)
        reply.take(4)  # throttle time
        reply.skip_to_only_partition()
        reply.take(8)  # the log start offset
        reply.expect_no_error()

    def elect_preferred_leader(self, place: Place) -> None:
        reply = self.ask(Api.ELECT_LEADERS, 1, b"\0" + place.encode() + _TIMEOUT_MS)
        reply.take(4)  # throttle time
        reply.expect_no_error()
        reply.skip_to_only_partition()
        reply.expect_no_error()

    def produce(self, place: Place, batch: bytes, transactional_id: str | None = None) -> int:
        """Produces `batch` with acks=all, and returns its base offset."""
        body = string(transactional_id) + b"\xff\xff" + _TIMEOUT_MS + place.encode(sized(batch))
        reply = self.ask(Api.PRODUCE, 8, body)
        reply.skip_to_only_partition()
        code, offset = reply.integer(2), reply.integer(8)
        reply.take(16)  # log append time, log start offset
        for _ in reply.elements():
            reply.take(4), reply.string()  # a bad record's index, and what is wrong with it
        reply.expect_no_error(code, f"for {place} {reply.string()}")
        return offset

    def fetch(self, place: Place, offset: int, max_bytes: int = 1 << 20) -> list[Stored]:
        """Fetches without waiting, so an empty result means that `offset` is the end of the log."""
        reply = self.ask(Api.FETCH, 6, fetch_request(place, offset, max_bytes))
        reply.take(4)  # throttle time
        reply.skip_to_only_partition()
        reply.expect_no_error(reply.integer(2), f"for {place} at offset {offset}")
        reply.take(24)  # high watermark, last stable offset, log start offset
        for _ in reply.elements():
            reply.take(16)  # an aborted transaction
        return list(parse(reply.take(max(reply.integer(4), 0))))

    def find_coordinator(self, key: str, *, transactional: bool = False) -> int:
        """Sends FindCoordinator, and returns the coordinator's node id.

        The first such request creates the coordinator's internal topic.
        """
        reply = self.ask(Api.FIND_COORDINATOR, 2, string(key) + bytes([transactional]))
        reply.take(4)  # throttle time
        reply.expect_no_error()
        reply.string()  # error message
        return reply.integer(4)

    def commit(self, group: str, place: Place, offset: int) -> None:
        outside_the_group = struct.pack(">i", -1) + string("")
        offsets = place.encode(offset.to_bytes(8) + string(""))
        reply = self.ask(Api.OFFSET_COMMIT, 5, string(group) + outside_the_group + offsets)
        reply.take(4)  # throttle time
        reply.skip_to_only_partition()
        reply.expect_no_error()

    def committed(self, group: str, place: Place) -> int:
        reply = self.ask(Api.OFFSET_FETCH, 1, string(group) + place.encode())
        reply.skip_to_only_partition()
        offset = reply.integer(8)
        reply.string()  # metadata
        reply.expect_no_error()
        return offset

    def init_producer(self, transactional_id: str) -> Producer:
        timeout_ms = struct.pack(">i", 600_000)
        reply = self.ask(Api.INIT_PRODUCER_ID, 1, string(transactional_id) + timeout_ms)
        reply.take(4)  # throttle time
        reply.expect_no_error()
        return Producer(transactional_id, reply.integer(8), reply.integer(2))

    def add_to_transaction(self, producer: Producer, place: Place) -> None:
        reply = self.ask(Api.ADD_PARTITIONS_TO_TXN, 1, _identify(producer) + place.encode())
        reply.take(4)  # throttle time
        reply.skip_to_only_partition()
        reply.expect_no_error()

    def commit_transaction(self, producer: Producer) -> None:
        reply = self.ask(Api.END_TXN, 1, _identify(producer) + b"\1")
        reply.take(4)  # throttle time
        reply.expect_no_error()

    def api_versions(self) -> dict[int, range]:
        reply = self.ask(Api.API_VERSIONS, 0, b"")
        reply.expect_no_error()
        return {
            reply.integer(2): range(reply.integer(2), reply.integer(2) + 1)
            for _ in reply.elements()
        }


def fetch_request(place: Place, offset: int, max_bytes: int) -> bytes:
    """Encodes the body of a Fetch v6 request for one partition."""
    limits = struct.pack(">iiiib", -1, 0, 0, max_bytes, 0)
    return limits + place.encode(struct.pack(">qqi", offset, -1, max_bytes))


def _identify(producer: Producer) -> bytes:
    return string(producer.transactional_id) + struct.pack(">qh", producer.id, producer.epoch)


def is_served(port: int, source: str | None = None) -> bool:
    """Whether a new connection gets a response to ApiVersions."""
    try:
        with Client(port, source) as client:
            return bool(client.api_versions())
    except Closed:
        return False


def refusal(request: Callable[[], object]) -> Refused | None:
    try:
        request()
    except Refused as refused:
        return refused
    return None


def error_code(request: Callable[[], object]) -> int:
    refused = refusal(request)
    return refused.code if refused else 0


def expect_refusal(request: Callable[[], object], code: int, what: str, within: int = 1) -> None:
    """Repeats `request`, at most `within` times, until it fails. The error must be `code`."""
    first = next(filter(None, (error_code(request) for _ in range(within))), 0)
    expect_equal(first, code, f"the error code of {what}")


def retrying(request: Callable[[], T]) -> T:
    """Repeats `request` after each retriable error, as a client library does."""
    answers: list[T] = []
    last: Refused | None = None

    def settled() -> bool:
        nonlocal last
        last = refusal(lambda: answers.append(request()))
        return last is None or last.code not in RETRIABLE

    try:
        wait_until(settled, "an answer that is not a retriable error", seconds=60)
    except Failure as failure:
        if last is None:
            raise
        failure.args = (f"{failure}, after {last}",)
        raise
    if last is not None:
        raise last
    return answers[0]
