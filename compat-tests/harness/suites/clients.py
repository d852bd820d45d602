"""The client matrix: the same scenarios, and the same assertions, through every client."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from harness.broker import Broker
from harness.check import Check, Context
from harness.driver import Driver, Record, make_records, wait_for
from harness.expect import expect, expect_equal, expect_match
from harness.jvm import tool_options
from harness.matrix import MATRIX, Client
from harness.segments import read_batches

PARTITIONS = 4
WAVE = 10
"""How many records one call to `produce` adds to each partition."""

PROMPT_HEARTBEATS = {
    "group.consumer.min.heartbeat.interval.ms": "500",
    "group.consumer.heartbeat.interval.ms": "500",
}
"""Short heartbeat intervals: a KIP-848 rebalance takes two heartbeats, by default 5 s apart."""

Steps = Callable[[Driver, Context, Broker], None]


def checks() -> list[Check]:
    return matrix("clients", _on_one_broker)


def matrix(suite: str, run: Callable[[Steps, Client, Context], None]) -> list[Check]:
    """Returns a check for each client and scenario.

    `run` provides a broker, and takes the client through the scenario's steps on it.
    """
    found = []
    for client in MATRIX:
        prefix, needs = f"{suite}/{client.name}", [client.build]
        found.append(Check(f"{prefix}/basics", partial(run, basics, client), needs))
        if client.transactions:
            found.append(Check(f"{prefix}/transactions", partial(run, transactions, client), needs))
        if client.consumer_protocol:
            steps = partial(run, consumer_protocol, client)
            found.append(Check(f"{prefix}/consumer-protocol", steps, [*needs, tool_options]))
    return found


def _on_one_broker(steps: Steps, client: Client, context: Context) -> None:
    if steps is consumer_protocol:
        broker = context.broker(PROMPT_HEARTBEATS)
    elif client.admin:
        broker = context.any_broker()
    else:
        broker = context.broker({"num.partitions": str(PARTITIONS)})
    steps(Driver(context, broker, client), context, broker)


def basics(driver: Driver, context: Context, broker: Broker) -> None:
    scenario = Scenario(context, broker, driver, "default")
    consumed = scenario.share_in_a_group_of_two(driver.client.codecs)
    scenario.expect_stored_codecs()
    scenario.resume()
    scenario.seek_by_time(consumed)
    scenario.expect_listing()


def consumer_protocol(driver: Driver, context: Context, broker: Broker) -> None:
    scenario = Scenario(context, broker, driver, "consumer-protocol")
    scenario.share_in_a_group_of_two(("none",))
    scenario.resume()
    scenario.expect_listing()
    # Check the group's type, because a client may silently fall back to the classic protocol.
    groups = context.tool(broker, "consumer-groups", "--list", "--type", login=driver.login)
    expect_match(rf"^{scenario.group} +Consumer\b", groups)


def transactions(driver: Driver, context: Context, broker: Broker) -> None:
    source, target, group = (f"{context.label}-{name}" for name in ("source", "target", "copier"))
    driver.create(source, 1)
    driver.create(target, 1)
    records = make_records(1, range(4))
    driver.produce(source, records)

    driver.copy(source, target, group, "commit", "abort", "commit", "abort")
    expect_equal(driver.listing(source, group).committed, {0: 2}, "offsets after an abort")
    driver.copy(source, target, group, "commit")

    # Every transaction takes two offsets, for its record and its marker, so the gaps also show
    # that the aborted records reached the log.
    visible = driver.consume(target, f"{context.label}-reader", 3, "read-committed")
    expect_equal(
        [(record.offset, record.key, record.value) for record in visible],
        [(4 * index, record.key, "commit") for index, record in enumerate(records[:3])],
        "what read_committed sees",
    )


class Scenario:
    """The steps that a client goes through on one topic and group.

    The constructor creates the topic.
    """

    def __init__(self, context: Context, broker: Broker, driver: Driver, mode: str) -> None:
        self.topic = context.label
        self.group = f"{context.label}-group"
        self._broker = broker
        self._client = driver.client
        self._driver = driver
        self._mode = mode
        self._end_offset = 0
        self._driver.create(self.topic, PARTITIONS)

    def share_in_a_group_of_two(self, codecs: tuple[str, ...]) -> list[Record]:
        members = [self._driver.join(self.topic, self.group, self._mode) for _ in range(2)]

        def balanced() -> bool:
            first, second = (member.assignment() for member in members)
            return len(first) == len(second) and sorted(first + second) == list(range(PARTITIONS))

        wait_for(members, balanced, "two members to split the partitions evenly")
        shares = [member.assignment() for member in members]
        sent = [record for codec in codecs for record in self._produce(codec)]

        def received_all() -> bool:
            return sum(len(member.records()) for member in members) >= len(sent)

        wait_for(members, received_all, f"the group to receive {len(sent)} records")
        for member, share in zip(members, shares, strict=True):
            member.leave()
            owned = [record for record in sent if record.partition in share]
            self._expect_records(member.records(), owned, f"records of partitions {share}")
        return sorted(record for member in members for record in member.records())

    def expect_stored_codecs(self) -> None:
        """Checks the codecs in the log.

        A client may silently stop compressing if the broker does not advertise the API versions
        that it looks for.
        """
        stored = {
            batch.codec
            for partition in range(PARTITIONS)
            for batch in read_batches(self._broker.data / f"{self.topic}-{partition}")
        }
        expect_equal(stored, set(self._client.codecs), "codecs in the log")

    def resume(self) -> None:
        sent = self._produce("none")
        received = self._driver.consume(self.topic, self.group, len(sent), self._mode)
        self._expect_records(received, sent, "records after the committed offsets")

    def seek_by_time(self, consumed: list[Record]) -> None:
        """Looks up a time just before a record in the middle of the last codec's records."""
        log = [record for record in consumed if record.partition == 1]
        timestamp = log[-WAVE // 2].timestamp - 1
        first = next(record for record in log if record.timestamp >= timestamp)
        expect(first.offset > 0, "timestamps do not rise, so the seek would prove nothing")
        found = self._driver.seek(self.topic, 1, timestamp)
        expect_equal(found, [first], f"the first record at or after {timestamp}")

    def expect_listing(self) -> None:
        listing = self._driver.listing(self.topic, self.group)
        expect_equal(listing.partition_counts.get(self.topic), PARTITIONS, "listed partitions")
        if self._client.admin:
            expect(self.group in listing.groups, f"{self.group} is not among {listing.groups}")
            ends = dict.fromkeys(range(PARTITIONS), self._end_offset)
            expect_equal(listing.committed, ends, "committed offsets")

    def _produce(self, codec: str) -> list[Record]:
        records = make_records(PARTITIONS, range(self._end_offset, self._end_offset + WAVE), codec)
        self._driver.produce(self.topic, records, codec)
        self._end_offset += WAVE
        return records

    def _expect_records(self, received: list[Record], sent: list[Record], what: str) -> None:
        # The sort is stable, so the order of arrival within a partition is still compared.
        received = sorted(received, key=lambda record: record.partition)
        if not self._client.sets_timestamps:
            received = [replace(record, timestamp=0) for record in received]
            sent = [replace(record, timestamp=0) for record in sent]
        expect_equal(received, sorted(sent), what)
