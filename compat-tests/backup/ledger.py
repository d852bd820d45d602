"""A librdkafka workload whose every record follows from a number, and a reader of its topics.

Usage: ledger.py write BOOTSTRAP          prints what is acknowledged, until its input closes
       ledger.py read BOOTSTRAP           prints what a read_committed consumer finds, as JSON
       ledger.py fill BOOTSTRAP TOPIC MB  writes that many megabytes of noise

Transaction N of writer W puts "W N" into each partition of `ledger`, sets the key W of the
compacted topic `balances` to N, and commits the offset N for the group W. Every fifth is aborted.
Record N of the compacted topic `table` has the offset N, and is what `table_record` says.
"""

import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

WRITERS = ("ann", "bob", "cat")
LEDGER_PARTITIONS = 4
ABORT_ONE_IN = 5
PATIENCE_SECONDS = 60
STUCK_SECONDS = 15
OPEN_SECONDS = 0.04
"""How long each transaction stays open. On a fast disk the writers would otherwise outrun a
throttled backup, which then rightly gives up."""
stopping = threading.Event()


def table_record(number: int) -> tuple[str, str | None]:
    """Each key is used a few times and then never again, so a lost tombstone stays visible."""
    return f"key-{number // 7 + number % 3}", None if number % 4 == 0 else str(number)


def write(bootstrap: str) -> None:
    jobs = [partial(transact, bootstrap, name) for name in WRITERS]
    threads = [threading.Thread(target=job) for job in (*jobs, partial(update_table, bootstrap))]
    for thread in threads:
        thread.start()
    sys.stdin.read()
    has_failed = not all(thread.is_alive() for thread in threads)
    stopping.set()
    for thread in threads:
        thread.join()
    # An ordinary exit would wait for a thread that is stuck.
    os._exit(has_failed)


def transact(bootstrap: str, name: str) -> None:
    producer = begin_session(bootstrap, name)
    group = Consumer({"group.id": name, "log_level": 0}).consumer_group_metadata()
    number = 0
    while not stopping.is_set():
        number += 1
        producer.begin_transaction()
        try:
            for index in range(LEDGER_PARTITIONS):
                producer.produce("ledger", f"{name} {number}", partition=index)
            producer.produce("balances", str(number), name)
            offsets = [TopicPartition("ledger", 0, number)]
            producer.flush(PATIENCE_SECONDS)
            stopping.wait(OPEN_SECONDS)
            send = partial(producer.send_offsets_to_transaction, offsets, group, PATIENCE_SECONDS)
            insist_unless_stuck(send)
            if number % ABORT_ONE_IN:
                insist(partial(producer.commit_transaction, PATIENCE_SECONDS))
                acknowledge(name, number)
                continue
        except TimeoutError:
            producer = begin_session(bootstrap, name)
            continue
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
        insist(partial(producer.abort_transaction, PATIENCE_SECONDS))


def begin_session(bootstrap: str, name: str) -> Producer:
    """Returns a new producer, which has aborted the open transaction of the last one."""
    producer = Producer({**settings(bootstrap), "transactional.id": name})
    insist(partial(producer.init_transactions, PATIENCE_SECONDS))
    return producer


def insist_unless_stuck(call: Callable[[], object]) -> None:
    """librdkafka can hang in send_offsets_to_transaction after a broker's restart."""
    pool = ThreadPoolExecutor(1)
    outcome = pool.submit(insist, call)
    pool.shutdown(wait=False)
    outcome.result(STUCK_SECONDS)


def insist(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
            return
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


def update_table(bootstrap: str) -> None:
    producer = Producer({**settings(bootstrap), "max.in.flight": 1, "message.timeout.ms": 0})
    number = 0
    while not stopping.wait(0.01):
        key, value = table_record(number)
        producer.produce("table", value, key, partition=0)
        producer.flush()
        acknowledge("table", number)
        number += 1


def acknowledge(name: str, number: int) -> None:
    sys.stdout.write(f"{name} {number}\n")
    sys.stdout.flush()


def settings(bootstrap: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": bootstrap,
        "enable.idempotence": True,
        "linger.ms": 0,
        "reconnect.backoff.max.ms": 500,
        "log_level": 3,
    }


def read(bootstrap: str) -> None:
    base = {"bootstrap.servers": bootstrap, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    consumer = Consumer({**base, "group.id": "reader", "enable.partition.eof": True})
    unread = {("ledger", index) for index in range(LEDGER_PARTITIONS)}
    unread |= {("balances", 0), ("table", 0)}
    consumer.assign([TopicPartition(topic, index, 0) for topic, index in unread])
    ledger: list[list[str]] = [[] for _ in range(LEDGER_PARTITIONS)]
    latest: dict[str, dict[str, str | None]] = {"balances": {}, "table": {}}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while unread:
        assert time.monotonic() < deadline, f"{unread} never ended"
        for message in consumer.consume(1000, 0.05):
            topic, index, error = str(message.topic()), message.partition() or 0, message.error()
            if error is not None:
                assert error.code() == KafkaError._PARTITION_EOF, error
                unread.discard((topic, index))
            elif topic == "ledger":
                ledger[index].append(str(text(message.value())))
            else:
                latest[topic][str(text(message.key()))] = text(message.value())
    _, table_end = consumer.get_watermark_offsets(TopicPartition("table", 0), PATIENCE_SECONDS)
    offsets = {}
    for name in WRITERS:
        member = Consumer({**base, "group.id": name})
        offsets[name] = member.committed([TopicPartition("ledger", 0)], PATIENCE_SECONDS)[0].offset
    expected_table = dict(map(table_record, range(table_end)))
    found = {"ledger": ledger, "offsets": offsets, "table_end": table_end, **latest}
    print(json.dumps({**found, "expected_table": expected_table}))


def text(raw: str | bytes | None) -> str | None:
    return raw.decode() if isinstance(raw, bytes) else raw


def fill(bootstrap: str, topic: str, megabytes: str) -> None:
    limits = {"linger.ms": 20, "queue.buffering.max.kbytes": 100_000}
    producer = Producer({**settings(bootstrap), **limits})
    count = len(producer.list_topics(topic, PATIENCE_SECONDS).topics[topic].partitions)
    noise = random.Random(0).randbytes(10_000)
    for number in range(int(float(megabytes) * 100)):
        while len(producer) > 5000:
            producer.poll(0.005)
        producer.produce(topic, noise, partition=number // 10 % count)
    sys.exit(producer.flush(PATIENCE_SECONDS) > 0)


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"write": write, "read": read, "fill": fill}
    commands[sys.argv[1]](*sys.argv[2:])
