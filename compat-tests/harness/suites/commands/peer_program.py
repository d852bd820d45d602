"""confluent-kafka, as peer.py drives it: BOOTSTRAP VERB ARGS...

A verb's result is printed as JSON, with bytes in hexadecimal.
"""

import json
import select
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

BASE: dict[str, Any] = {"bootstrap.servers": sys.argv[1], "client.id": "peer"}
CONSUMER = {
    **BASE,
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 10,
}
BATCH_MS = 60_000
"""A linger.ms so long that a batch is sent only when the producer is flushed."""


def produce(topic: str, *codecs: str) -> None:
    records = json.load(sys.stdin)
    errors: list[KafkaError | None] = []
    for codec in codecs:
        settings = {"compression.type": codec, "partitioner": "murmur2_random"}
        producer = _producer(topic, {**settings, "linger.ms": BATCH_MS})
        for each in records:
            producer.produce(
                topic,
                _bytes(each["value"]),
                _bytes(each["key"]),
                each["partition"],
                on_delivery=lambda error, _: errors.append(error),
                timestamp=each["timestamp"],
                headers=[(key, _bytes(value)) for key, value in each["headers"]],
            )
        producer.flush()
    if any(errors):
        sys.exit(f"not delivered: {errors}")


def transact(topic: str) -> None:
    """Commits, aborts and commits. The fourth transaction is open until the input closes."""
    producer = _producer(topic, {"transactional.id": topic, "transaction.timeout.ms": 300_000})

    def begin(value: str) -> None:
        producer.begin_transaction()
        producer.produce(topic, value, partition=0)
        producer.flush()

    producer.init_transactions()
    begin("first")
    producer.commit_transaction()
    begin("aborted")
    producer.abort_transaction()
    begin("second")
    producer.commit_transaction()
    begin("open")
    print("open", flush=True)
    sys.stdin.read()
    producer.commit_transaction()


def read(topic: str) -> list[dict[str, Any]]:
    records = []
    with closing(Consumer({**CONSUMER, "group.id": "-", "enable.partition.eof": True})) as consumer:
        unfinished = set(consumer.list_topics(topic).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unfinished])
        while unfinished:
            (message,) = consumer.consume()
            error = message.error()
            if error is None:
                record = {"value": message.value(), "key": message.key()}
                place = {"timestamp": message.timestamp()[1], "partition": message.partition()}
                records.append({**record, **place, "headers": message.headers() or []})
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished -= {message.partition()}
            else:
                raise KafkaException(error)
    return sorted(records, key=lambda record: record["partition"])


def member(group: str, topic: str, protocol: str) -> None:
    """Prints each value and commits nothing, until its input closes."""
    settings: dict[str, Any] = {**CONSUMER, "group.id": group, "group.protocol": protocol}
    if protocol == "classic":
        settings["heartbeat.interval.ms"] = 100
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        while not select.select([sys.stdin], [], [], 0)[0]:
            for message in consumer.consume(timeout=0.05):
                if message.error():
                    raise KafkaException(message.error())
                print((message.value() or b"").decode(), flush=True)


def commit(group: str, topic: str, *offsets: str) -> None:
    places = [TopicPartition(topic, index, int(offset)) for index, offset in enumerate(offsets)]
    with closing(Consumer({**CONSUMER, "group.id": group})) as consumer:
        consumer.commit(offsets=places, asynchronous=False)


def committed(group: str, topic: str) -> list[int | None]:
    with closing(Consumer({**CONSUMER, "group.id": group})) as consumer:
        indexes = sorted(consumer.list_topics(topic).topics[topic].partitions)
        found = consumer.committed([TopicPartition(topic, index) for index in indexes])
    return [each.offset if each.offset >= 0 else None for each in found]


def acls(principal: str) -> list[str]:
    admin = AdminClient(BASE)
    anything: Any = None
    wanted = AclBindingFilter(
        ResourceType.ANY,
        anything,
        ResourcePatternType.ANY,
        principal,
        anything,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    return sorted(
        f"{each.permission_type.name} {each.operation.name} {each.restype.name} "
        f"{each.resource_pattern_type.name} {each.name} {each.host}"
        for each in admin.describe_acls(wanted).result()
    )


def log_in() -> None:
    """Authenticates with the client settings that standard input holds as JSON."""
    AdminClient({**BASE, **json.load(sys.stdin)}).list_topics(timeout=60)


def _producer(topic: str, settings: dict[str, Any]) -> Producer:
    producer = Producer({**BASE, "enable.idempotence": "transactional.id" in settings, **settings})
    # Fetch the topic's metadata now, or librdkafka may wait a second for its next periodic scan.
    producer.list_topics(topic)
    return producer


def _bytes(digits: str | None) -> bytes | None:
    return None if digits is None else bytes.fromhex(digits)


VERBS: dict[str, Callable[..., object]] = {
    verb.__name__: verb
    for verb in (produce, transact, read, member, commit, committed, acls, log_in)
}

if __name__ == "__main__":
    result = VERBS[sys.argv[2]](*sys.argv[3:])
    print(json.dumps(result, default=bytes.hex), end="")
