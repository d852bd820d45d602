"""Drives aiokafka."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import for_code

from verbs import (
    Assignment,
    dispatch,
    format_headers,
    input_records,
    python_settings,
    report,
    watch_input,
)

BASE = python_settings()
MODES = {"default": {}, "read-committed": {"isolation_level": "read_committed"}}


async def create(topic: str, partitions: str) -> None:
    async with new_admin() as admin:
        # aiokafka refuses to leave the replication factor to the broker.
        replicas = len((await admin.describe_cluster())["brokers"])
        response = await admin.create_topics([NewTopic(topic, int(partitions), replicas)])
        for _, code, message in response.topic_errors:
            if code:
                raise for_code(code)(message)


async def produce(topic: str, codec: str) -> None:
    compression = None if codec == "none" else codec
    async with AIOKafkaProducer(**BASE, compression_type=compression) as client:
        sends = [
            await client.send(topic, value, key, partition, timestamp, [("codec", codec.encode())])
            for partition, timestamp, key, value in input_records()
        ]
        await asyncio.gather(*sends)


async def send() -> None:
    async with AIOKafkaProducer(**BASE, enable_idempotence=True) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            topic, value = line.split()
            await client.send_and_wait(topic, value.encode(), partition=0)
            report("acknowledged", value)


async def consume(topic: str, group: str, mode: str) -> None:
    input_is_open, assignment = watch_input(), Assignment()
    async with new_consumer(topic, group_id=group, **MODES[mode]) as consumer:
        while input_is_open():
            batches = await consumer.getmany(timeout_ms=100)
            assignment.update(each.partition for each in consumer.assignment())
            if batches:
                await consumer.commit()
            for batch in batches.values():
                for record in batch:
                    report_record(record)


async def seek(topic: str, partition: str, timestamp: str) -> None:
    wanted = TopicPartition(topic, int(partition))
    async with new_consumer() as consumer:
        consumer.assign([wanted])
        offsets = await consumer.offsets_for_times({wanted: int(timestamp)})
        consumer.seek(wanted, offsets[wanted].offset)
        report_record(await consumer.getone())


async def listing(topic: str, group: str) -> None:
    async with new_admin() as admin:
        for each in await admin.describe_topics():
            report("topic", each["topic"], len(each["partitions"]))
        for name, *_ in await admin.list_consumer_groups():
            report("group", name)
        for place, committed in (await admin.list_consumer_group_offsets(group)).items():
            if place.topic == topic:
                report("committed", place.partition, committed.offset)


async def copy(source: str, target: str, group: str, *outcomes: str) -> None:
    async with (
        AIOKafkaProducer(**BASE, transactional_id=group) as producer,
        new_consumer(source, group_id=group, enable_auto_commit=False) as consumer,
    ):
        record = None
        for outcome in outcomes:
            record = record or await consumer.getone()
            await producer.begin_transaction()
            headers = [("codec", b"none")]
            await producer.send_and_wait(target, outcome.encode(), record.key, headers=headers)
            offsets = {TopicPartition(source, 0): record.offset + 1}
            await producer.send_offsets_to_transaction(offsets, group)
            if outcome == "commit":
                await producer.commit_transaction()
                record = None
            else:
                await producer.abort_transaction()


@asynccontextmanager
async def new_admin() -> AsyncIterator[Any]:
    admin = AIOKafkaAdminClient(**BASE)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


def new_consumer(*topics: str, **settings: object) -> Any:
    return AIOKafkaConsumer(*topics, **BASE, auto_offset_reset="earliest", **settings)


def report_record(record: Any) -> None:
    place = record.partition, record.offset, record.timestamp
    report("record", *place, record.key, record.value, format_headers(record.headers))


asyncio.run(
    dispatch(
        create=create,
        produce=produce,
        send=send,
        consume=consume,
        seek=seek,
        list=listing,
        copy=copy,
    )
)
