"""Writes to random partitions with librdkafka, at a bounded rate, until its input closes.

Usage: produce.py BOOTSTRAP NAME JOURNAL PARTITIONS idempotent|transactional SEED
"""

import random
import sys
import time
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from workload import REQUEST_TIMEOUT_MS, Input, Journal, settings, split_partition

RECORD_INTERVAL_SECONDS = 0.02
TRANSACTION_INTERVAL_SECONDS = 0.05
REPLACE_BACKOFF_SECONDS = 0.1
CALL_TIMEOUT_SECONDS = 8
ABORT_ONE_IN = 4


class Writer:
    """A producer that journals all it does, and is replaced when an error leaves it unusable."""

    def __init__(self, bootstrap: str, name: str, journal: Journal, transactional: bool) -> None:
        self._settings = settings(bootstrap) | {
            "acks": "all",
            "enable.idempotence": True,
            "request.timeout.ms": REQUEST_TIMEOUT_MS,
        }
        if transactional:
            self._settings |= {"transactional.id": name, "transaction.timeout.ms": 10_000}
        else:
            # Never expire a record, because librdkafka would then bump its epoch. See `write`.
            self._settings |= {"message.timeout.ms": 0}
        self._name = name
        self._journal = journal
        self._transactional = transactional
        self._incarnation = self._sequence = 0
        self._send_failed = False
        self._awaited: set[str] = set()
        self._producer = self._new_producer()

    def write(self, partition: str) -> None:
        """Sends a record, unless the partition's previous record is still in flight.

        With several in flight, a change of leader can leave a gap in the sequence numbers.
        librdkafka then bumps its producer epoch and resends every record in flight, in every
        partition, and no broker can tell those from new records.
        """
        try:
            self._producer.poll(0)
            if partition not in self._awaited:
                self._awaited.add(partition)
                self._send(partition)
        except (KafkaException, BufferError) as error:
            self._replace(error)

    def transact(self, partitions: list[str], commit: bool) -> None:
        self._journal.record("begin")
        self._send_failed = False
        try:
            self._producer.begin_transaction()
            for partition in partitions:
                self._send(partition)
            # Flush first, or an abort would drop the records before any broker had received them.
            delivered = not self._producer.flush(CALL_TIMEOUT_SECONDS) and not self._send_failed
        except KafkaException as error:
            print("giving up a transaction after", error, file=sys.stderr)
            delivered = False
        if delivered:
            self._end(commit)
        else:
            # Replace the producer instead of aborting. After an abort, librdkafka reuses the
            # sequence numbers of records that got no response. If those were appended, a broker
            # must drop the next records as duplicates. A new producer aborts the transaction too,
            # and gets a new epoch.
            self._journal.record("end", "aborted")
            self._replace("a transaction with unanswered records")

    def close(self) -> None:
        self._producer.flush(20)

    def _end(self, commit: bool) -> None:
        started = time.monotonic()
        try:
            if commit:
                self._producer.commit_transaction(CALL_TIMEOUT_SECONDS)
            else:
                self._producer.abort_transaction(CALL_TIMEOUT_SECONDS)
        except KafkaException as error:
            # If no commit was requested, the records must stay hidden even though the abort failed.
            self._journal.record("end", "unknown" if commit else "aborted")
            self._replace(error)
            return
        self._journal.record("end", "committed" if commit else "aborted")
        if (time.monotonic() - started) * 1000 >= REQUEST_TIMEOUT_MS:
            # Before KIP-890 one producer epoch spans many transactions, so an EndTxn that timed out
            # and is still on its way would end the next transaction. A new epoch fences that
            # request.
            self._replace("an EndTxn that may have been sent twice")

    def _send(self, partition: str) -> None:
        self._sequence += 1
        value = f"{self._name}.{self._incarnation}:{self._sequence}"
        topic, index = split_partition(partition)
        self._journal.record("send", value, partition, "-")
        report = partial(self._report, value, partition)
        try:
            self._producer.produce(topic, value, partition=index, on_delivery=report)
        except (KafkaException, BufferError) as error:
            self._journal.record("failed", value, type(error).__name__)
            raise

    def _report(
        self, value: str, partition: str, error: KafkaError | None, message: Message
    ) -> None:
        self._awaited.discard(partition)
        if error is None:
            offset = message.offset()
            self._journal.record("acknowledged", value, -1 if offset is None else offset)
        else:
            self._send_failed = True
            self._journal.record("unknown", value, error.name())

    def _replace(self, reason: object) -> None:
        print("replacing the producer after", reason, file=sys.stderr)
        self._producer.purge(blocking=False)
        self._awaited.clear()
        time.sleep(REPLACE_BACKOFF_SECONDS)
        self._producer = self._new_producer()

    def _new_producer(self) -> Producer:
        while True:
            self._incarnation += 1
            producer = Producer(self._settings)
            try:
                if self._transactional:
                    producer.init_transactions(CALL_TIMEOUT_SECONDS)
            except KafkaException as error:
                print("starting over after", error, file=sys.stderr)
                time.sleep(REPLACE_BACKOFF_SECONDS)
            else:
                return producer


def main(bootstrap: str, name: str, journal: str, partitions: str, mode: str, seed: str) -> None:
    control, choose, names = Input(), random.Random(int(seed)), partitions.split(",")
    writer = Writer(bootstrap, name, Journal(journal), mode == "transactional")
    while not control.closed:
        if mode == "transactional":
            commit = choose.randrange(ABORT_ONE_IN) != 0
            writer.transact(choose.choices(names, k=choose.randint(2, 6)), commit)
            time.sleep(TRANSACTION_INTERVAL_SECONDS)
        else:
            writer.write(choose.choice(names))
            time.sleep(RECORD_INTERVAL_SECONDS)
    writer.close()


main(*sys.argv[1:])
