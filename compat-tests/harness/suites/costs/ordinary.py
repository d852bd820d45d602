"""Ordinary requests, from which the checks build both their state and their load."""

from collections.abc import Iterable, Sequence
from typing import Any

from harness.suites.costs.messages import Fields, Repeated, Request
from harness.suites.costs.peer import Peer
from harness.suites.disks.batches import batch, record_head
from harness.suites.overload import compressed
from harness.suites.overload.compressed import MIB

TIMEOUT_MS = 60_000
TOPIC_RESOURCE, SUBSCRIPTION_RESOURCE, GROUP_RESOURCE = 2, 16, 32
HOUR_MS = 3_600_000
LONG_SESSIONS = {
    f"group.{kind}.{name}": str(HOUR_MS)
    for kind in ("consumer", "share", "streams")
    for name in ("session.timeout.ms", "max.session.timeout.ms")
}
"""Settings that keep members in consumer, share and streams groups for an hour of silence."""
PROMPT_ASSIGNMENTS = {
    "group.share.assignment.interval.ms": "0",
    "group.streams.assignment.interval.ms": "0",
    "group.streams.initial.rebalance.delay.ms": "0",
}
"""Settings under which each join of a share or streams group computes an assignment at once."""
_GZIP = 1


def create_topics(peer: Peer, names: Sequence[str], partitions: int = 1) -> None:
    for start in range(0, len(names), 500):
        topics = [new_topic(name, partitions) for name in names[start : start + 500]]
        peer.call(Request("CreateTopics", 4, {"Topics": topics}))


def new_topic(name: str, partitions: int = 1, **more: Any) -> Fields:
    return {"Name": name, "NumPartitions": partitions, "ReplicationFactor": -1, **more}


def fill(peer: Peer, topic: str, partitions: int, records: bytes) -> None:
    """Appends `records` to each partition."""
    for start in range(0, partitions, 50):
        indexes = range(start, min(start + 50, partitions))
        peer.call_patiently(produce(topic, indexes, records))


def produce(topic: str, partitions: Iterable[int], records: bytes) -> Request:
    data = [{"Index": index, "Records": records} for index in partitions]
    return produce_to([{"Name": topic, "PartitionData": data}])


def produce_to(topics: object) -> Request:
    return Request("Produce", 9, {"Acks": -1, "TimeoutMs": TIMEOUT_MS, "TopicData": topics})


def gzip_batch(mebibytes: int) -> bytes:
    """Returns a gzip batch of one record, which holds `mebibytes` of zeros."""
    return batch(compressed.gzip(record_head(mebibytes * MIB - 1), mebibytes), _GZIP)


def fetch(topic: str, offsets: Sequence[int], **more: Any) -> Request:
    """Builds a Fetch with a default consumer's limits. `offsets` has one for each partition."""
    partitions = [
        {"Partition": index, "FetchOffset": offset, "PartitionMaxBytes": MIB}
        for index, offset in enumerate(offsets)
    ]
    return fetch_from([{"Topic": topic, "Partitions": partitions}], **more)


def fetch_from(topics: object, **more: Any) -> Request:
    fields = {"MaxWaitMs": 500, "MinBytes": 1, "MaxBytes": 50 * MIB, "Topics": topics}
    return Request("Fetch", 12, {**fields, **more})


def join(group: str, metadata: bytes = b"", version: int = 3, **more: Any) -> Request:
    """Builds a JoinGroup whose session outlasts any check.

    Up to version 3, a new member joins in one request, without MEMBER_ID_REQUIRED.
    """
    fields = {
        "GroupId": group,
        "SessionTimeoutMs": 1_800_000,
        "RebalanceTimeoutMs": 1_800_000,
        "ProtocolType": "costs",
        "Protocols": [{"Name": "first", "Metadata": metadata}],
    }
    return Request("JoinGroup", version, {**fields, **more})


def sync(group: str, joined: Fields, assignment: bytes = b"") -> Request:
    """Builds the SyncGroup of a group's only member, whose JoinGroup response is `joined`."""
    member = {"MemberId": joined["MemberId"]}
    fields = {"GroupId": group, "GenerationId": joined["GenerationId"], **member}
    assignments = [{**member, "Assignment": assignment}]
    return Request("SyncGroup", 3, {**fields, "Assignments": assignments})


def subscribe(group: str, member: str, **more: Any) -> Request:
    """The first heartbeat of a member that uses the consumer protocol."""
    fields = {
        "GroupId": group,
        "MemberId": member,
        "RebalanceTimeoutMs": TIMEOUT_MS,
        "TopicPartitions": [],
    }
    return Request("ConsumerGroupHeartbeat", 1, {**fields, **more})


def heartbeat(group: str, member: str, epoch: int) -> Request:
    fields = {"GroupId": group, "MemberId": member, "MemberEpoch": epoch}
    return Request("ConsumerGroupHeartbeat", 1, fields)


def set_retention(topics: Iterable[str], milliseconds: int) -> Request:
    configs = [{"Name": "retention.ms", "Value": str(milliseconds)}]
    resources = [
        {"ResourceType": TOPIC_RESOURCE, "ResourceName": name, "Configs": configs}
        for name in topics
    ]
    return Request("IncrementalAlterConfigs", 1, {"Resources": resources})


def topic_id(peer: Peer, topic: str) -> bytes:
    described = peer.call_patiently(Request("Metadata", 12, {"Topics": [{"Name": topic}]}))
    return bytes(described["Topics"][0]["TopicId"])


def configure(resource_type: int, name: str, settings: Fields, count: int = 0) -> Request:
    """Sets one resource's settings or, with a `numbered` name, those of `count` resources."""
    configs = [{"Name": key, "Value": value} for key, value in settings.items()]
    resource = {"ResourceType": resource_type, "ResourceName": name, "Configs": configs}
    resources = Repeated(resource, count) if count else [resource]
    return Request("IncrementalAlterConfigs", 1, {"Resources": resources})
