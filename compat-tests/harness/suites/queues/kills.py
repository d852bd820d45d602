"""Workers keep journals while nodes are killed, and while leaders and coordinators move."""

import random
import time
from collections.abc import Sequence
from itertools import pairwise
from pprint import pformat

from harness.check import Context
from harness.cluster import Node
from harness.expect import expect, expect_equal, wait_until
from harness.metadata import partitions, wait_for_partitions
from harness.process import wait_while_running
from harness.suites.queues import planted
from harness.suites.queues.dead_letters import ENABLED, TOPIC_SETTING, source_of
from harness.suites.queues.history import Delivery, History, LeaderChange, Place
from harness.suites.queues.programs import start_java
from harness.suites.queues.remote import Queue, Record, Remote
from harness.suites.queues.site import SETTINGS

TOPIC = "jobs"
DEAD_LETTERS = "dlq.jobs"
PARTITIONS = 3
WORKERS = 5
LOCK_MS = 10_000


def kills(context: Context) -> None:
    run = Run(context)
    chance = random.Random(context.seed)
    run.await_progress()
    run.kill_and_restart(run.coordinator())
    run.elect_preferred_leaders()
    for partition in chance.sample(range(PARTITIONS), 2):
        run.kill_and_restart(run.leader(partition))
    run.elect_preferred_leaders()

    history = run.finish()
    violations = history.violations()
    expect(not violations, f"{len(violations)} violations, first:\n{pformat(violations[:3])}")
    workers_of = [
        {d.worker for d in history.deliveries if d.place[0] == p} for p in range(PARTITIONS)
    ]
    expect(max(map(len, workers_of)) > 1, "no two workers have shared a partition")
    expect(len(history.leader_changes) >= 4, f"too few new leaders: {history.leader_changes}")
    planted.expect_caught_in(history)
    unconfirmed = sum(not each.confirmed for each in history.deliveries)
    print(
        f"     {len(history.written)} records, {len(history.deliveries)} deliveries"
        f" ({unconfirmed} unconfirmed), {len(history.dead_letters)} dead letters,"
        f" {len(history.leader_changes)} changes of leader"
    )


class Run:
    """Three nodes, a producer that never pauses, and the workers."""

    def __init__(self, context: Context) -> None:
        self._cluster = context.cluster(settings=SETTINGS)
        remote = Remote(context, self._cluster)
        remote.create_topic(DEAD_LETTERS, PARTITIONS, ENABLED)
        settings = {TOPIC_SETTING: DEAD_LETTERS, "share.record.lock.duration.ms": str(LOCK_MS)}
        self.queue = Queue(remote, TOPIC).create(PARTITIONS, settings)
        address = self._cluster.address
        self._feeder = start_java(context, "Feeder", address, TOPIC, str(PARTITIONS))
        self._workers = [
            start_java(context, "JournalingWorker", address, TOPIC, TOPIC) for _ in range(WORKERS)
        ]

    def coordinator(self) -> Node:
        return self._cluster.node(self.queue.admin("describe")["coordinator"])

    def leader(self, partition: int) -> Node:
        leaders = {each.name: each.leader for each in partitions(self._cluster)}
        return self._cluster.node(leaders[f"{TOPIC}-{partition}"])

    def kill_and_restart(self, node: Node) -> None:
        node.kill()
        self.await_progress()
        expect(self.coordinator() is not node, "the group's coordinator is a dead node")
        node.start()
        wait_for_partitions(self._cluster, lambda each: len(each.isr) == 3, "full ISRs")

    def elect_preferred_leaders(self) -> None:
        """Moves leaders and coordinators between nodes that stay alive."""
        self.queue.admin("elect-preferred")
        self.await_progress()

    def await_progress(self) -> None:
        """Waits for a confirmed accept by each worker, and of a new record in each partition."""
        now = time.monotonic_ns()

        def has_progressed() -> bool:
            new = {place for place, (sent, _) in self._writes().items() if sent > now}
            accepts = [d for d in self._deliveries() if d.is_confirmed_accept and d.asked > now]
            flowing = {each.place[0] for each in accepts if each.place in new}
            return len(flowing) == PARTITIONS and len({each.worker for each in accepts}) == WORKERS

        running = [self._feeder, *self._workers, *(each.process for each in self._cluster.running)]
        wait_while_running(running, has_progressed, "every worker and partition to go on", 120)

    def finish(self) -> History:
        """Stops the producer, lets the workers finish every record, and collects the history."""
        self._feeder.finish()
        wait_until(lambda: self.queue.lag() == 0, "the workers to finish every record", 120)
        for worker in self._workers:
            worker.finish()
        writes = self._writes()
        log = self.queue.remote.read(TOPIC)
        stored = sorted((each.partition, each.offset) for each in log)
        expect_equal(stored, sorted(writes), "the records in the log")
        letters = frozenset(map(source_of, self.queue.remote.read(DEAD_LETTERS)))
        changes = _leader_changes(log, writes)
        return History(frozenset(writes), self._deliveries(), letters, changes, LOCK_MS * 10**6)

    def _writes(self) -> dict[Place, tuple[int, int]]:
        """Returns when each record was sent, and when it was acknowledged."""
        rows = (map(int, line.split()) for line in self._feeder.lines())
        return {(partition, offset): (sent, done) for partition, offset, sent, done in rows}

    def _deliveries(self) -> list[Delivery]:
        return [Delivery.parse(each.name, line) for each in self._workers for line in each.lines()]


def _leader_changes(
    log: Sequence[Record], writes: dict[Place, tuple[int, int]]
) -> list[LeaderChange]:
    """Finds the changes of leader in the log's leader epochs, whatever has caused them.

    A change lies between the sending of one epoch's last record and the acknowledgement of the next
    epoch's first.
    """
    ordered = sorted(log, key=lambda each: (each.partition, each.offset))
    return [
        LeaderChange(
            old.partition,
            earliest=writes[old.partition, old.offset][0],
            latest=writes[new.partition, new.offset][1],
        )
        for old, new in pairwise(ordered)
        if old.partition == new.partition and old.leader_epoch != new.leader_epoch
    ]
