"""Writes records of 1 KiB to some partitions with acks=all, as fast as it can.

Usage: flood.py BOOTSTRAP PARTITION,PARTITION,...

About once a second it prints how many more records have been acknowledged. It runs until it is
killed.
"""

import itertools
import sys
import time

from confluent_kafka import KafkaError, Message, Producer

from workload import split_partition

VALUE = bytes(1024)
MAX_QUEUED_RECORDS = 10_000


def main(bootstrap: str, partitions: str) -> None:
    acknowledged = 0

    def count(error: KafkaError | None, _: Message) -> None:
        nonlocal acknowledged
        acknowledged += error is None

    producer = Producer({"bootstrap.servers": bootstrap, "acks": "all"})
    reported_at = time.monotonic()
    for topic, index in itertools.cycle(map(split_partition, partitions.split(","))):
        producer.produce(topic, VALUE, partition=index, on_delivery=count)
        while len(producer) >= MAX_QUEUED_RECORDS:
            producer.poll(0.1)
        if time.monotonic() - reported_at >= 1:
            producer.poll(0)
            print(acknowledged, flush=True)
            acknowledged = 0
            reported_at = time.monotonic()


main(*sys.argv[1:])
