"""Reads committed records with librdkafka from offset 0, and ends at the offsets in its input.

Usage: read.py BOOTSTRAP NAME JOURNAL PARTITIONS
"""

import sys
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from workload import Input, Journal, settings, split_partition


def main(bootstrap: str, name: str, path: str, partitions: str) -> None:
    control, journal = Input(), Journal(path)
    reached = dict.fromkeys(partitions.split(","), 0)
    own = {
        "group.id": name,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        # Fail if the log is truncated below the position. A default consumer would hide the loss.
        "auto.offset.reset": "error",
    }
    with closing(Consumer(settings(bootstrap) | own)) as consumer:
        consumer.assign([TopicPartition(*split_partition(each), 0) for each in reached])
        while not control.closed or any(reached[each] < control.ends[each] for each in reached):
            message = consumer.poll(0.2)
            if message is None:
                continue
            error, partition = message.error(), f"{message.topic()}-{message.partition()}"
            if error is None:
                value = (message.value() or b"-").decode()
                journal.record("read", value, partition, message.offset())
            elif error.code() == KafkaError._PARTITION_EOF:
                reached[partition] = message.offset() or 0
            elif error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise KafkaException(error)
            else:
                print("reading on after", error, file=sys.stderr)


main(*sys.argv[1:])
