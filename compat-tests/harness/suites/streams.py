"""A Kafka Streams application counts correctly across kills, under both group protocols."""

import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from harness import programs
from harness.broker import Broker
from harness.check import Check, Context
from harness.driver import Driver, Record
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.jvm import tool_options
from harness.matrix import JAVA
from harness.process import Process, wait_while_running
from harness.programs import Reader, Row

WAVE = 6000
"""The clicks in each of three waves: one for each kill, and one to add to the restored state."""
WINDOW_MS = 60_000
SECTION_OF = {f"page-{number}": f"section-{number % 7}" for number in range(50)}

SETTINGS = {
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "group.initial.rebalance.delay.ms": "0",
    # An instance with a new state directory has a new transactional id, so it cannot fence its
    # predecessor. Only the timeout aborts the old transaction, so check for that often.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    # The members of a streams group take their timers from the broker.
    "group.streams.initial.rebalance.delay.ms": "0",
    "group.streams.min.session.timeout.ms": "6000",
    "group.streams.session.timeout.ms": "6000",
    "group.streams.min.heartbeat.interval.ms": "500",
    "group.streams.heartbeat.interval.ms": "500",
}
CLASSIC = ("group.protocol=classic", "session.timeout.ms=6000", "heartbeat.interval.ms=1000")
STREAMS_GROUP = ("group.protocol=streams",)

GROUP = "section-counts"
CLICKS = frozenset(f"clicks-{partition}" for partition in range(3))
"""The input of the stateless tasks, which have no standbys."""
INPUT_PARTITIONS = 8
"""Three of clicks, one of pages, and four of the two repartition topics."""


def checks() -> list[Check]:
    needs = (JAVA.build, Reader.build, programs.with_streams, tool_options)
    runs = {"classic": classic, "streams-group": streams_group, "two-instances": two_instances}
    return [
        Check(f"exactly-once/streams/{name}", run, needs, seconds=480) for name, run in runs.items()
    ]


class Workload:
    """The application's topics, its input, and a reader of its output."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.broker = context.broker(SETTINGS)
        self.chance = random.Random(context.seed)
        self._driver = Driver(context, self.broker, JAVA)
        for topic, partitions in (("pages", 1), ("clicks", 3), ("counts", 2)):
            self._driver.create(topic, partitions)
        # The table's records are older than every click, so Streams loads them all before it joins.
        start_ms = (int(time.time()) - 3600) * 1000
        pages = [Record(0, 0, start_ms - 1, *row, "") for row in SECTION_OF.items()]
        self._driver.produce("pages", pages)
        self._clicks = _make_clicks(self.chance, start_ms)
        self._reader = Reader(context, self.broker, "counts")

    def start(self, state: str, settings: Sequence[str]) -> Process:
        """Starts an instance that keeps its stores in the directory named `state`."""
        args = self.broker.address, str(self.context.scratch / state), *settings
        return programs.start(self.context, programs.with_streams(), "SectionCounts", *args)

    def produce_wave(self, number: int) -> None:
        self._driver.produce("clicks", self._clicks[number * WAVE : (number + 1) * WAVE])

    def wait_for(self, count: int, *instances: Process) -> None:
        running = [*instances, self._reader.process]
        what = f"{count} counts"
        wait_while_running(running, lambda: self._reader.count() >= count, what, seconds=180)

    def expect_counts(self) -> None:
        _expect_counts(self._reader.read_to_end(), self._clicks)


class Route(NamedTuple):
    """The input partitions of one instance's tasks."""

    active: frozenset[str]
    standby: frozenset[str]


def classic(context: Context) -> None:
    _count_across_kills(Workload(context), CLASSIC)


def streams_group(context: Context) -> None:
    workload = Workload(context)
    _count_across_kills(workload, STREAMS_GROUP)
    listed = context.tool(workload.broker, "streams-groups", "--list")
    expect_equal(listed.split(), [GROUP], "streams groups")


def _count_across_kills(workload: Workload, settings: Sequence[str]) -> None:
    """Kills the broker, and then the application, whose successor starts without any state."""
    application = workload.start("first", settings)
    workload.produce_wave(0)
    workload.wait_for(workload.chance.randrange(1, WAVE // 2), application)
    workload.broker.kill()
    workload.broker.start()
    workload.wait_for(WAVE, application)

    workload.produce_wave(1)
    workload.wait_for(WAVE + workload.chance.randrange(1, WAVE // 2), application)
    application.kill()
    application = workload.start("second", settings)
    workload.produce_wave(2)
    workload.wait_for(3 * WAVE, application)
    application.finish()

    for store in ("sections", "windows"):
        expect_match(f"^restored {store} [1-9]", application.stdout)
    workload.expect_counts()


def two_instances(context: Context) -> None:
    workload = Workload(context)
    # A streams group ignores the application's num.standby.replicas in favour of this setting.
    standbys = ("--alter", "--add-config", "streams.num.standby.replicas=1")
    context.tool(workload.broker, "configs", "--group", GROUP, *standbys)
    # The instances only tell each other these addresses. Nothing listens on them or connects.
    instances = {
        f"{name}.invalid": workload.start(
            name, [*STREAMS_GROUP, f"application.server={name}.invalid:1"]
        )
        for name in ("first", "second")
    }
    running = list(instances.values())
    workload.produce_wave(0)
    workload.wait_for(WAVE, *running)
    for instance in running:
        _wait_for_shared_routes(instance, set(instances))
    partitions = frozenset().union(*(route.active for route in _routes(running[0]).values()))
    _expect_two_members(context, workload.broker)

    workload.produce_wave(1)
    workload.wait_for(WAVE + workload.chance.randrange(1, WAVE // 2), *running)
    instances.pop(workload.chance.choice(sorted(instances))).kill()
    [(host, survivor)] = instances.items()
    workload.produce_wave(2)
    workload.wait_for(3 * WAVE, survivor)
    alone = {host: Route(partitions, frozenset())}
    wait_until(lambda: _routes(survivor) == alone, "the survivor to route every query to itself")
    # The tool shows the lag only of tasks that are assigned, so the survivor must still run.
    describe = partial(context.tool, workload.broker, "streams-groups", "--describe")
    wait_until(lambda: _of_clicks(describe("--group", GROUP)) == [0] * 3, "no lag on clicks")
    survivor.finish()

    workload.expect_counts()
    _reset_and_delete(context, workload.broker)


def _routes(instance: Process) -> dict[str, Route]:
    """Asks an instance where it would send interactive queries, by host."""

    def printed() -> list[str]:
        return [line for line in instance.lines() if line.startswith("routes")]

    before = len(printed())
    instance.write("\n")
    wait_while_running([instance], lambda: len(printed()) > before, "the instance's routes")
    routes = {}
    for entry in printed()[-1].split()[1:]:
        host, *lists = entry.split("/")
        routes[host] = Route(*(frozenset(names.replace(",", " ").split()) for names in lists))
    return routes


def _wait_for_shared_routes(instance: Process, hosts: set[str]) -> None:
    """Waits until the instance knows both hosts, each with the other's stores as its standbys."""

    def shared() -> bool:
        routes = _routes(instance)
        if set(routes) != hosts:
            return False
        one, other = routes.values()
        return (
            bool(one.active and other.active)
            and one.active.isdisjoint(other.active)
            and len(one.active | other.active) == INPUT_PARTITIONS
            and one.standby == other.active - CLICKS
            and other.standby == one.active - CLICKS
        )

    wait_until(shared, "two instances that share the tasks and hold each other's standbys")


def _expect_two_members(context: Context, broker: Broker) -> None:
    tool = partial(context.tool, broker, "streams-groups")
    expect_match(rf"^{GROUP} +Stable\b", tool("--list", "--state"))
    state = tool("--describe", "--group", GROUP, "--state")
    expect_match(rf"^{GROUP} .* Stable +2 *$", state)

    members = tool("--describe", "--group", GROUP, "--members")
    for role, tasks in (("ACTIVE", 7), ("STANDBY", 4)):
        # The tool prints a member's tasks as "ACTIVE: 0:[0,2]; 1:[0];".
        lists = " ".join(re.findall(rf"\b{role}: ?((?:\d+:\[[\d,]+\]; ?)+)", members))
        expect_equal(len(re.findall(r"\d+[,\]]", lists)), tasks, f"{role} tasks in\n{members}")

    refusal = tool("--delete", "--group", GROUP)
    expect_match("GroupNotEmptyException", refusal)


def _reset_and_delete(context: Context, broker: Broker) -> None:
    tool = partial(context.tool, broker, "streams-groups")

    def internal_topics() -> list[str]:
        topics = context.tool(broker, "topics", "--list").split()
        return [topic for topic in topics if topic.startswith(GROUP)]

    wait_until(lambda: "Empty" in tool("--list", "--state").split(), "the group to be empty")
    reset = partial(tool, "--reset-offsets", "--group", GROUP, "--input-topic", "clicks")
    # A dry run of a shift shows the committed offsets, moved by that much.
    expect_equal(_of_clicks(reset("--shift-by", "-1", "--dry-run")), [WAVE - 1] * 3, "offsets - 1")
    expect_equal(_of_clicks(reset("--to-offset", "100", "--execute")), [100] * 3, "new offsets")
    expect_equal(_of_clicks(reset("--shift-by", "1", "--dry-run")), [101] * 3, "new offsets + 1")

    expect_equal(len(internal_topics()), 4, "repartition topics and changelogs")
    tool("--delete", "--group", GROUP, "--delete-all-internal-topics")
    expect(GROUP not in tool("--list").split(), "the deleted group is still listed")
    wait_until(lambda: not internal_topics(), "the internal topics to be deleted")


def _of_clicks(table: str) -> list[int]:
    """The last column of the tool's rows about the partitions of clicks."""
    rows = map(str.split, table.splitlines())
    return [int(row[-1]) for row in rows if row[:2] == [GROUP, "clicks"]]


def _make_clicks(chance: random.Random, start_ms: int) -> list[Record]:
    """Returns clicks in random order over ten minutes, so every wave adds to the same windows."""
    pages = chance.choices(list(SECTION_OF), k=3 * WAVE)
    times = chance.choices(range(start_ms, start_ms + 10 * WINDOW_MS), k=len(pages))
    return [
        Record(number % 3, number // 3, times[number], f"user-{number % 99}", page, "")
        for number, page in enumerate(pages)
    ]


def _expect_counts(rows: Iterable[Row], clicks: Iterable[Record]) -> None:
    """Each window must have counted 1, 2, 3 and so on, up to its number of clicks."""
    totals = Counter(
        f"{SECTION_OF[click.value]}@{click.timestamp // WINDOW_MS * WINDOW_MS}" for click in clicks
    )
    counts = defaultdict(list)
    for row in rows:
        counts[row.key].append(int(row.value))
    expect_equal(sorted(counts), sorted(totals), "windows")
    for window, total in totals.items():
        expect_equal(counts[window], list(range(1, total + 1)), f"counts of {window}")
