"""Transactions stay atomic and exactly-once while the broker and the producers are killed."""

import random
import time
from dataclasses import dataclass
from functools import partial

from harness import programs
from harness.broker import Broker
from harness.check import Check, Context
from harness.driver import Driver, Record
from harness.expect import expect, expect_equal
from harness.matrix import JAVA
from harness.process import Process, wait_while_running
from harness.programs import Reader, Row
from harness.segments import read_batches

PARTITIONS = 4
RECORDS = 100_000
WORKERS = 2
VICTIMS = ("broker", "broker", "worker", "worker", "worker", "both")

SETTINGS = {
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    # Roll often, so that log recovery finds transactions that span segments.
    "log.roll.ms": "1000",
    # The remaining settings get a killed worker's partitions reassigned within seconds.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "3000",
    "group.consumer.min.session.timeout.ms": "3000",
    "group.consumer.session.timeout.ms": "3000",
    "group.consumer.min.heartbeat.interval.ms": "300",
    "group.consumer.heartbeat.interval.ms": "300",
}


@dataclass(frozen=True)
class Generation:
    """A version of the transaction protocol, and a client that speaks it."""

    version: int
    client: str
    consumer_settings: tuple[str, ...]

    def build(self) -> str:
        return programs.with_client(self.client)


GENERATIONS = (
    Generation(1, "java-2", ("session.timeout.ms=3000", "heartbeat.interval.ms=300")),
    Generation(2, "java-4", ("group.protocol=consumer",)),
)


def checks() -> list[Check]:
    return [
        Check(
            f"exactly-once/{run.__name__}/v{generation.version}",
            partial(run, generation),
            needs=[JAVA.build, Reader.build, generation.build],
            seconds=480,
        )
        for run in (copy, fencing)
        for generation in GENERATIONS
    ]


def copy(generation: Generation, context: Context) -> None:
    broker = context.broker(SETTINGS)
    driver = Driver(context, broker, JAVA)
    for topic in ("source", "target"):
        driver.create(topic, PARTITIONS)
    now_ms, each = int(time.time() * 1000), RECORDS // PARTITIONS
    records = [
        Record(partition, offset, now_ms, f"{partition}-{offset}", f"value-{offset}", "")
        for partition in range(PARTITIONS)
        for offset in range(each)
    ]
    driver.produce("source", records)

    # Read during the job too: only a live reader could be shown a transaction that is still open.
    live = Reader(context, broker, "target")
    Job(context, broker, generation).run_with_kills()

    late = Reader(context, broker, "target")
    uncommitted = Reader(context, broker, "target", "read_uncommitted")
    wanted = [Row(record.partition, record.key, record.value.upper()) for record in records]
    expect_equal(live.read_to_end(), wanted, "what read_committed saw during the job")
    expect_equal(late.read_to_end(), wanted, "what read_committed sees after the job")
    aborted = any(row.value == "aborted" for row in uncommitted.read_to_end())
    expect(aborted, "the log holds no aborted record, so hiding them proves nothing")
    ends = dict.fromkeys(range(PARTITIONS), each)
    expect_equal(driver.listing("source", "copiers").committed, ends, "committed offsets")
    _expect_protocol(broker, generation)


class Job:
    """Workers that copy `source` to `target`. A replacement reuses the transactional id."""

    def __init__(self, context: Context, broker: Broker, generation: Generation) -> None:
        self._context = context
        self._broker = broker
        self._generation = generation
        self._random = random.Random(context.seed)
        self._killed: list[Process] = []
        self._workers = [self._start(slot) for slot in range(WORKERS)]

    def run_with_kills(self) -> None:
        victims = self._random.sample(VICTIMS, len(VICTIMS))
        moments = sorted(self._random.sample(range(RECORDS * 3 // 4), len(victims)))
        for victim, moment in zip(victims, moments, strict=True):
            # Wait for progress since the last kill, so that each kill interrupts a working job.
            self._wait_for(max(moment, self._copied() + 1))
            self._kill(victim)
        self._wait_for(RECORDS)
        for worker in self._workers:
            worker.finish()

    def _kill(self, victim: str) -> None:
        slot = self._random.randrange(WORKERS)
        if victim != "broker":
            self._workers[slot].expect_running()
            self._workers[slot].kill()
            self._killed.append(self._workers[slot])
        if victim != "worker":
            self._broker.kill()
        expect(self._copied() < RECORDS, f"the job ended before a kill ({victim})")
        if victim != "worker":
            self._broker.start()
        if victim != "broker":
            self._workers[slot] = self._start(slot)

    def _start(self, slot: int) -> Process:
        seed = str(self._random.getrandbits(32))
        args = (self._broker.address, "source", "target", "copiers", f"copier-{slot}", seed)
        classpath, settings = self._generation.build(), self._generation.consumer_settings
        return programs.start(self._context, classpath, "Copier", *args, *settings)

    def _wait_for(self, count: int) -> None:
        what = f"{count} records to be copied"
        wait_while_running(self._workers, lambda: self._copied() >= count, what, seconds=180)

    def _copied(self) -> int:
        offsets: dict[str, int] = {}
        for worker in self._killed + self._workers:
            for _, partition, offset in map(str.split, worker.lines()):
                offsets[partition] = max(offsets.get(partition, 0), int(offset))
        return sum(offsets.values())


def _expect_protocol(broker: Broker, generation: Generation) -> None:
    """Checks the transaction version in use, since a client falls back to version 1 silently.

    Only version 2 bumps the producer epoch at each commit.
    """
    logs = [read_batches(broker.data / f"target-{partition}") for partition in range(PARTITIONS)]
    epoch = max(batch.producer_epoch for log in logs for batch in log)
    # A worker commits hundreds of times, and is replaced only a few times.
    version = 2 if epoch > 100 else 1
    expect_equal(version, generation.version, f"the protocol, judging by producer epoch {epoch}")


def fencing(generation: Generation, context: Context) -> None:
    """Two producers with open transactions outlive a broker crash, and are then fenced."""
    broker = context.broker(SETTINGS)
    driver = Driver(context, broker, JAVA)
    driver.create("data", 1)
    live = Reader(context, broker, "data")
    writer, committer, *successors = (
        Transactor(context, broker, generation, name) for name in ("a", "b", "a", "b")
    )
    writer.run("init", "begin", "send data before", "offset group data 1", "commit")
    writer.run("begin", "send data fenced", "offset group data 2")
    committer.run("init", "begin", "send data fenced", "offset group data 3")
    broker.kill()
    broker.start()

    for successor in successors:
        successor.run("init")
    writer.expect_fenced("send data too-late")
    committer.expect_fenced("commit")
    # The successors commit under the same producer ids. Their commit markers must not cover the
    # fenced producers' records or offsets.
    for successor in successors:
        successor.run("begin", "send data after", "commit")

    visible = ["before", "after", "after"]
    expect_equal([row.value for row in live.read_to_end()], visible, "what read_committed saw")
    broker.kill()
    broker.start()
    late = Reader(context, broker, "data")
    uncommitted = Reader(context, broker, "data", "read_uncommitted")
    expect_equal([row.value for row in late.read_to_end()], visible, "what it sees after a crash")
    everything = ["before", "fenced", "fenced", "after", "after"]
    expect_equal([row.value for row in uncommitted.read_to_end()], everything, "what the log holds")
    expect_equal(driver.listing("data", "group").committed, {0: 1}, "committed offsets")


class Transactor:
    def __init__(self, context: Context, broker: Broker, generation: Generation, name: str) -> None:
        self._process = programs.start(
            context, generation.build(), "Transactor", broker.address, name
        )

    def run(self, *calls: str) -> None:
        for call in calls:
            expect_equal(self._answer(call), "ok", f"{self._process.name}'s answer to {call!r}")

    def expect_fenced(self, call: str) -> None:
        answer = self._answer(call)
        fenced = answer in ("ProducerFencedException", "InvalidProducerEpochException")
        expect(fenced, f"a fenced producer's {call!r} was answered with {answer}")

    def _answer(self, call: str) -> str:
        process, asked = self._process, len(self._process.lines())
        process.write(f"{call}\n")
        wait_while_running([process], lambda: len(process.lines()) > asked, f"{call!r} to return")
        return process.lines()[asked]
