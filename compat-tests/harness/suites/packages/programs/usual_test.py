"""Does what a usual test does, with confluent-kafka, and fails unless every record comes back.

It creates five topics of three partitions, writes 200 records to each in a transaction, and reads
them in a consumer group that commits its offsets. The arguments are client settings, as NAME=VALUE.
"""

import sys
from typing import Any

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

TOPICS = [f"topic-{number}" for number in range(5)]
RECORDS = [(topic, f"{number:0100}".encode()) for topic in TOPICS for number in range(200)]
TIMEOUT_SECONDS = 60


def create_topics(settings: dict[str, Any]) -> None:
    admin = AdminClient(settings)
    for creation in admin.create_topics([NewTopic(topic, 3) for topic in TOPICS]).values():
        creation.result(TIMEOUT_SECONDS)


def produce(settings: dict[str, Any]) -> None:
    producer = Producer({**settings, "transactional.id": "traffic"})
    producer.init_transactions(TIMEOUT_SECONDS)
    producer.begin_transaction()
    for topic, value in RECORDS:
        producer.produce(topic, key=value, value=value)
    producer.commit_transaction(TIMEOUT_SECONDS)


def consume(settings: dict[str, Any]) -> None:
    consumer = Consumer({**settings, "group.id": "traffic", "auto.offset.reset": "earliest"})
    consumer.subscribe(TOPICS)
    messages = consumer.consume(len(RECORDS), TIMEOUT_SECONDS)
    received = [(message.topic(), message.value()) for message in messages]
    if sorted(received) != RECORDS:
        sys.exit(f"the {len(received)} records that came are not the {len(RECORDS)} that were sent")
    consumer.commit(asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    given = dict(argument.split("=", 1) for argument in sys.argv[1:])
    create_topics(given)
    produce(given)
    consume(given)
