"""What a fixture holds: an early part that is in the metadata snapshot, and a late part."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialAlteration,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)
from confluent_kafka.cimpl import NewPartitions

from harness.expect import expect_equal, wait_until
from harness.segments import CODECS
from harness.suites.importing.client import quotas, records, topics
from harness.suites.importing.client.records import numbered, send
from harness.suites.importing.client.site import (
    LONGER_THAN_A_CHECK_MS,
    SECONDS,
    Options,
    Site,
    answered,
    results,
)
from harness.suites.upgrade.client import CLOCK_MS

PASSWORDS = {"alice": "alice-secret", "bob": "bob-secret"}
TRANSACTIONAL_IDS = "finished", "open"
CONFIGURED_GROUP = "live-consumer"
_CONSUMER_PROTOCOL = {"group.protocol": "consumer"}
_LONG_SESSION = {
    "session.timeout.ms": LONGER_THAN_A_CHECK_MS,
    "max.poll.interval.ms": LONGER_THAN_A_CHECK_MS,
}
GROUPS: dict[str, tuple[str, Options]] = {
    "empty-classic": ("orders", {}),
    "empty-consumer": ("orders", _CONSUMER_PROTOCOL),
    "live-classic": ("orders", {"group.instance.id": "static", **_LONG_SESSION}),
    "live-consumer": ("^ord.*", _CONSUMER_PROTOCOL),
}
"""The subscription and settings of each group that has had a member."""
TRANSACTIONAL_GROUP = "transactional"

_HOUR_MS = 3_600_000
_KEPT = {"retention.ms": "-1"}
_SEGMENTED = {**_KEPT, "segment.ms": str(_HOUR_MS), "index.interval.bytes": "100"}
_COMPACTED = {**_SEGMENTED, "cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}
_ORDERS_PARTITIONS = 2
_ORDERS_IN_A_BATCH = 3

_TOPIC, _GROUP = ResourceType.TOPIC, ResourceType.GROUP
_LITERAL, _PREFIXED = ResourcePatternType.LITERAL, ResourcePatternType.PREFIXED
_READ, _WRITE = AclOperation.READ, AclOperation.WRITE
_ALLOW, _DENY = AclPermissionType.ALLOW, AclPermissionType.DENY
_SHA_256, _SHA_512 = ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512
_REVOKED = _TOPIC, "ledger", _LITERAL, "User:alice", "*", _WRITE, _ALLOW


def write_early(site: Site) -> None:
    admin = site.admin()
    acls = [
        AclBinding(_TOPIC, "ord", _PREFIXED, "User:alice", "*", _READ, _ALLOW),
        AclBinding(_GROUP, "*", _LITERAL, "User:*", "192.0.2.1", AclOperation.ALL, _DENY),
        AclBinding(*_REVOKED),
    ]
    results(admin.create_acls(acls))
    _set_password(site, "alice", _SHA_256, PASSWORDS["alice"])
    _set_password(site, "alice", _SHA_512, PASSWORDS["alice"])
    _set_password(site, "carol", _SHA_256, "deleted later")
    quotas.alter(site, {"user": "alice"}, "producer_byte_rate", 1_000_000)
    quotas.alter(site, {"user": None, "client-id": "batch"}, "request_percentage", 12.5)
    topics.configure(site, ResourceType.BROKER, "1", {"log.retention.ms": "-1"})
    topics.configure(site, _GROUP, CONFIGURED_GROUP, {"consumer.session.timeout.ms": "60000"})
    # Create topics last: their metadata records are large, and so trigger a snapshot that holds all
    # the above.
    topics.create(
        site,
        {
            "orders": (_ORDERS_PARTITIONS, {**_SEGMENTED, "max.message.bytes": "500000"}),
            "compacted": (1, _COMPACTED),
            **dict.fromkeys(("trimmed", "ledger"), (1, _SEGMENTED)),
            **dict.fromkeys(("codecs", "recreated", "deleted", "grown"), (1, _KEPT)),
        },
    )

    producer = site.producer()
    for hour in 0, 0, 2, 2:
        _write_orders(producer, hour)
    for hour in 0, 2, 4:
        send(producer, "trimmed", numbered(f"hour-{hour}", 4), timestamp=_at(hour))
    for topic in "recreated", "deleted", "grown":
        send(producer, topic, numbered("early", 3), timestamp=_at(0))
    for codec in CODECS:
        options = {"compression.type": codec, "enable.idempotence": False, "linger.ms": 100}
        pairs = [*numbered(f"{codec}-{'a' * 40}", 4), (None, ""), ("", None)]
        send(_connected(site.producer(options), "codecs"), "codecs", pairs, timestamp=_at(0))
    _write_compacted(site, producer)


@contextmanager
def write_late(site: Site) -> Iterator[None]:
    """Writes the late part.

    During the block, two groups have a member and a transaction is open.
    """
    _amend_metadata(site)
    producer = site.producer()
    _write_orders(producer, hour=4)
    send(producer, "recreated", numbered("late", 2), timestamp=_at(4))
    admin = site.admin()
    answered(lambda: results(admin.delete_records([TopicPartition("trimmed", 0, 6)])))

    members = {group: _read_orders(site, group) for group in GROUPS}
    for group, member in members.items():
        if group.startswith("empty-"):
            member.close()

    finished = site.transactor("finished")
    _begin(site, finished, "committed", hour=0, offset=1)
    finished.commit_transaction(SECONDS)
    _begin(site, finished, "aborted", hour=2, offset=2)
    finished.abort_transaction(SECONDS)
    _begin(site, finished, "recommitted", hour=4, offset=3)
    finished.commit_transaction(SECONDS)
    wait_until(lambda: "recommitted-1" in records.values(site, "ledger"), "the last marker")
    unfinished = site.transactor("open")
    _begin(site, unfinished, "open", hour=6, offset=4)
    send(producer, "ledger", numbered("behind-open", 1), timestamp=_at(6))
    visible: list[str | None] = ["committed-0", "committed-1", "recommitted-0", "recommitted-1"]
    expect_equal(records.values(site, "ledger"), visible, "what is committed in ledger")
    yield


def _amend_metadata(site: Site) -> None:
    """Adds, changes and removes things of each kind that the snapshot holds."""
    topics.delete(site, "deleted")
    topics.delete(site, "recreated")
    topics.create(site, {"recreated": (1, {**_KEPT, "compression.type": "zstd"})})
    admin = site.admin()
    # The new partition stays unwritten.
    results(admin.create_partitions([NewPartitions("grown", 2)]))
    changes = {"max.message.bytes": None, "retention.bytes": "1000000000"}
    topics.configure(site, _TOPIC, "orders", changes)
    topics.configure(site, ResourceType.BROKER, "1", {"message.max.bytes": "2000000"})
    topics.configure(site, _GROUP, CONFIGURED_GROUP, {"consumer.heartbeat.interval.ms": "6000"})
    results(admin.delete_acls([AclBindingFilter(*_REVOKED)]))
    bobs = AclBinding(
        ResourceType.TRANSACTIONAL_ID, "b", _PREFIXED, "User:bob", "*", _WRITE, _ALLOW
    )
    results(admin.create_acls([bobs]))
    _set_password(site, "bob", _SHA_512, PASSWORDS["bob"])
    _alter_user(site, UserScramCredentialDeletion("carol", _SHA_256))
    quotas.alter(site, {"user": "bob"}, "consumer_byte_rate", 2_000_000)


def _at(hour: int) -> int:
    """Returns a timestamp at `hour` of the day before CLOCK_MS. A two-hour step rolls a segment."""
    return CLOCK_MS + (hour - 24) * _HOUR_MS


def _connected(producer: Producer, topic: str) -> Producer:
    """Fetches the topic's metadata first, so that records sent together share a batch."""
    producer.list_topics(topic, SECONDS)
    return producer


def _write_orders(producer: Producer, hour: int) -> None:
    for partition in range(_ORDERS_PARTITIONS):
        pairs = numbered(f"order-{partition}-hour-{hour}", _ORDERS_IN_A_BATCH)
        send(producer, "orders", pairs, partition, _at(hour))


def _write_compacted(site: Site, producer: Producer) -> None:
    """Leaves gaps and tombstones in compacted segments, and a repeated key in the active one."""
    send(producer, "compacted", numbered("first", 8), timestamp=_at(0))
    send(producer, "compacted", numbered("second", 8)[::3], timestamp=_at(2))
    send(producer, "compacted", [("key-1", None), ("key-7", None)], timestamp=_at(2))
    send(producer, "compacted", [("active", "older"), ("active", "newer")], timestamp=_at(4))
    left = ["first-2", "first-4", "first-5", "second-0", "second-3", "second-6", None, None]
    wait_until(lambda: records.values(site, "compacted") == [*left, "older", "newer"], "compaction")


def _read_orders(site: Site, group: str) -> Consumer:
    """Commits a different offset for each group and partition."""
    subscription, options = GROUPS[group]
    member = site.consumer(group, options)
    member.subscribe([subscription])
    records.take(member, 1)
    first = 2 * list(GROUPS).index(group) + 1
    offsets = [
        TopicPartition("orders", partition, first + partition, f"by {group}")
        for partition in range(_ORDERS_PARTITIONS)
    ]
    answered(lambda: member.commit(offsets=offsets, asynchronous=False))
    return member


def _begin(site: Site, producer: Producer, label: str, hour: int, offset: int) -> None:
    producer.begin_transaction()
    send(producer, "ledger", numbered(label, 2), timestamp=_at(hour))
    with closing(site.consumer(TRANSACTIONAL_GROUP)) as consumer:
        group = consumer.consumer_group_metadata()
        producer.send_offsets_to_transaction([TopicPartition("orders", 0, offset)], group, SECONDS)


def _set_password(site: Site, user: str, mechanism: ScramMechanism, password: str) -> None:
    info = ScramCredentialInfo(mechanism, 4096)
    _alter_user(site, UserScramCredentialUpsertion(user, info, password.encode()))


def _alter_user(site: Site, change: UserScramCredentialAlteration) -> None:
    admin = site.admin()
    results(admin.alter_user_scram_credentials([change]))
