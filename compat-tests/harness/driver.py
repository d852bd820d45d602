"""Talks to a client's driver program. clients/README.md defines the verbs and their output."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from harness.broker import Endpoint
from harness.check import Context
from harness.expect import expect, wait_until
from harness.login import Login
from harness.matrix import Client
from harness.process import Process, wait_while_running


@dataclass(frozen=True, order=True)
class Record:
    partition: int
    offset: int
    timestamp: int
    key: str
    value: str
    header: str


def make_records(partitions: int, offsets: range, codec: str = "none") -> list[Record]:
    """Records that differ in every field, compress well, and are a second apart in time."""
    return [
        Record(
            partition,
            offset,
            timestamp=_AN_HOUR_AGO_MS + 1000 * offset + partition,
            key=f"key-{partition}-{offset}",
            value=f"value-{partition}-{offset}-{'abc' * 60}",
            header=f"codec={codec}",
        )
        for partition in range(partitions)
        for offset in offsets
    ]


_AN_HOUR_AGO_MS = (int(time.time()) - 3600) * 1000
_REFUSAL = re.compile(r"SaslAuthentication|authentication.?(failed|error)", re.IGNORECASE)


class Running:
    """A driver that keeps running, and reporting records, until its input closes."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def records(self) -> list[Record]:
        return _records(self.process.lines())

    def count(self) -> int:
        """Counts the records reported so far.

        It is cheaper than `records`, so use it for polling.
        """
        return self.process.stdout.count("record ")


class Member(Running):
    """A consumer that stays in its group until `leave`."""

    def assignment(self) -> list[int]:
        reports = _fields("assignment", self.process.lines())
        return sorted(map(int, reports[-1])) if reports else []

    def leave(self) -> None:
        self.process.finish()


class Sender:
    """An idempotent producer that sends what it is told, until its input closes."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def send(self, topic: str, value: str) -> None:
        self.process.write(f"{topic} {value}\n")

    def wait_for(self, *values: str) -> None:
        lines = {f"acknowledged {value}" for value in values}
        what = f"the acknowledgement of {' and '.join(values)}"
        wait_while_running([self.process], lambda: lines <= set(self.process.lines()), what, 30)

    def deliver(self, topic: str, *values: str) -> None:
        """Sends the values one at a time and awaits each acknowledgement, so each has its own
        batch.
        """
        for value in values:
            self.send(topic, value)
            self.wait_for(value)


def wait_for(members: Sequence[Running], condition: Callable[[], bool], what: str) -> None:
    """Waits for `condition`, and fails at once if one of `members` exits meanwhile."""
    wait_while_running([member.process for member in members], condition, what)


@dataclass(frozen=True)
class Listing:
    partition_counts: dict[str, int]
    groups: list[str]
    committed: dict[int, int]


class Driver:
    def __init__(
        self,
        context: Context,
        broker: Endpoint,
        client: Client,
        login: Login | None = None,
        rack: str = "",
    ) -> None:
        self._rack = rack
        self.client = client
        self.login = login
        self._context = context
        self._broker = broker

    def create(self, topic: str, partitions: int) -> None:
        self._run("create", topic, str(partitions))

    def expect_refusal(self, topic: str) -> None:
        """Tries to create the topic, and expects authentication to fail.

        Some clients retry forever, so the driver is killed once it has reported the first failure.
        """
        process = self._start("create", topic, "1")

        def reported() -> bool:
            exited = not process.running
            found = _REFUSAL.search(process.stdout + process.stderr) is not None
            expect(found or not exited, f"{self.client.name} ended with no word of a refusal")
            return found

        wait_until(reported, f"{self.client.name} to be refused")
        process.kill()

    def produce(self, topic: str, records: Iterable[Record], codec: str = "none") -> None:
        lines = (f"{r.partition} {r.timestamp} {r.key} {r.value}\n" for r in records)
        self._run("produce", topic, codec, stdin="".join(lines))

    def load(self, topic: str, partitions: int) -> Running:
        """Starts a steady producer, whose records have the client's name as their key."""
        return Running(self._start("load", topic, str(partitions), self.client.name))

    def sender(self) -> Sender:
        return Sender(self._start("send"))

    def join(self, topic: str, group: str, mode: str = "default") -> Member:
        return Member(self._start("consume", topic, group, mode))

    def consume(self, topic: str, group: str, count: int, mode: str = "default") -> list[Record]:
        """Joins, reads and commits at least `count` records, and leaves."""
        member = self.join(topic, group, mode)
        wait_for([member], lambda: len(member.records()) >= count, f"{count} records of {topic}")
        member.leave()
        return member.records()

    def seek(self, topic: str, partition: int, timestamp: int) -> list[Record]:
        return _records(self._run("seek", topic, str(partition), str(timestamp)))

    def listing(self, topic: str, group: str) -> Listing:
        lines = self._run("list", topic, group)
        return Listing(
            {name: int(count) for name, count in _fields("topic", lines)},
            [name for (name,) in _fields("group", lines)],
            {int(partition): int(offset) for partition, offset in _fields("committed", lines)},
        )

    def copy(self, source: str, target: str, group: str, *outcomes: str) -> None:
        self._run("copy", source, target, group, *outcomes)

    def _start(self, verb: str, *args: str) -> Process:
        launch = self.client.build()
        command = [*launch.command, self._broker.address, verb, *args]
        login = self.login.driver_environment() if self.login else {}
        env = {**launch.env, **login, "DRIVER_RACK": self._rack}
        return self._context.processes.start(verb, command, env)

    def _run(self, verb: str, *args: str, stdin: str = "") -> list[str]:
        process = self._start(verb, *args)
        process.finish(stdin)
        return process.lines()


def _fields(kind: str, lines: list[str]) -> list[list[str]]:
    return [words[1:] for words in map(str.split, lines) if words[:1] == [kind]]


def _records(lines: list[str]) -> list[Record]:
    return [
        Record(int(partition), int(offset), int(timestamp), key, value, header)
        for partition, offset, timestamp, key, value, header in _fields("record", lines)
    ]
