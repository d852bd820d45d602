"""Steady traffic, of which no record may be lost, duplicated or reordered during an operation."""

from collections.abc import Sequence
from dataclasses import replace

from harness.check import Context
from harness.cluster import Cluster
from harness.driver import Driver, Record, wait_for
from harness.expect import expect_equal
from harness.matrix import JAVA, LIBRDKAFKA

PROGRESS = 50
"""How many records each client must handle to show that it still works."""


class Load:
    """Two idempotent producers, and a consumer group for each of `modes`, at their defaults."""

    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        topic: str,
        partitions: int,
        modes: Sequence[str] = ("default",),
        backlog: Sequence[Record] = (),
    ) -> None:
        """Creates the topic, writes `backlog` to it, and returns once records flow."""
        java, librdkafka = (Driver(context, cluster, client) for client in (JAVA, LIBRDKAFKA))
        librdkafka.create(topic, partitions)
        if backlog:
            librdkafka.produce(topic, backlog)
        self._partitions = partitions
        self._backlog = backlog
        self._producers = [driver.load(topic, partitions) for driver in (java, librdkafka)]
        self._consumers = [java.join(topic, f"{topic}-{mode}", mode) for mode in modes]
        self.expect_progress("at the start")

    def expect_progress(self, when: str) -> None:
        """Waits for new records to be acknowledged, and for the consumers to get that far."""
        clients = [*self._producers, *self._consumers]
        goals = [(producer, producer.count() + PROGRESS) for producer in self._producers]
        wait_for(clients, lambda: all(p.count() >= goal for p, goal in goals), f"writes {when}")
        self._wait_for_reads(len(self._backlog) + sum(goal for _, goal in goals), when)

    def finish(self) -> list[Record]:
        """Requires that every record was delivered, and read once and in order. Returns them."""
        for producer in self._producers:
            producer.process.finish()
        sent = list(self._backlog)
        self._wait_for_reads(len(sent) + sum(p.count() for p in self._producers), "at the end")
        # librdkafka reports a batch as delivered, with no offset, once a later batch is
        # acknowledged. Take the offsets of such records from what a consumer read.
        read = {replace(each, offset=-1): each for each in self._consumers[0].records()}
        for producer in self._producers:
            acknowledged = sorted(read.get(record, record) for record in producer.records())
            self._expect_order_of_sending(acknowledged)
            sent += acknowledged
        for consumer in self._consumers:
            consumer.leave()
            expect_log(consumer.records(), sent, f"what {consumer.process.name} read")
        return sent

    def _wait_for_reads(self, count: int, when: str) -> None:
        consumers = self._consumers
        wait_for(consumers, lambda: all(c.count() >= count for c in consumers), f"reads {when}")

    def _expect_order_of_sending(self, by_offset: list[Record]) -> None:
        sending = sorted((number % self._partitions, number) for number in range(len(by_offset)))
        stored = [(record.partition, int(record.value)) for record in by_offset]
        expect_equal(stored, sending, f"partitions and values from {by_offset[0].key}, by offset")


def expect_log(received: Sequence[Record], sent: Sequence[Record], what: str) -> None:
    # The sort is stable, so the order of arrival within a partition is still compared.
    expect_equal(sorted(received, key=lambda record: record.partition), sorted(sent), what)
