"""Kafka's dump-log reads the broker's files, as first written and after compaction.

The broker is stopped first, because the indexes of an open segment end in unused space.
"""

import json
import re
import time
from dataclasses import replace
from pathlib import Path

from harness.broker import Broker
from harness.check import Check, Context
from harness.driver import Driver, Record, make_records
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.jvm import tool_options
from harness.matrix import JAVA
from harness.segments import CODECS, read_batches

OFFSETS = "__consumer_offsets-0"
TRANSACTIONS = "__transaction_state-0"
FILE_KINDS = ("log", "index", "timeindex", "snapshot")
DELETE_RETENTION_MS = 3_600_000

SETTINGS = {
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    # Gives the indexes an entry for nearly every batch.
    "log.index.interval.bytes": "1",
}
COMPACTING = {
    "log.cleanup.policy": "compact",
    "log.roll.ms": "100",
    "log.cleaner.backoff.ms": "100",
    "log.cleaner.min.cleanable.ratio": "0.001",
    "log.cleaner.delete.retention.ms": str(DELETE_RETENTION_MS),
}

# dump-log exits with 0 whatever it finds, and writes some complaints to standard output.
COMPLAINT = re.compile(
    r"isvalid: false|mismatch|invalid|error|exception|corrupt|unknown|non-consecutive"
    r"|out of order|not found|could not|failed|ignoring",
    re.IGNORECASE,
)


def checks() -> list[Check]:
    needs = (tool_options, JAVA.build)
    return [
        Check("tools/dump-log/written", written, needs),
        Check("tools/dump-log/compacted", compacted, needs),
    ]


def written(context: Context) -> None:
    broker = context.broker(SETTINGS)
    driver = Driver(context, broker, JAVA)
    driver.create("data", 1)
    sent = []
    for wave, codec in enumerate(CODECS):
        records = make_records(1, range(10 * wave, 10 * wave + 10), codec)
        driver.produce("data", records, codec)
        sent += records
    _run_transactions(driver)
    broker.stop()

    log = _expect_records(context, broker, sent)
    expect_equal(set(re.findall(r"compresscodec: (\w+)", log)), set(CODECS), "codecs")
    indexes = _dump(context, broker, "data-0", "index", "timeindex", "snapshot")
    expect_match(r"^offset: 49 position: [1-9]", indexes)
    expect_match(f"^timestamp: {sent[-1].timestamp} offset: 49$", indexes)
    expect_match(r"^producerId: \d+ .* lastSequence: 9 lastOffset: 49 ", indexes)

    copies = _dump(context, broker, "copies-0", *FILE_KINDS, "txnindex", flag="--print-data-log")
    markers = re.findall(r"endTxnMarker: (\w+)", copies)
    expect_equal(markers, ["COMMIT", "ABORT", "COMMIT", "COMMIT"], "transaction markers")
    aborted = re.findall(r"firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)", copies)
    expect_equal(aborted, [("2", "3", "4")], "the index of aborted transactions")
    _expect_internal_topics(context, broker)


def compacted(context: Context) -> None:
    broker = context.broker(SETTINGS | COMPACTING)
    driver = Driver(context, broker, JAVA)
    driver.create("data", 1)
    # The second batch overwrites every other key of the first, so that the cleaner must rewrite a
    # compressed batch. The last record rolls the second batch's segment.
    first = make_records(1, range(10), "zstd")
    second = [
        replace(record, key=old.key)
        for record, old in zip(make_records(1, range(10, 15), "lz4"), first[::2], strict=True)
    ]
    last = make_records(1, range(15, 16))
    for records, codec in ((first, "zstd"), (second, "lz4"), (last, "none")):
        driver.produce("data", records, codec)
    kept = first[1::2] + second + last
    wait_until(lambda: _count(broker.data / "data-0") == len(kept), "compaction of data-0")
    cleaned = _compact_tombstone(context, broker, driver)

    _run_transactions(driver)
    for name in (OFFSETS, TRANSACTIONS):
        _wait_for_removal(broker.data / name)
    broker.stop()

    _expect_records(context, broker, kept)
    indexes = _dump(context, broker, "data-0", "index", "timeindex", "snapshot")
    expect_match(f"^timestamp: {last[0].timestamp} offset: 15$", indexes)
    _expect_tombstone(context, broker, cleaned)
    _expect_internal_topics(context, broker)


def _compact_tombstone(context: Context, broker: Broker, driver: Driver) -> range:
    """Writes a tombstone to the topic `deleted`, and waits for the cleaner to set its delete
    horizon.

    Returns the range of wall-clock milliseconds in which that happened.
    """
    driver.create("deleted", 1)
    started = _now_ms()
    flags = ("--reader-property", "parse.key=true", "--reader-property", "null.marker=NULL")
    # The second run rolls the tombstone's segment, so that the cleaner can compact it.
    for lines in ("gone\tvalue\ngone\tNULL\n", "kept\tvalue\n"):
        context.tool(broker, "console-producer", "--topic", "deleted", *flags, stdin=lines)
    wait_until(
        lambda: any(batch.has_delete_horizon for batch in read_batches(broker.data / "deleted-0")),
        "a delete horizon in deleted-0",
    )
    return range(started, _now_ms() + 1)


def _expect_tombstone(context: Context, broker: Broker, cleaned: range) -> None:
    log = _dump(context, broker, "deleted-0", "log", flag="--print-data-log")
    records = re.findall(r"(?m)^\| offset: (\d+) .* valueSize: (-?\d+) .* key: (\S+)", log)
    expect_equal(records, [("1", "-1", "gone"), ("2", "5", "kept")], "records of deleted-0")
    batch = expect_match(r" deleteHorizonMs: OptionalLong\[(\d+)\] .*\n\| offset: 1 ", log)
    expect(
        int(batch[1]) - DELETE_RETENTION_MS in cleaned,
        f"delete horizon {batch[1]} is not {DELETE_RETENTION_MS} ms after a time in {cleaned}",
    )
    expect_match(r" deleteHorizonMs: OptionalLong\.empty .*\n\| offset: 2 ", log)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _run_transactions(driver: Driver) -> None:
    """Leaves the group `copier` at offset 3 of `source`, after three commits and one abort."""
    for topic in ("source", "copies"):
        driver.create(topic, 1)
    driver.produce("source", make_records(1, range(3)))
    driver.copy("source", "copies", "copier", "commit", "abort", "commit")
    driver.copy("source", "copies", "copier", "commit")
    # EndTxn returns before the markers are written. A read_committed consumer waits for them.
    driver.consume("copies", "reader", 3, "read-committed")


def _count(partition: Path) -> int:
    return sum(batch.record_count for batch in read_batches(partition))


def _wait_for_removal(partition: Path) -> None:
    end_offset = read_batches(partition)[-1].last_offset + 1
    wait_until(lambda: _count(partition) < end_offset, f"compaction of {partition.name}")


def _expect_records(context: Context, broker: Broker, records: list[Record]) -> str:
    log = _dump(context, broker, "data-0", "log", flag="--print-data-log")
    pattern = r"^\| offset: (\d+) CreateTime: (\d+) .* key: (\S+) payload: (\S+)$"
    expect_equal(
        re.findall(pattern, log, re.MULTILINE),
        [(str(each.offset), str(each.timestamp), each.key, each.value) for each in records],
        "dumped records",
    )
    return log


def _expect_internal_topics(context: Context, broker: Broker) -> None:
    def decode(partition: str, flag: str) -> list[dict[str, object]]:
        """The fields of each record's key and value together."""
        output = _dump(context, broker, partition, *FILE_KINDS, flag=flag)
        pairs = re.findall(r" key: (\{.*\}) payload: (\{.*\})$", output, re.MULTILINE)
        return [json.loads(key)["data"] | json.loads(value)["data"] for key, value in pairs]

    groups = [each for each in decode(OFFSETS, "--offsets-decoder") if each["group"] == "copier"]
    commits = [(each["topic"], each["offset"]) for each in groups if "offset" in each]
    expect_equal(commits[-1:], [("source", 3)], "the last decoded commit")
    protocols = {each["protocolType"] for each in groups if "protocolType" in each}
    # Ignore the empty protocol type: Kafka also writes a record before the first member joins.
    expect_equal(protocols - {""}, {"consumer"}, "decoded group metadata")

    states = decode(TRANSACTIONS, "--transaction-log-decoder")
    found = [(each["transactionalId"], each["transactionStatus"]) for each in states]
    expect_equal(found[-1:], [("copier", "CompleteCommit")], "the last decoded transaction state")


def _dump(
    context: Context, broker: Broker, name: str, *kinds: str, flag: str = "--deep-iteration"
) -> str:
    """Dumps all files of the given kinds.

    Fails if a kind is missing or dump-log reports a problem.
    """
    partition, files = broker.data / name, []
    for kind in kinds:
        found = sorted(partition.glob(f"*.{kind}"))
        expect(bool(found), f"{name} has no .{kind} file")
        files += found
    process = context.start_tool("dump-log", flag, "--files", ",".join(map(str, files)))
    process.finish()
    errors = process.stderr
    if broker.settings.get("log.cleanup.policy") == "compact":
        errors = _without_gaps(errors)
    expect_equal(errors, "", "dump-log's standard error")
    output = process.stdout.replace(str(partition), name)
    complaints = [line for line in output.splitlines() if COMPLAINT.search(line)]
    expect_equal(complaints, [], "dump-log's complaints")
    return output


def _without_gaps(errors: str) -> str:
    """Removes dump-log's reports of offset gaps, which compaction causes.

    Reports of offsets that do not rise are kept.
    """

    def unless_rising(gap: re.Match[str]) -> str:
        return "" if int(gap[1]) < int(gap[2]) else gap[0]

    errors = re.sub(r"(?m)^Non-consecutive offsets in \S+\.log\n", "", errors)
    return re.sub(r"(?m)^  (-?\d+) is followed by (\d+)\n", unless_rising, errors)
