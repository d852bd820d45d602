"""Compares the queue metrics with a share group whose every delivery is known."""

import time
from collections.abc import Sequence
from dataclasses import replace

from harness.broker import Endpoint
from harness.check import Context
from harness.driver import Driver, make_records
from harness.expect import expect, expect_equal
from harness.matrix import LIBRDKAFKA
from harness.suites.monitoring.prometheus import Prometheus
from harness.suites.queues.dead_letters import ENABLED, TOPIC_SETTING
from harness.suites.queues.remote import ACCEPT, REJECT, RELEASE, Queue, Record, Remote

QUEUE = "invoices"
"""The name of the topic and of its share group."""
DEAD_LETTERS = f"dlq.{QUEUE}"
RECORDS = 10
"""How many records each of the three partitions starts with. They are a minute apart."""
RELEASED = [range(2), range(4), range(5)]
"""For each partition, the offsets that are released at their first delivery."""
REJECTED = [range(5, 8), range(6, 8), range(7, 8)]
UNDELIVERED = [4, 0, 0]
"""For each partition, how many records are written after the worker has left."""


def check_queue(context: Context, broker: Endpoint, prometheus: Prometheus) -> Queue:
    """Leaves a queue that has a backlog, and has had redeliveries and dead letters."""
    queue = Queue(Remote(context, broker), QUEUE).create(3, {TOPIC_SETTING: DEAD_LETTERS})
    first = int(time.time()) - 60 * (RECORDS + 10)
    records = make_records(3, range(RECORDS))
    Driver(context, broker, LIBRDKAFKA).produce(
        QUEUE, (replace(r, timestamp=1000 * (first + 60 * r.offset)) for r in records)
    )
    worker = queue.worker("worker")
    worker.settle(3 * RECORDS + sum(_sizes(RELEASED)), _verdict)
    prometheus.wait_for_values(f'ottla_group_members{{group="{QUEUE}"}}', 1)
    worker.close()
    queue.write(range(UNDELIVERED[0]))

    # The dead-letter topic is missing, so the rejected records are the oldest unfinished ones.
    rejected = _sizes(REJECTED)
    _expect(prometheus, "waiting_dead_letters", rejected)
    _expect(prometheus, "dead_letters_total", [0, 0, 0])
    _expect(prometheus, "lag", [a + b for a, b in zip(rejected, UNDELIVERED, strict=True)])
    age = _series("oldest_record_age_seconds")
    for sample in prometheus.wait_for(f"timestamp({age}) - {age}", lambda s: len(s) == 3, "ages"):
        error = sample.value - (first + 60 * REJECTED[int(sample.labels["partition"])][0])
        expect(abs(error) < 10, f"the oldest record's age is {error:.1f} s too low in {sample}")
    prometheus.wait_for_values(_alert("OttlaQueueRecordWaiting"), 1)
    prometheus.wait_for_values(_alert("OttlaDeadLettersBlocked"), 1)
    prometheus.wait_for_values(_alert("OttlaDeadLettersWritten"))

    queue.remote.create_topic(DEAD_LETTERS, settings=ENABLED)
    expect_settled(prometheus)
    prometheus.wait_for_values(f"{age} > bool 0", 1, 0, 0)
    prometheus.wait_for_values(_alert("OttlaDeadLettersWritten"), 1)
    prometheus.wait_for_values(_alert("OttlaDeadLettersBlocked"))
    prometheus.wait_for_values(_alert("OttlaQueueRecordWaiting"))
    return queue


def expect_settled(prometheus: Prometheus) -> None:
    """Requires the values that `check_queue` leaves behind."""
    _expect(prometheus, "dead_letters_total", _sizes(REJECTED))
    _expect(prometheus, "redeliveries_total", _sizes(RELEASED))
    _expect(prometheus, "waiting_dead_letters", [0, 0, 0])
    _expect(prometheus, "lag", UNDELIVERED)


def _verdict(record: Record) -> str:
    if record.offset in RELEASED[record.partition] and record.delivery_count == 1:
        return RELEASE
    return REJECT if record.offset in REJECTED[record.partition] else ACCEPT


def _expect(prometheus: Prometheus, name: str, by_partition: Sequence[int]) -> None:
    for sample in prometheus.wait_for_values(_series(name), *by_partition):
        expect_equal(sample.value, by_partition[int(sample.labels["partition"])], str(sample))


def _sizes(by_partition: Sequence[range]) -> list[int]:
    return [len(offsets) for offsets in by_partition]


def _series(name: str) -> str:
    return f'ottla_share_group_{name}{{group="{QUEUE}", topic="{QUEUE}"}}'


def _alert(name: str) -> str:
    """Returns the query for an alert about the queue that is pending or firing."""
    return f'ALERTS{{alertname="{name}", group="{QUEUE}", topic="{QUEUE}"}}'
