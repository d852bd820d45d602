"""Requests that write, read or search the partitions' logs."""

from harness.suites.costs import ordinary, state
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    MOST_ELEMENTS,
    MOST_LONG_STRINGS,
    SHORT_NAME,
    Case,
    Code,
    case,
)
from harness.suites.costs.messages import Fields, Repeated, Request
from harness.suites.disks.batches import plain_batch
from harness.suites.overload.compressed import MIB


def _produce(topic: str, count: int, records: bytes) -> Request:
    partitions = Repeated({"Index": 0, "Records": records}, count)
    return ordinary.produce_to([{"Name": topic, "PartitionData": partitions}])


def _fetch_one(count: int, offset: int, **more: int) -> Request:
    partitions = Repeated({"Partition": 0, "FetchOffset": offset, "PartitionMaxBytes": MIB}, count)
    return ordinary.fetch_from([{"Topic": state.WIDE, "Partitions": partitions}], **more)


def _search(topic: str, count: int, timestamp: int) -> Fields:
    partitions = [{"PartitionIndex": index, "Timestamp": timestamp} for index in range(count)]
    return {"ReplicaId": -1, "Topics": [{"Name": topic, "Partitions": partitions}]}


def _wide(partition: object, count: int) -> list[Fields]:
    return [{"Name": state.WIDE, "Partitions": Repeated(partition, count)}]


_UNKNOWN = (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.INVALID_TOPIC)
_NEWEST_TIMESTAMP = -3

CASES = [
    Case(
        "Produce",
        "N tiny batches for one partition",
        lambda turn: _produce(state.WIDE, turn.size, plain_batch(b"x")),
        MOST_ELEMENTS,
    ),
    Case(
        "Produce",
        "N batches of 1 MB",
        lambda turn: ordinary.produce(state.WIDE, range(turn.size), plain_batch(bytes(1_000_000))),
        100,
    ),
    Case(
        "Produce",
        "a tiny batch for each of N topics",
        lambda turn: ordinary.produce_to(
            Repeated(
                {"Name": state.TOPIC, "PartitionData": [{"Records": plain_batch(b"x")}]}, turn.size
            )
        ),
        state.TOPICS,
    ),
    Case(
        "Produce",
        "N gzip batches that each hold 250 MiB",
        lambda turn: ordinary.produce(state.WIDE, range(turn.size), ordinary.gzip_batch(250)),
        2,
    ),
    Case(
        "Produce",
        "N gzip batches that each hold 1 MiB",
        lambda turn: ordinary.produce(state.WIDE, range(turn.size), ordinary.gzip_batch(1)),
        state.WIDE_PARTITIONS,
    ),
    Case(
        "Produce",
        "N unknown topics with the longest names",
        lambda turn: ordinary.produce_to(
            Repeated(
                {"Name": LONG_NAME, "PartitionData": [{"Records": plain_batch(b"x")}]}, turn.size
            )
        ),
        MOST_LONG_STRINGS,
        _UNKNOWN,
    ),
    Case(
        "Fetch",
        "N partitions of 20 kB",
        lambda turn: ordinary.fetch(state.WIDE, [0] * turn.size),
        state.WIDE_PARTITIONS,
        connections=CROWD,
    ),
    Case("Fetch", "one partition N times", lambda turn: _fetch_one(turn.size, 0), MOST_ELEMENTS),
    Case(
        "Fetch",
        "one partition N times, waiting at its end",
        lambda turn: _fetch_one(turn.size, 1, MinBytes=50 * MIB, MaxWaitMs=1000),
        MOST_ELEMENTS,
    ),
    Case(
        "Fetch",
        "a new session of N unknown topics",
        lambda turn: ordinary.fetch_from(
            Repeated({"Topic": SHORT_NAME, "Partitions": [{}]}, turn.size), SessionEpoch=0
        ),
        MOST_ELEMENTS // 2,
        _UNKNOWN,
    ),
    Case(
        "Fetch",
        "a new session of N partitions of a topic with the longest name",
        lambda turn: ordinary.fetch(LONG_NAME, [0] * turn.size, SessionEpoch=0),
        50_000,
        _UNKNOWN,
    ),
    case(
        "ListOffsets",
        7,
        "a search by time in N batches of 250 MiB",
        lambda turn: _search(state.PACKED, turn.size, 1),
        state.PACKED_PARTITIONS,
    ),
    case(
        "ListOffsets",
        7,
        "the newest timestamp in N batches of 250 MiB",
        lambda turn: _search(state.PACKED, turn.size, _NEWEST_TIMESTAMP),
        state.PACKED_PARTITIONS,
    ),
    case(
        "ListOffsets",
        7,
        "a search by time in N partitions",
        lambda turn: _search(state.WIDE, turn.size, 1),
        state.WIDE_PARTITIONS,
    ),
    case(
        "ListOffsets",
        7,
        "one partition N times",
        lambda turn: {"ReplicaId": -1, "Topics": _wide({"Timestamp": 1}, turn.size)},
        MOST_ELEMENTS,
        Code.INVALID_REQUEST,
    ),
    case(
        "OffsetForLeaderEpoch",
        4,
        "one partition N times",
        lambda turn: {"Topics": [{"Topic": state.WIDE, "Partitions": Repeated({}, turn.size)}]},
        MOST_ELEMENTS,
    ),
    case(
        "DeleteRecords",
        2,
        "one partition N times",
        lambda turn: {"Topics": _wide({"Offset": 1}, turn.size), "TimeoutMs": ordinary.TIMEOUT_MS},
        MOST_ELEMENTS,
    ),
    case(
        "DeleteRecords",
        2,
        "all records of N partitions",
        lambda turn: {
            "Topics": [
                {
                    "Name": state.WIDE,
                    "Partitions": [
                        {"PartitionIndex": index, "Offset": -1} for index in range(turn.size)
                    ],
                }
            ],
            "TimeoutMs": ordinary.TIMEOUT_MS,
        },
        state.WIDE_PARTITIONS,
    ),
    case(
        "AlterReplicaLogDirs",
        2,
        "N partitions, for the longest path",
        lambda turn: {
            "Dirs": [
                {
                    "Path": LONG_NAME,
                    "Topics": [{"Name": state.WIDE, "Partitions": range(turn.size)}],
                }
            ]
        },
        MOST_ELEMENTS,
        Code.LOG_DIR_NOT_FOUND,
    ),
    case(
        "AlterReplicaLogDirs",
        2,
        "N topics with the longest names",
        lambda turn: {
            "Dirs": [
                {"Path": "/", "Topics": Repeated({"Name": LONG_NAME, "Partitions": [0]}, turn.size)}
            ]
        },
        MOST_LONG_STRINGS,
        Code.INVALID_TOPIC,
    ),
    case(
        "DescribeLogDirs",
        5,
        "every partition, and whether its directory is cordoned",
        lambda _: {"Topics": None},
        connections=CROWD,
    ),
    case("DescribeLogDirs", 4, "every partition", lambda _: {"Topics": None}, connections=CROWD),
    case(
        "DescribeLogDirs",
        4,
        "N partitions of a topic with the longest name",
        lambda turn: {"Topics": [{"Topic": LONG_NAME, "Partitions": Repeated(0, turn.size)}]},
        MOST_ELEMENTS,
    ),
    case(
        "DescribeProducers",
        0,
        "N partitions, most of them unknown",
        lambda turn: {"Topics": [{"Name": state.WIDE, "PartitionIndexes": range(turn.size)}]},
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
    case(
        "DescribeProducers",
        0,
        "N partitions of a topic with the longest name",
        lambda turn: {"Topics": [{"Name": LONG_NAME, "PartitionIndexes": range(turn.size)}]},
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
]
