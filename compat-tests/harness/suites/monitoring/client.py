"""What the monitoring suite needs beyond the drivers' verbs: BOOTSTRAP VERB ARGS..."""

import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

BASE: dict[str, Any] = {"bootstrap.servers": sys.argv[1]}


def create_synced(topic: str, partitions: str) -> None:
    admin = AdminClient(BASE)
    new = NewTopic(topic, int(partitions), config={"durability": "fsync"})
    admin.create_topics([new])[topic].result()


def cause_error() -> None:
    admin = AdminClient(BASE)
    if admin.delete_topics(["missing"])["missing"].exception() is None:
        sys.exit("deleted a topic that does not exist")


def commit(group: str, topic: str, *offsets: str) -> None:
    """Commits one offset per partition, starting at 0, and prints the coordinator's node id."""
    places = [TopicPartition(topic, index, int(offset)) for index, offset in enumerate(offsets)]
    with closing(Consumer({**BASE, "group.id": group})) as consumer:
        consumer.commit(offsets=places, asynchronous=False)
    admin = AdminClient(BASE)
    print(admin.describe_consumer_groups([group])[group].result().coordinator.id)


def transact(topic: str, partitions: str) -> None:
    """Writes a record to each partition, and commits when its input closes."""
    producer = Producer({**BASE, "transactional.id": topic, "transaction.timeout.ms": 300_000})
    producer.init_transactions()
    producer.begin_transaction()
    for partition in range(int(partitions)):
        producer.produce(topic, "value", partition=partition)
    producer.flush()
    sys.stdin.read()
    producer.commit_transaction()


def delete_topic(topic: str) -> None:
    admin = AdminClient(BASE)
    admin.delete_topics([topic])[topic].result()


def delete_group(group: str) -> None:
    admin = AdminClient(BASE)
    admin.delete_consumer_groups([group])[group].result()


VERBS: dict[str, Callable[..., None]] = {
    "create-synced": create_synced,
    "cause-error": cause_error,
    "commit": commit,
    "transact": transact,
    "delete-topic": delete_topic,
    "delete-group": delete_group,
}

if __name__ == "__main__":
    VERBS[sys.argv[2]](*sys.argv[3:])
