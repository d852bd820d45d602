"""Writes large records with librdkafka, and reads records back. It journals as faults/ does.

Usage: padded.py write BOOTSTRAP NAME JOURNAL PARTITIONS COUNT BYTES RECORDS_A_SECOND
       padded.py read BOOTSTRAP NAME JOURNAL PARTITIONS ISOLATION_LEVEL START_OFFSET

A record's value is NAME:NUMBER. Its key is padding that follows from the value, and the reader
fails on a wrong byte of it. The reader ends at the high watermarks that it finds at its start.
"""

import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from workload import Journal, settings, split_partition

PATIENCE_SECONDS = 60
WRONG_DATA = (KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_MSG, KafkaError.INVALID_MSG)


def padding(value: str, size: int) -> bytes:
    return hashlib.shake_128(value.encode()).digest(size)


def write(
    bootstrap: str, name: str, path: str, partitions: str, count: str, size: str, rate: str
) -> None:
    """Writes to the partitions in turn, and retries each record until it is acknowledged.

    A partition has one record in flight at a time, for the reason that faults/produce.py gives.
    """
    journal = Journal(path)
    names = partitions.split(",")
    own = {"enable.idempotence": True, "message.timeout.ms": 0, "linger.ms": 0}
    producer = Producer(settings(bootstrap) | own)
    awaited: set[str] = set()

    def report(value: str, partition: str, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            raise KafkaException(error)
        offset = message.offset()
        journal.record("acknowledged", value, -1 if offset is None else offset)
        awaited.remove(partition)

    for number in range(int(count)):
        due = time.monotonic() + 1 / float(rate)
        partition = names[number % len(names)]
        while partition in awaited:
            producer.poll(1)
        value = f"{name}:{number}"
        topic, index = split_partition(partition)
        journal.record("send", value, partition, "-")
        awaited.add(partition)
        on_delivery = partial(report, value, partition)
        producer.produce(topic, value, padding(value, int(size)), index, on_delivery=on_delivery)
        time.sleep(max(0, due - time.monotonic()))
    while awaited:
        producer.poll(1)


def read(bootstrap: str, name: str, path: str, partitions: str, isolation: str, start: str) -> None:
    journal = Journal(path)
    common = settings(bootstrap) | {"group.id": name, "enable.auto.commit": False}
    with closing(Consumer(common | {"isolation.level": "read_uncommitted"})) as consumer:
        ends = {each: high_watermark(consumer, each) for each in partitions.split(",")}
    own = {
        "isolation.level": isolation,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "check.crcs": True,
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        "socket.timeout.ms": 10_000,
    }
    with closing(Consumer(common | own)) as consumer:
        consumer.assign([TopicPartition(*split_partition(each), int(start)) for each in ends])
        unfinished = set(ends)
        while unfinished:
            message = consumer.poll(0.2)
            if message is None:
                continue
            error = message.error()
            partition = f"{message.topic()}-{message.partition()}"
            offset = message.offset() or 0
            if error is None:
                value = (message.value() or b"-").decode()
                key = message.key() or b""
                assert key == padding(value, len(key)), f"{value} has the wrong padding"
                journal.record("read", value, partition, offset)
                offset += 1
            elif error.fatal() or error.code() in WRONG_DATA:
                raise KafkaException(error)
            elif error.code() != KafkaError._PARTITION_EOF:
                print("reading on after", error, file=sys.stderr)
                continue
            if offset >= ends[partition]:
                unfinished.discard(partition)


def high_watermark(consumer: Consumer, partition: str) -> int:
    place = TopicPartition(*split_partition(partition))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return consumer.get_watermark_offsets(place, PATIENCE_SECONDS)[1]
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            consumer.poll(0.1)


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"write": write, "read": read}
    commands[sys.argv[1]](*sys.argv[2:])
