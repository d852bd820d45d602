"""confluent-kafka, as rolling.py drives it: SETTINGS_AS_JSON VERB TOPIC ARGS..."""

import json
import select
import sys
import time
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

SETTINGS: dict[str, Any] = {
    **json.loads(sys.argv[1]),
    # By default librdkafka waits up to 10 s before it tries a restarted broker again, which would
    # hide how long the cluster itself stalls.
    "reconnect.backoff.max.ms": 200,
}
RECORD_INTERVAL_SECONDS = 0.01


def write(topic: str, name: str) -> None:
    """Writes to each partition in turn, until the input closes.

    Prints the partition, the value and the seconds until the acknowledgement of each record.
    """
    producer = Producer({**SETTINGS, "enable.idempotence": True, "message.timeout.ms": 60_000})
    partitions = len(producer.list_topics(topic, timeout=30).topics[topic].partitions)

    def report(value: str, sent_at: float, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            raise KafkaException(error)
        print(message.partition(), value, time.monotonic() - sent_at, flush=True)

    for number in count():
        if select.select([sys.stdin], [], [], RECORD_INTERVAL_SECONDS)[0]:
            break
        value = f"{name}-{number:07}"
        on_delivery = partial(report, value, time.monotonic())
        producer.produce(topic, value, partition=number % partitions, on_delivery=on_delivery)
        producer.poll(0)
    producer.flush()


def read(topic: str) -> None:
    """Prints the partition and the value of every record."""
    settings = {**SETTINGS, "group.id": "-", "enable.auto.commit": False}
    with closing(Consumer({**settings, "enable.partition.eof": True})) as consumer:
        unfinished = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in unfinished])
        while unfinished:
            (message,) = consumer.consume()
            error = message.error()
            if error is None:
                print(message.partition(), (message.value() or b"").decode())
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished -= {message.partition()}
            else:
                raise KafkaException(error)


if __name__ == "__main__":
    if sys.argv[2] == "write":
        write(*sys.argv[3:])
    else:
        read(*sys.argv[3:])
