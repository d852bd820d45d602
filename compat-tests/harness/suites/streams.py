"""A Kafka Streams application counts correctly across a broker kill and a loss of its state."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from harness import programs
from harness.check import Check, Context
from harness.driver import Driver, Record
from harness.expect import expect_equal, expect_match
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
}


def checks() -> list[Check]:
    needs = (JAVA.build, Reader.build, programs.with_streams, tool_options)
    return [Check("exactly-once/streams", streams, needs, seconds=480)]


def streams(context: Context) -> None:
    broker, chance = context.broker(SETTINGS), random.Random(context.seed)
    driver = Driver(context, broker, JAVA)
    for topic, partitions in (("pages", 1), ("clicks", 3), ("counts", 2)):
        driver.create(topic, partitions)
    # The table's records are older than every click, so Streams loads them all before it joins.
    start_ms = (int(time.time()) - 3600) * 1000
    driver.produce("pages", [Record(0, 0, start_ms - 1, *row, "") for row in SECTION_OF.items()])
    clicks = _make_clicks(chance, start_ms)

    def start(state: str) -> Process:
        args = broker.address, context.scratch / state
        return programs.start(context, programs.with_streams(), "SectionCounts", *args)

    def wait_for(count: int) -> None:
        running = [application, reader.process]
        wait_while_running(running, lambda: reader.count() >= count, f"{count} counts", seconds=180)

    reader, application = Reader(context, broker, "counts"), start("first")
    driver.produce("clicks", clicks[:WAVE])
    wait_for(chance.randrange(1, WAVE // 2))
    broker.kill()
    broker.start()
    wait_for(WAVE)

    driver.produce("clicks", clicks[WAVE : 2 * WAVE])
    wait_for(WAVE + chance.randrange(1, WAVE // 2))
    application.kill()
    application = start("second")
    driver.produce("clicks", clicks[2 * WAVE :])
    wait_for(len(clicks))
    application.finish()

    for store in ("sections", "windows"):
        expect_match(f"^restored {store} [1-9]", application.stdout)
    _expect_counts(reader.read_to_end(), clicks)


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
