"""Writes and reads records."""

import hashlib
import time
from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from harness.expect import expect, expect_equal
from harness.suites.importing.client.site import SECONDS, Site, answered

_HEADERS: list[tuple[str, str | bytes | None]] = [("a", "text"), ("a", b"\0\xff"), ("b", None)]


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: tuple[int, int]
    key: str | None
    value: str | None
    headers: str


def send(
    producer: Producer,
    topic: str,
    pairs: Iterable[tuple[str | None, str | bytes | None]],
    partition: int = 0,
    timestamp: int = 0,
) -> None:
    """Returns when every key and value is acknowledged. A timestamp of 0 means now."""
    errors: list[KafkaError | None] = []
    for index, (key, value) in enumerate(pairs):
        producer.produce(
            topic,
            value,
            key,
            partition=partition,
            timestamp=timestamp,
            headers=_HEADERS[: index % 4],
            on_delivery=lambda error, _: errors.append(error),
        )
    expect_equal(producer.flush(SECONDS), 0, f"records left unsent to {topic}")
    expect_equal([error for error in errors if error], [], f"errors in sending to {topic}")


def numbered(label: str, count: int) -> list[tuple[str, str]]:
    return [(f"key-{index}", f"{label}-{index}") for index in range(count)]


def read(site: Site, partitions: Iterable[tuple[str, int]], committed: bool) -> list[Record]:
    """Everything in the partitions, in order."""
    isolation = "read_committed" if committed else "read_uncommitted"
    consumer = site.consumer("reader", {"isolation.level": isolation, "enable.partition.eof": True})
    unfinished = set(partitions)
    consumer.assign([TopicPartition(topic, index, -2) for topic, index in unfinished])
    records = []
    deadline = time.monotonic() + SECONDS
    while unfinished:
        expect(time.monotonic() < deadline, f"did not reach the end of {unfinished}")
        if (message := consumer.poll(0.05)) is None:
            continue
        if (error := message.error()) is None:
            records.append(_record(message))
        elif error.code() == KafkaError._PARTITION_EOF:
            unfinished.discard(_record(message)[:2])
        else:
            raise KafkaException(error)
    consumer.close()
    return sorted(records)


def values(site: Site, topic: str) -> list[str | None]:
    """Returns the values in partition 0, as a read_committed consumer sees them."""
    return [record.value for record in read(site, [(topic, 0)], committed=True)]


def take(consumer: Consumer, count: int) -> list[Record]:
    """Consumes the next `count` records, commits their offsets, and returns them sorted."""
    records: list[Record] = []
    deadline = time.monotonic() + SECONDS
    while len(records) < count:
        expect(time.monotonic() < deadline, f"got {len(records)} of {count} records")
        if (message := consumer.poll(0.05)) is None:
            continue
        if (error := message.error()) is not None:
            raise KafkaException(error)
        records.append(_record(message))
    ends = {(record.topic, record.partition): record.offset + 1 for record in records}
    offsets = [TopicPartition(*name, end, f"read {end}") for name, end in ends.items()]
    # Retry the commit. It is refused if a heartbeat has just bumped the member epoch, and
    # librdkafka does not retry it.
    answered(lambda: consumer.commit(offsets=offsets, asynchronous=False))
    return sorted(records)


def _record(message: Message) -> Record:
    return Record(
        message.topic() or "",
        message.partition() or 0,
        message.offset() or 0,
        message.timestamp(),
        _text(message.key()),
        _text(message.value()),
        repr(message.headers()),
    )


def _text(data: bytes | None) -> str | None:
    if data is None:
        return None
    return data.decode("latin-1") if len(data) < 64 else hashlib.sha256(data).hexdigest()
