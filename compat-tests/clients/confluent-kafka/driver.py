"""Drives confluent-kafka, which wraps a current librdkafka."""

import os
import sys
import threading
import time
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from verbs import (
    Assignment,
    dispatch,
    format_headers,
    input_records,
    librdkafka_settings,
    report,
    watch_input,
)

BASE: dict[str, Any] = librdkafka_settings()
LOAD_INTERVAL_SECONDS = 0.01
MODES = {
    "default": {},
    "read-committed": {"isolation.level": "read_committed"},
    "consumer-protocol": {"group.protocol": "consumer"},
}


def create(topic: str, partitions: str) -> None:
    admin = AdminClient(BASE)
    admin.create_topics([NewTopic(topic, int(partitions))])[topic].result()


def produce(topic: str, codec: str) -> None:
    producer = Producer({**BASE, "compression.type": codec})
    for partition, timestamp, key, value in input_records():
        producer.produce(
            topic,
            value,
            key,
            partition=partition,
            timestamp=timestamp,
            headers={"codec": codec},
            on_delivery=raise_error,
        )
    producer.flush()


def send() -> None:
    def delivered(error: KafkaError | None, message: Message) -> None:
        raise_error(error, message)
        report("acknowledged", message.value())

    def read_input() -> None:
        for topic, value in map(str.split, sys.stdin):
            producer.produce(topic, value, partition=0, on_delivery=delivered)

    producer = Producer({**BASE, "enable.idempotence": True})
    reader = threading.Thread(target=read_input, daemon=True)
    reader.start()
    while reader.is_alive():
        producer.poll(LOAD_INTERVAL_SECONDS)
    producer.flush()


def load(topic: str, partitions: str, key: str) -> None:
    def delivered(timestamp: int, error: KafkaError | None, message: Message) -> None:
        raise_error(error, message)
        offset = message.offset()
        place = message.partition(), -1 if offset is None else offset, timestamp
        report("record", *place, key, message.value(), "codec=none")

    input_is_open = watch_input()
    producer = Producer({**BASE, "enable.idempotence": True})
    for number in count():
        if not input_is_open():
            break
        # Set the timestamp here, so that it can be reported. The one in the Produce response is no
        # use: for a retried batch, Kafka returns the batch's largest timestamp.
        timestamp = time.time_ns() // 1_000_000
        producer.produce(
            topic,
            str(number),
            key,
            partition=number % int(partitions),
            timestamp=timestamp,
            headers={"codec": "none"},
            on_delivery=partial(delivered, timestamp),
        )
        producer.poll(0)
        time.sleep(LOAD_INTERVAL_SECONDS)
    producer.flush()


def consume(topic: str, group: str, mode: str) -> None:
    input_is_open, assignment = watch_input(), Assignment()
    with closing(new_consumer(group, MODES[mode])) as consumer:
        consumer.subscribe([topic])
        while input_is_open():
            messages = consumer.consume(100, timeout=0.1)
            assignment.update(each.partition for each in consumer.assignment())
            if messages:
                consumer.commit(asynchronous=False)
            for message in messages:
                report_record(message)


def seek(topic: str, partition: str, timestamp: str) -> None:
    with closing(new_consumer(f"{topic}-unused", {"enable.auto.commit": "false"})) as consumer:
        wanted = TopicPartition(topic, int(partition), int(timestamp))
        consumer.assign(consumer.offsets_for_times([wanted]))
        report_record(consumer.consume(1)[0])


def listing(topic: str, group: str) -> None:
    admin = AdminClient(BASE)
    for name, metadata in admin.list_topics().topics.items():
        report("topic", name, len(metadata.partitions))
    for each in admin.list_consumer_groups().result().valid:
        report("group", each.group_id)
    offsets = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    for each in offsets[group].result().topic_partitions:
        if each.topic == topic:
            report("committed", each.partition, each.offset)


def copy(source: str, target: str, group: str, *outcomes: str) -> None:
    producer = Producer({**BASE, "transactional.id": group})
    producer.init_transactions()
    with closing(new_consumer(group, {"enable.auto.commit": "false"})) as consumer:
        consumer.subscribe([source])
        message = None
        for outcome in outcomes:
            if message is None:
                message = consumer.consume(1)[0]
                raise_error(message.error(), message)
            producer.begin_transaction()
            producer.produce(target, outcome, message.key(), headers={"codec": "none"})
            producer.flush()
            producer.send_offsets_to_transaction(
                consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
            )
            if outcome == "commit":
                producer.commit_transaction()
                message = None
            else:
                producer.abort_transaction()


def new_consumer(group: str, settings: dict[str, str]) -> Consumer:
    base = {**BASE, "client.rack": os.environ.get("DRIVER_RACK", "")}
    return Consumer({**base, "group.id": group, "auto.offset.reset": "earliest", **settings})


def raise_error(error: KafkaError | None, _: Message) -> None:
    if error is not None:
        raise KafkaException(error)


def report_record(message: Message) -> None:
    raise_error(message.error(), message)
    headers: Any = message.headers()
    place = message.partition(), message.offset(), message.timestamp()[1]
    report("record", *place, message.key(), message.value(), format_headers(headers))


dispatch(
    create=create,
    produce=produce,
    send=send,
    load=load,
    consume=consume,
    seek=seek,
    list=listing,
    copy=copy,
)
