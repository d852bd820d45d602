"""Where `consume` starts and stops."""

import signal
import time
from datetime import UTC, datetime, timedelta, timezone

from harness.expect import expect_equal, expect_match
from harness.process import wait_while_running
from harness.suites.commands.peer import Record
from harness.suites.commands.program import expect_soon
from harness.suites.commands.site import Site

MINUTES_AGO = (3000, 180, 30, 1)
"""The ages of the records.

They are far from the times that the checks look up, so the duration of a check cannot change the
result.
"""


def write_history(site: Site, partitions: int) -> tuple[str, list[int]]:
    """Gives each partition the values PARTITION:OFFSET. Returns the topic and their timestamps."""
    topic = site.new_topic(partitions)
    times = [(int(time.time()) - 60 * minutes) * 1000 for minutes in MINUTES_AGO]
    records = [
        Record(f"{partition}:{offset}".encode(), timestamp=timestamp, partition=partition)
        for partition in range(partitions)
        for offset, timestamp in enumerate(times)
    ]
    site.peer.produce(topic, records)
    return topic, times


def each_form_of_from(site: Site) -> None:
    topic, times = write_history(site, 2)
    second = datetime.fromtimestamp(times[1] // 1000, UTC)
    first_offsets = {
        "beginning": 0,
        "end": 4,
        "2": 2,
        "4": 4,
        "-1": 3,
        "-100": 0,
        "3d ago": 0,
        "1d ago": 1,
        "2h ago": 2,
        "10m ago": 3,
        "1s ago": 4,
        str(times[1]): 1,
        f"@{times[1] + 1}": 2,
        second.strftime("%Y-%m-%dT%H:%M:%SZ"): 1,
        second.astimezone(timezone(timedelta(hours=-7, minutes=-30))).isoformat(): 1,
        (second + timedelta(milliseconds=1)).isoformat(timespec="milliseconds"): 2,
    }
    for where, first in first_offsets.items():
        expected = [f"{partition}:{offset}" for partition in (0, 1) for offset in range(first, 4)]
        expect_equal(sorted(site.ottla.values(topic, "--from", where)), expected, f"from {where}")
    some = site.ottla.values(topic, "--partition", "1", "--from", "1", "--count", "2")
    expect_equal(some, ["1:1", "1:2"], "two records of one partition")
    expect_equal(len(site.ottla.values(topic, "--count", "100")), 8, "a count beyond the end")
    expect_equal(site.ottla.values(site.new_topic(suffix="-empty")), [], "an empty topic")


def until_and_key(site: Site) -> None:
    ottla = site.ottla
    topic, times = write_history(site, 1)
    for where, end in {"2": 2, "-1": 3, "2h ago": 2, str(times[1]): 1, "end": 4}.items():
        for flags in ([], ["--follow"]):
            values = ottla.values(topic, "--until", where, *flags)
            expect_equal(values, [f"0:{offset}" for offset in range(end)], f"until {where} {flags}")
    soon = f"@{int(time.time() + 2) * 1000}"
    expect_equal(len(ottla.values(topic, "--follow", "--until", soon)), 4, "until a time to come")
    for where, said in ((str(times[1]), "taken as the time"), ("99", "beyond the end")):
        expect_match(said, ottla.finished("consume", topic, "--from", where).stderr)
        reset = ottla.finished("group", "reset", site.name, "--topic", topic, "--to", where)
        expect_match(said, reset.stderr)

    ottla.run("produce", topic, "--key-separator", ":", stdin="ann:1\nanna:2\nann:3\nann:4\n")
    expect_equal(ottla.values(topic, "--key", "ann", "--count", "2"), ["1", "3"], "one key")


def follow(site: Site) -> None:
    """Each line passes through `produce` and `consume --follow` while both keep running."""
    topic = site.new_topic()
    producer = site.ottla.start("produce", topic)
    endless = site.ottla.start("consume", topic, "--follow")
    counted = site.ottla.start("consume", topic, "--follow", "--count", "3")
    sent: list[str] = []
    for value in ("one", "two", "three", "four"):
        producer.write(f"{value}\n")
        sent.append(value)
        wait_while_running([producer, endless], lambda: endless.lines() == sent, f"{value!r}")
    producer.finish()
    counted.wait("the consumer with a count to end")
    expect_equal(counted.lines(), sent[:3], "what it printed")
    endless.send_signal(signal.SIGINT)
    endless.wait("the consumer to end on Ctrl-C")


def read_committed(site: Site) -> None:
    ottla, topic = site.ottla, site.new_topic()
    writer = site.peer.start("transact", topic)
    wait_while_running([writer], lambda: writer.lines() == ["open"], "an open transaction")
    ottla.produce(topic, "plain")
    expect_equal(ottla.values(topic), ["first", "aborted", "second", "open", "plain"], "all values")
    stable = ["first", "second"]
    expect_soon(lambda: ottla.values(topic, "--read-committed"), stable, "the committed values")

    follower = ottla.start("consume", topic, "--read-committed", "--follow", "--count", "4")
    writer.finish()
    follower.wait("the records behind the transaction")
    expect_equal(follower.lines(), [*stable, "open", "plain"], "what a follower printed")
    # The log now ends in a transaction marker. `consume` must stop, though it prints no record
    # there.
    expect_equal(ottla.values(topic, "--read-committed"), follower.lines(), "the committed values")
