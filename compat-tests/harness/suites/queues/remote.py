"""Steers Kafka's Java clients in queues/Remote.java: a queue, and the workers that take from it."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.broker import Endpoint, Settings
from harness.check import Context
from harness.expect import Failure, expect, expect_equal, expect_match, wait_until
from harness.process import wait_while_running
from harness.suites.commands.program import expect_soon
from harness.suites.queues.programs import start_java

ACCEPT, RELEASE, REJECT, RENEW = "ACCEPT", "RELEASE", "REJECT", "RENEW"


@dataclass(frozen=True)
class Record:
    partition: int
    offset: int
    key: str | None
    value: str | None
    headers: dict[str, str]
    leader_epoch: int
    delivery_count: int


def offsets(records: Iterable[Record]) -> list[int]:
    return sorted(record.offset for record in records)


def deliveries(records: Iterable[Record]) -> list[tuple[int, int]]:
    """Returns the offset and the delivery count of each record, sorted."""
    return sorted((record.offset, record.delivery_count) for record in records)


class Remote:
    def __init__(self, context: Context, endpoint: Endpoint) -> None:
        self.process = start_java(context, "Remote", endpoint.address)
        self._calls = 0

    def attempt(self, to: str, call: str, **arguments: object) -> dict[str, Any]:
        """Returns the response, which has either a result or an error."""
        self.process.write(json.dumps({"to": to, "call": call, **arguments}) + "\n")
        self._calls += 1
        wait_while_running([self.process], lambda: len(self.process.lines()) == self._calls, call)
        return dict(json.loads(self.process.lines()[-1]))

    def call(self, to: str, call: str, **arguments: object) -> Any:
        response = self.attempt(to, call, **arguments)
        if "error" in response:
            raise Failure(f"{call} with {arguments} failed: {response['error']}")
        return response["result"]

    def create_topic(
        self, topic: str, partitions: int = 1, settings: Settings | None = None
    ) -> None:
        self.call(
            "administrator", "create-topic", topic=topic, partitions=partitions, settings=settings
        )

    def write(self, topic: str, keys: Iterable[object], partition: int = 0) -> list[int]:
        """Writes one batch, and returns its offsets.

        A record with the key K has the value `job K`, and a header `origin` with the value K.
        """
        texts = [str(key) for key in keys]
        return list(self.call("topics", "write", topic=topic, partition=partition, keys=texts))

    def read(self, topic: str) -> list[Record]:
        """Returns all that is in the topic, as a consumer without a group finds it."""
        return [Record(**fields) for fields in self.call("topics", "read", topic=topic)]


class Queue:
    """A topic, and a share group of the same name."""

    def __init__(self, remote: Remote, name: str) -> None:
        self.remote = remote
        self.name = name

    def create(
        self, partitions: int = 1, group: Settings | None = None, topic: Settings | None = None
    ) -> "Queue":
        """Creates the topic. The group starts at its first record, unless `group` differs."""
        self.remote.create_topic(self.name, partitions, topic)
        settings = {"share.auto.offset.reset": "earliest", **(group or {})}
        self.admin("configure-group", settings=settings)
        self.expect_settings(settings)
        return self

    def expect_settings(self, settings: Settings) -> None:
        def found() -> dict[str, str]:
            described = self.admin("group-settings")
            return {key: described.get(key) for key in settings}

        expect_soon(found, dict(settings), "the group's settings")

    def admin(self, call: str, **arguments: object) -> Any:
        """Makes one of the calls in queues/Administrator.java, about this topic and group."""
        return self.remote.call("administrator", call, **self._names(), **arguments)

    def expect_refusal(self, error: str, call: str, **arguments: object) -> None:
        response = self.remote.attempt("administrator", call, **self._names(), **arguments)
        expect_match(f"^{error}", response.get("error", f"{call} succeeded"))

    def _names(self) -> dict[str, str]:
        return {"topic": self.name, "group": self.name}

    def write(self, keys: Iterable[object], partition: int = 0) -> list[int]:
        return self.remote.write(self.name, keys, partition)

    def worker(self, name: str, limit: int | None = None, **settings: str) -> "Worker":
        """Returns a new member, which joins at its first poll. `limit` selects `record_limit` mode.

        An underscore in the name of a setting stands for a dot.
        """
        chosen = {
            "group.id": self.name,
            "share.acknowledgement.mode": "explicit",
            "fetch.max.wait.ms": "100",
            **{key.replace("_", "."): value for key, value in settings.items()},
        }
        if limit is not None:
            chosen |= {"share.acquire.mode": "record_limit", "max.poll.records": str(limit)}
        return Worker(self, name, chosen)

    def lag(self) -> int | None:
        """Returns the lag of all partitions that have a start offset, or None if none has."""
        lags = [lag for _, lag in self.admin("offsets").values()]
        return sum(lags) if lags and min(lags) >= 0 else None

    def expect_lag(self, lag: int) -> None:
        expected: list[int | None] = [lag]
        expect_soon(lambda: [self.lag()], expected, "the group's lag")

    def expect_empty(self) -> None:
        expect_soon(lambda: self.admin("describe")["state"], "Empty", "the members to leave")

    def expect_finished(self, worker: "Worker") -> None:
        """Requires that no record is waiting. A new one must come first, and then leave no lag."""
        (last,) = self.write(["last"])
        expect_equal(deliveries(worker.settle(1)), [(last, 1)], "the records that were left")
        self.expect_lag(0)


class Worker:
    """A KafkaShareConsumer.

    After a poll that found nothing, it goes on fetching, and takes the next records that become
    available. Close such a worker before another is meant to get them.
    """

    def __init__(self, queue: Queue, name: str, settings: Settings) -> None:
        self._queue = queue
        self._name = name
        self.call("open", settings=settings)

    def call(self, call: str, **arguments: object) -> Any:
        """Makes one of the calls in queues/ShareConsumers.java."""
        queue = self._queue
        return queue.remote.call("consumers", call, name=self._name, topic=queue.name, **arguments)

    def poll(self, ms: int = 200) -> list[Record]:
        return [Record(**fields) for fields in self.call("poll", ms=ms)]

    def take_one_fetch(self) -> list[Record]:
        """Like `take`, but a worker that has never polled acquires no records beyond these.

        Each poll that begins with an empty buffer orders a fetch. If the previous poll's response
        arrives just then, the worker acquires a second lot, unseen. A single poll cannot do that.
        """
        records = self.poll(ms=60_000)
        expect(bool(records), f"{self._name} got no record")
        return records

    def take(self) -> list[Record]:
        """Returns the records of the first poll that has any."""
        records: list[Record] = []

        def has_some() -> bool:
            records.extend(self.poll())
            return bool(records)

        wait_until(has_some, f"{self._name} to get a record", seconds=60)
        return records

    def acknowledge(self, records: Sequence[Record], verdict: str) -> None:
        places = [(record.partition, record.offset) for record in records]
        self.call("acknowledge", places=places, type=verdict)

    def commit(self, outcome: str = "ok") -> None:
        """Sends the acknowledgements, and requires this outcome for each partition."""
        expect_equal(set(self.call("commit")), {outcome}, f"the outcome of {self._name}'s commit")

    def answer(self, records: Sequence[Record], verdict: Callable[[Record], str]) -> None:
        """Acknowledges each record as `verdict` says, and requires the broker's confirmation."""
        for kind in sorted({verdict(record) for record in records}):
            self.acknowledge([record for record in records if verdict(record) == kind], kind)
        self.commit()

    def accept(self, records: Sequence[Record]) -> None:
        self.answer(records, lambda _: ACCEPT)

    def settle(
        self, count: int, verdict: Callable[[Record], str] = lambda _: ACCEPT
    ) -> list[Record]:
        """Takes and answers records until it has had at least `count`, and returns them."""
        records: list[Record] = []
        while len(records) < count:
            try:
                taken = self.take()
            except Failure as failure:
                raise Failure(f"{failure}\nof {count}, it had {deliveries(records)}") from failure
            self.answer(taken, verdict)
            records += taken
        return records

    def close(self) -> None:
        self.call("close")
