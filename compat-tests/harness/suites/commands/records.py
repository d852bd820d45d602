"""What `produce` writes and `consume` prints is what another client reads and writes."""

import base64
import json
from dataclasses import replace
from typing import Any

from harness.expect import expect, expect_equal, expect_match
from harness.segments import CODECS, read_batches
from harness.suites.commands.peer import Record
from harness.suites.commands.program import as_lines
from harness.suites.commands.site import Site

EVERY_BYTE = bytes(range(256))
AWKWARD = [
    Record(None, None),
    Record(b"", b""),
    Record(None, b"tombstone"),
    Record(EVERY_BYTE, EVERY_BYTE[::-1]),
    Record('two\nlines, "quotes", \\, \0, \x1b[2J, \x85, \u2028 and 🦦'.encode(), "é".encode()),
    Record(b'{"base64": "AA=="}', b"null"),
    Record(b"cut \xf0\x9f", b"surrogate \xed\xa0\x80"),
    Record(b"headers", headers=(("b", b"1"), ("a", b"2"), ("b", b"3"), ("b", b"1"))),
    Record(b"headers", headers=(("null", None), ("empty", b""), ("binary", b"\xff"), ("é", b"x"))),
    Record(EVERY_BYTE * 1000),
]
SOME_TIME = 4_000_000_000
"""A timestamp in 1970. Topics that get it must have retention turned off."""


def lines(site: Site) -> None:
    """Produces and consumes lines of text. The first `produce` also creates the topic."""
    ottla, topic = site.ottla, site.name
    first = ottla.finished("produce", topic, stdin="one\n\nno newline")
    expect_match("^Produced 3 records", first.stderr)
    expect_equal(first.stdout, "", "what produce printed")
    ottla.run("produce", topic, "--key", "k", "--header", "h=a=b", "--header", "h=", stdin="two\n")
    ottla.run("produce", topic, "--key-separator", "::", stdin="left::middle::right\n::\n")
    ottla.run("produce", topic, stdin="")

    expected = [
        Record(b"one"),
        Record(b""),
        Record(b"no newline"),
        Record(b"two", b"k", (("h", b"a=b"), ("h", b""))),
        Record(b"middle::right", b"left"),
        Record(b"", b""),
    ]
    found = [Record(each.value, each.key, each.headers) for each in site.peer.read(topic)]
    expect_equal(found, expected, "the records")
    values = ["one", "", "no newline", "two", "middle::right", ""]
    expect_equal(ottla.values(topic), values, "the printed values")
    with_keys = ottla.values(topic, "--from", "3", "--key-separator", "=")
    expect_equal(with_keys, ["k=two", "left=middle::right", "="], "the printed keys and values")


def saved_files(site: Site) -> None:
    """Produces input as editors save it."""
    ottla, topic = site.ottla, site.name
    ottla.run("produce", topic, "--key-separator", ":", stdin="\ufeffann:1\r\n\r\nbob:2\r\n \r\n")
    ottla.run("produce", topic, "--json", stdin='\ufeff{"key": "cid", "value": "3"}\r\n')
    ottla.expect_refusal("produce", topic, stdin="dan:4\reve:5\r", saying="CR alone")
    found = [(each.key, each.value) for each in site.peer.read(topic)]
    expect_equal(found, [(b"ann", b"1"), (b"bob", b"2"), (b"cid", b"3")], "the records")


def json_lines(site: Site) -> None:
    """Copies a topic through `consume --json` and `produce --json`."""
    source, copy = (site.new_topic(2, suffix, "retention.ms=-1") for suffix in ("", "-copy"))
    records = [
        replace(record, timestamp=SOME_TIME - 1000 * index, partition=partition)
        for partition in range(2)
        for index, record in enumerate(AWKWARD)
    ]
    site.peer.produce(source, records)
    expected = [_as_json(source, index % len(AWKWARD), each) for index, each in enumerate(records)]
    expect_equal(site.ottla.records(source), expected, "the printed records")

    printed = site.ottla.run("consume", source, "--json")
    site.ottla.run("produce", copy, "--json", "--keep-partitions", stdin=printed)
    expect_equal(site.peer.read(copy), records, "the copied records")

    site.ottla.run("produce", copy, "--json", "--partition", "0", stdin='{"value": "alone"}\n')
    (last,) = site.ottla.records(copy, "--partition", "0", "--from", "-1")
    expect_equal([last[field] for field in ("key", "value", "headers")], [None, "alone", []], "it")


def codecs(site: Site) -> None:
    values = [f"{index} " + "compressible " * 50 for index in range(100)]
    theirs, ours = site.new_topic(suffix="-theirs"), site.new_topic(suffix="-ours")
    site.peer.produce(theirs, [Record(value.encode()) for value in values], *CODECS)
    for codec in CODECS:
        site.ottla.run("produce", ours, "--compression", codec, stdin=as_lines(*values))

    for topic in (theirs, ours):
        stored = [batch.codec for batch in read_batches(site.node.data / f"{topic}-0")]
        expect_equal(tuple(dict.fromkeys(stored)), CODECS, f"the codecs in {topic}")
    everything = values * len(CODECS)
    expect_equal(site.ottla.values(theirs), everything, "what consume printed")
    expect_equal(site.ottla.values(theirs, "--from", "150"), everything[150:], "from mid-batch")
    read = [record.value for record in site.peer.read(ours)]
    expect_equal(read, [value.encode() for value in everything], "what the other client read")


def partitioner(site: Site) -> None:
    """ottla must put each key in the same partition as the Java client would.

    The reference is librdkafka's murmur2_random partitioner, which matches Java's.
    """
    topic = site.new_topic(7)
    keys = [
        EVERY_BYTE[start : start + size] for start in (0, 97, 126, 240) for size in range(1, 14)
    ]
    keys.append(b"")
    site.peer.produce(topic, [Record(b"theirs", key) for key in keys])
    ours = (json.dumps({"key": _encoded(key), "value": "ours", "partition": 0}) for key in keys)
    site.ottla.run("produce", topic, "--json", stdin=as_lines(*ours))

    stored = site.peer.read(topic)

    def places(value: bytes) -> dict[bytes | None, int]:
        return {each.key: each.partition for each in stored if each.value == value}

    expect_equal(len(stored), 2 * len(keys), "the number of records")
    expect_equal(places(b"ours"), places(b"theirs"), "each key's partition")
    expect(len(set(places(b"ours").values())) == 7, "the keys do not reach every partition")


def _as_json(topic: str, offset: int, record: Record) -> dict[str, Any]:
    return {
        "topic": topic,
        "partition": record.partition,
        "offset": offset,
        "timestamp": record.timestamp,
        "key": _encoded(record.key),
        "value": _encoded(record.value),
        "headers": [{"key": key, "value": _encoded(value)} for key, value in record.headers],
    }


def _encoded(data: bytes | None) -> str | dict[str, str] | None:
    if data is None:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
