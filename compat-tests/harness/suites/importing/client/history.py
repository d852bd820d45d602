"""Writes Kafka's history, before and after a metadata snapshot, with clients that then exit."""

import random
import time

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import ResourceType
from confluent_kafka.cimpl import NewPartitions

from harness.expect import wait_until
from harness.segments import CODECS
from harness.suites.importing.client import access, load, quotas, records, topics
from harness.suites.importing.client.records import numbered, send
from harness.suites.importing.client.site import SECONDS, Options, Site, answered, results

ORDERS = [("orders", index) for index in range(3)]
ALREADY_READ = 70
"""How many records of `orders` each group in `resting_groups` has read."""

_HOUR_MS = 3_600_000
_COMPACTED = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0",
    "segment.ms": str(_HOUR_MS),
    "message.timestamp.after.max.ms": str(24 * _HOUR_MS),
}


def resting_groups(site: Site) -> dict[str, tuple[str, Options]]:
    """The subscription and settings of each group that has offsets and no members."""
    groups: dict[str, tuple[str, Options]] = {"resting-classic": ("orders", {})}
    if site.consumer_protocol:
        groups["resting-regex"] = "^ord.*", {"group.protocol": "consumer"}
    return groups


def write_early(site: Site) -> None:
    """Writes the first part of the history, and then enough metadata to make Kafka snapshot it."""
    plain = "codecs", "trimmed", "emptied", "reborn", "doomed", "grown", load.TOPIC, *access.TOPICS
    topics.create(
        site,
        {
            **{name: (1, {}) for name in plain},
            "orders": (len(ORDERS), {"retention.ms": "-1", "max.message.bytes": "500000"}),
            "compacted": (1, _COMPACTED),
            "stamped": (1, {"message.timestamp.type": "LogAppendTime", "compression.type": "zstd"}),
            "bulk": (1, {"segment.bytes": str(1 << 20)}),
        },
    )
    producer = site.producer()
    _write_compacted(site, producer)
    for topic, index in ORDERS:
        send(producer, topic, numbered(f"order-{index}", 50), index)
    for topic in "trimmed", "emptied", "reborn", "doomed", "stamped":
        send(producer, topic, numbered("early", 40))
    noise = random.Random(0)
    for _ in range(12):
        send(producer, "bulk", [(None, noise.randbytes(20_000)) for _ in range(10)])
    for codec in CODECS:
        compressing = site.producer({"compression.type": codec, "enable.idempotence": False})
        send(compressing, "codecs", [*numbered(codec * 10, 100), (None, ""), ("", None)])
    _read_part_of_orders(site)
    access.grant(site)
    defaults = {"log.retention.ms": "864000000", "log.cleaner.min.compaction.lag.ms": "0"}
    topics.configure(site, ResourceType.BROKER, "1", {"log.cleaner.threads": "2"})
    topics.configure(site, ResourceType.BROKER, "1", defaults)
    padding = ",".join(f"{index}:1" for index in range(4000))
    throttled = {"leader.replication.throttled.replicas": padding}
    topics.configure(site, ResourceType.TOPIC, "doomed", throttled)


def write_late(site: Site) -> None:
    """Changes and deletes things that are in the snapshot, so the import must replay the log."""
    topics.delete(site, "doomed")
    topics.delete(site, "reborn")
    access.amend(site)
    changes = {"max.message.bytes": None, "retention.bytes": "1000000000"}
    topics.configure(site, ResourceType.TOPIC, "orders", changes)
    if site.consumer_protocol:
        session = {"consumer.session.timeout.ms": "50000"}
        topics.configure(site, ResourceType.GROUP, "resting-regex", session)
    admin = site.admin()
    results(admin.create_partitions([NewPartitions("grown", 2)]))
    topics.create(site, {"reborn": (2, {"retention.ms": "999999999"})})
    producer = site.producer()
    send(producer, "reborn", numbered("late", 5))
    send(producer, "grown", numbered("late", 5), partition=1)
    cuts = [TopicPartition("trimmed", 0, 17), TopicPartition("emptied", 0, 40)]
    answered(lambda: results(admin.delete_records(cuts)))
    wait_until(lambda: any("bob" in quota for quota in quotas.describe(site)), "the last quota")
    wait_until(lambda: _is_compacted(site), "Kafka to compact", SECONDS)


def _write_compacted(site: Site, producer: Producer) -> None:
    """Fills the compacted topic.

    Its timestamps are hours apart, so segments roll without a wait.
    """
    start = int(time.time() * 1000) - 10 * _HOUR_MS
    send(producer, "compacted", numbered("first", 60), timestamp=start)
    start += 2 * _HOUR_MS
    send(producer, "compacted", numbered("second", 60)[::3], timestamp=start)
    send(producer, "compacted", [("key-1", None), ("key-59", None)], timestamp=start)
    transactor = site.transactor("compacting")
    for label, end in (
        ("aborted", transactor.abort_transaction),
        ("committed", transactor.commit_transaction),
    ):
        transactor.begin_transaction()
        send(transactor, "compacted", numbered(label, 20)[10:], timestamp=start)
        end(SECONDS)
    wait_until(lambda: "committed-19" in records.values(site, "compacted"), "the commit marker")
    # Roll once more. A marker has the broker's time and may start a segment, so this record's
    # timestamp must be later than the present.
    send(producer, "compacted", [("last", "last")], timestamp=start + 10 * _HOUR_MS)


def _is_compacted(site: Site) -> bool:
    keys = [record.key for record in records.read(site, [("compacted", 0)], committed=False)]
    return len(keys) == len(set(keys))


def _read_part_of_orders(site: Site) -> None:
    for group, (subscription, options) in resting_groups(site).items():
        consumer = site.consumer(group, options)
        consumer.subscribe([subscription])
        records.take(consumer, ALREADY_READ)
        consumer.close()
