"""confluent-kafka, as journey_load.py drives it: SETTINGS_AS_JSON SOURCE TARGET NAME.

Copies each record to the same partition of TARGET in transactions, until the input closes. NAME is
its group and its transactional id. Prints "committed" or "aborted" for each transaction.
"""

import json
import select
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_STORED,
    Consumer,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

PATIENCE_SECONDS = 60
TRANSACTION_SECONDS = 0.2


def copy(settings: dict[str, Any], source: str, target: str, name: str) -> None:
    producer = Producer({**settings, "transactional.id": name})
    insist(partial(producer.init_transactions, PATIENCE_SECONDS))
    group = {
        "group.id": name,
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 200,
        "enable.auto.offset.store": False,
    }
    with closing(Consumer({**settings, **group})) as consumer:
        partitions = consumer.list_topics(source, timeout=30).topics[source].partitions
        consumer.assign([TopicPartition(source, index, OFFSET_STORED) for index in partitions])
        while not select.select([sys.stdin], [], [], 0)[0]:
            messages = consumer.consume(1000, TRANSACTION_SECONDS)
            while messages and not transact(producer, target, messages):
                insist(partial(producer.abort_transaction, PATIENCE_SECONDS))
            # The offsets stay out of the transaction, because send_offsets_to_transaction can hang
            # for good when the group's coordinator restarts (librdkafka issues 5456 and 5511).
            for message in messages:
                consumer.store_offsets(message)


def transact(producer: Producer, target: str, messages: list[Message]) -> bool:
    """Returns false if the transaction must be aborted."""
    producer.begin_transaction()
    try:
        for message in messages:
            if (error := message.error()) is not None:
                raise KafkaException(error)
            producer.produce(target, message.value(), partition=message.partition() or 0)
        insist(partial(producer.commit_transaction, PATIENCE_SECONDS))
    except KafkaException as failure:
        if not failure.args[0].txn_requires_abort():
            raise
        print("aborted", failure, flush=True)
        return False
    print("committed", flush=True)
    return True


def insist(call: Callable[[], object]) -> None:
    """Repeats a call for as long as librdkafka says that it may be repeated."""
    while True:
        try:
            call()
            return
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


if __name__ == "__main__":
    # By default librdkafka waits up to 10 s before it tries a restarted broker again.
    copy({**json.loads(sys.argv[1]), "reconnect.backoff.max.ms": 200}, *sys.argv[2:])
