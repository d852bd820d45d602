"""Writes to one partition with acks=all, and finds a new leader as soon as there is one.

Usage: probe.py BOOTSTRAP PARTITION

For each acknowledgement it prints when the record was sent and when the response came, by the
system's monotonic clock. It runs until it is killed.
"""

import sys
import time
from functools import partial

from confluent_kafka import KafkaError, Message, Producer

from workload import split_partition

INTERVAL_SECONDS = 0.02
IMPATIENT = {
    "acks": "all",
    "linger.ms": 0,
    "message.timeout.ms": 1000,
    "request.timeout.ms": 500,
    "socket.timeout.ms": 500,
    "socket.connection.setup.timeout.ms": 1000,
    "topic.metadata.refresh.interval.ms": 100,
    "metadata.max.age.ms": 900_000,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    # Stay connected to every broker, so that a working one can be asked for metadata at once.
    "enable.sparse.connections": False,
}


def report(sent: float, error: KafkaError | None, _: Message) -> None:
    if error is None:
        print(sent, time.monotonic(), flush=True)


def main(bootstrap: str, partition: str) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, **IMPATIENT})
    topic, index = split_partition(partition)
    while True:
        sent = time.monotonic()
        producer.produce(topic, "probe", partition=index, on_delivery=partial(report, sent))
        while (left := sent + INTERVAL_SECONDS - time.monotonic()) > 0:
            producer.poll(max(left, 0.001))


main(*sys.argv[1:])
