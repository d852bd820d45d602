"""Drives kafka-python."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
)

from verbs import (
    dispatch,
    format_headers,
    input_records,
    python_settings,
    report,
    until_input_closes,
)

BASE = python_settings()
MODES = {"default": {}, "read-committed": {"isolation_level": "read_committed"}}


def create(topic: str, partitions: str) -> None:
    with closing(KafkaAdminClient(**BASE)) as admin:
        admin.create_topics({topic: {"num_partitions": int(partitions)}})


def produce(topic: str, codec: str) -> None:
    compression = None if codec == "none" else codec
    with closing(KafkaProducer(**BASE, compression_type=compression)) as client:
        headers = [("codec", codec.encode())]
        sends = [
            client.send(topic, value, key, headers, partition=partition, timestamp_ms=timestamp)
            for partition, timestamp, key, value in input_records()
        ]
        for send in sends:
            send.get()


def consume(topic: str, group: str, mode: str) -> None:
    """Reads without a poll timeout.

    kafka-python 3.0 forgets a group join that completes between two polls that time out.
    """
    with closing(new_consumer(group_id=group, **MODES[mode])) as consumer:
        consumer.subscribe([topic], listener=Listener())
        with until_input_closes():
            for record in consumer:
                consumer.commit()
                report_record(record)


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        report("assignment", *(each.partition for each in assigned))

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        report("assignment")


def seek(topic: str, partition: str, timestamp: str) -> None:
    wanted = TopicPartition(topic, int(partition))
    with closing(new_consumer()) as consumer:
        consumer.assign([wanted])
        consumer.seek(wanted, consumer.offsets_for_times({wanted: int(timestamp)})[wanted].offset)
        report_record(next(consumer))


def listing(topic: str, group: str) -> None:
    with closing(KafkaAdminClient(**BASE)) as admin:
        for each in admin.describe_topics():
            report("topic", each["name"], len(each["partitions"]))
        for each in admin.list_groups():
            report("group", each["group_id"])
        for place, committed in admin.list_group_offsets(group)[group].items():
            if place.topic == topic:
                report("committed", place.partition, committed.offset)


def copy(source: str, target: str, group: str, *outcomes: str) -> None:
    with (
        closing(KafkaProducer(**BASE, transactional_id=group)) as producer,
        closing(new_consumer(source, group_id=group, enable_auto_commit=False)) as consumer,
    ):
        producer.init_transactions()
        record = None
        for outcome in outcomes:
            record = record or next(consumer)
            producer.begin_transaction()
            producer.send(target, outcome.encode(), record.key, [("codec", b"none")]).get()
            offsets = {TopicPartition(source, 0): OffsetAndMetadata(record.offset + 1, "", -1)}
            producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            if outcome == "commit":
                producer.commit_transaction()
                record = None
            else:
                producer.abort_transaction()


def new_consumer(*topics: str, **settings: object) -> Any:
    return KafkaConsumer(*topics, **BASE, auto_offset_reset="earliest", **settings)


def report_record(record: Any) -> None:
    place = record.partition, record.offset, record.timestamp
    report("record", *place, record.key, record.value, format_headers(record.headers))


dispatch(create=create, produce=produce, consume=consume, seek=seek, list=listing, copy=copy)
