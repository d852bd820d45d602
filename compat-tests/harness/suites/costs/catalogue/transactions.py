"""Requests to the transaction coordinator, and the markers that end transactions."""

from harness.suites.costs import state
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    LONGEST_STRING,
    MOST_ELEMENTS,
    SHORT_NAME,
    Case,
    Code,
    Turn,
    case,
)
from harness.suites.costs.messages import Fields, Repeated, nth


def _markers(turn: Turn, count: int, partitions: object) -> Fields:
    marker = {
        "ProducerId": turn.state.producer.id,
        "Topics": [{"Name": state.WIDE, "PartitionIndexes": partitions}],
    }
    return {"Markers": Repeated(marker, count)}


def _commit(turn: Turn, metadata_bytes: int) -> Fields:
    partitions = Repeated({"CommittedMetadata": "m" * metadata_bytes}, turn.size)
    return {
        **state.identity(turn.state.producer),
        "GroupId": nth(state.GROUP, 0),
        "Topics": [{"Name": state.WIDE, "Partitions": partitions}],
    }


def _verify(turn: Turn) -> Fields:
    transaction = {
        **state.identity(turn.state.producer),
        "VerifyOnly": True,
        "Topics": [{"Name": state.WIDE, "Partitions": [0]}],
    }
    return {"Transactions": Repeated(transaction, turn.size)}


_BUSY = Code.CONCURRENT_TRANSACTIONS

CASES = [
    case(
        "InitProducerId",
        4,
        "a transactional id of N bytes",
        lambda turn: {"TransactionalId": turn.own("t", turn.size), "TransactionTimeoutMs": 60_000},
        LONGEST_STRING,
        connections=CROWD,
    ),
    case(
        "InitProducerId",
        4,
        "the id of an open transaction with 2,000 partitions",
        lambda turn: {
            "TransactionalId": turn.state.producer.transactional_id,
            "TransactionTimeoutMs": 60_000,
        },
        1,
        _BUSY,
    ),
    Case(
        "AddPartitionsToTxn",
        "one partition N times",
        lambda turn: state.add_partitions(
            turn.state.producer, [{"Name": state.WIDE, "Partitions": Repeated(0, turn.size)}]
        ),
        MOST_ELEMENTS,
        [_BUSY],
    ),
    Case(
        "AddPartitionsToTxn",
        "N topics",
        lambda turn: state.add_partitions(
            turn.state.producer, Repeated({"Name": state.TOPIC, "Partitions": [0]}, turn.size)
        ),
        state.TOPICS,
        [_BUSY],
    ),
    Case(
        "AddPartitionsToTxn",
        "N partitions of a topic with the longest name",
        lambda turn: state.add_partitions(
            turn.state.producer, [{"Name": LONG_NAME, "Partitions": range(turn.size)}]
        ),
        MOST_ELEMENTS,
        [Code.UNKNOWN_TOPIC_OR_PARTITION],
    ),
    case(
        "AddPartitionsToTxn",
        4,
        "a large transaction, verified N times",
        _verify,
        MOST_ELEMENTS // 3,
        _BUSY,
    ),
    case(
        "AddOffsetsToTxn",
        3,
        "a group with the longest name, for a large transaction",
        lambda turn: {
            **state.identity(turn.state.producer),
            "GroupId": turn.own("g", LONGEST_STRING),
        },
        1,
        _BUSY,
        connections=CROWD,
    ),
    case(
        "TxnOffsetCommit", 3, "one partition N times", lambda turn: _commit(turn, 0), MOST_ELEMENTS
    ),
    case(
        "TxnOffsetCommit",
        3,
        "one partition N times, with the longest metadata",
        lambda turn: _commit(turn, 4096),
        24_000,
    ),
    case(
        "TxnOffsetCommit",
        6,
        "one partition N times, by its topic's id",
        lambda turn: {
            **state.identity(turn.state.producer),
            "GroupId": nth(state.GROUP, 0),
            "Topics": Repeated({"TopicId": turn.state.wide_id, "Partitions": [{}]}, turn.size),
        },
        MOST_ELEMENTS // 2,
    ),
    case(
        "EndTxn",
        3,
        "a commit of 2,000 partitions",
        lambda turn: {**state.identity(turn.state.producer), "Committed": True},
        1,
        _BUSY,
    ),
    case(
        "WriteTxnMarkers",
        1,
        "a marker for each of N partitions",
        lambda turn: _markers(turn, 1, range(turn.size)),
        state.WIDE_PARTITIONS,
    ),
    case(
        "WriteTxnMarkers",
        1,
        "a marker for one partition, N times",
        lambda turn: _markers(turn, 1, Repeated(0, turn.size)),
        MOST_ELEMENTS,
    ),
    case(
        "WriteTxnMarkers",
        2,
        "N markers with a transaction version, for one partition",
        lambda turn: _markers(turn, turn.size, [0]),
        MOST_ELEMENTS // 3,
    ),
    case(
        "DescribeTransactions",
        0,
        "a transaction of 2,000 partitions, N times",
        lambda turn: {
            "TransactionalIds": Repeated(turn.state.producer.transactional_id, turn.size)
        },
        MOST_ELEMENTS,
    ),
    case(
        "DescribeTransactions",
        0,
        "N unknown ids",
        lambda turn: {"TransactionalIds": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
        Code.TRANSACTIONAL_ID_NOT_FOUND,
    ),
    case("ListTransactions", 2, "every id", lambda _: {}, connections=CROWD),
    case(
        "ListTransactions",
        2,
        "N unknown states",
        lambda turn: {"StateFilters": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "ListTransactions",
        2,
        "the pattern () N times",
        lambda turn: {"TransactionalIdPattern": "()" * turn.size},
        8000,
    ),
    case(
        "ListTransactions",
        2,
        "the pattern (?:.*){N}y",
        lambda turn: {"TransactionalIdPattern": f"(?:.*){{{turn.size}}}y"},
        5000,
    ),
]
