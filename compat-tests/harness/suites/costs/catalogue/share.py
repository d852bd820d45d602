"""Requests of share groups: membership, sessions, acknowledgements and start offsets."""

from collections.abc import Callable

from harness.suites.costs import share, state
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    MOST_BYTES,
    MOST_ELEMENTS,
    MOST_LONG_STRINGS,
    SHORT_NAME,
    Case,
    Code,
    Turn,
    case,
)
from harness.suites.costs.messages import Fields, Repeated, Request, nth, numbered
from harness.suites.costs.peer import Peer

_GROUPS = 5
_GROUP = numbered("share-")
_FIRST = nth(_GROUP, 0)
_LONGEST_GROUP_ID = 1024
_LONG_GROUP = "long".ljust(_LONGEST_GROUP_ID, "x")
_WIDE = range(state.WIDE_PARTITIONS)
_EVERY_TOPIC = [*state.names(state.TOPIC, state.TOPICS), state.WIDE]


def _rewind(peer: Peer) -> None:
    """Gives each group a start offset in every partition of WIDE."""
    for group in state.names(_GROUP, _GROUPS):
        peer.call(share.rewind(group, state.WIDE, _WIDE))


def _subscribe(peer: Peer) -> None:
    for group in state.names(_GROUP, _GROUPS):
        peer.call(share.join(group, "member", _EVERY_TOPIC))


def _joins(shape: str, name: str, size: int) -> Case:
    def build(turn: Turn) -> Request:
        return share.join(turn.own("g"), "member", Repeated(name, turn.size))

    return Case("ShareGroupHeartbeat", shape, build, size)


def _fetch(turn: Turn, group: str, indexes: range) -> Request:
    return share.fetch(group, turn.own("m"), share.partitions(turn.state.wide_id, indexes))


def _in_session(api: str, shape: str, partition: Callable[[int], object], size: int) -> Case:
    """A case whose request follows a fetch. `partition` gives its `Partitions` for a size."""

    def build(turn: Turn) -> Request:
        topics = [{"TopicId": turn.state.wide_id, "Partitions": partition(turn.size)}]
        if api == "ShareFetch":
            return share.fetch(_FIRST, turn.own("m"), topics, ShareSessionEpoch=1)
        return share.acknowledge(_FIRST, turn.own("m"), 1, topics)

    def opening(turn: Turn) -> Request:
        return _fetch(turn, _FIRST, range(1))

    # The partition has one record, so most of what is acknowledged was never delivered.
    codes = Code.INVALID_REQUEST, Code.INVALID_RECORD_STATE
    return Case(api, shape, build, size, codes, preparation=_rewind, opening=opening)


def _ranges(count: int) -> list[Fields]:
    ranges = [
        {"FirstOffset": offset, "LastOffset": offset, "AcknowledgeTypes": [share.ACCEPT]}
        for offset in range(1000)
    ]
    return [{"AcknowledgementBatches": ranges}] * max(count // 1000, 1)


def _types(count: int) -> Repeated:
    """One partition many times, each time with the most ranges that one partition may have."""
    return Repeated({"AcknowledgementBatches": share.alternating(32_768)}, max(count // 32_768, 1))


def _reset(group: str, name: str, count: int) -> Fields:
    return {"GroupId": group, "Topics": [{"TopicName": name, "Partitions": Repeated({}, count)}]}


CASES = [
    _joins("N unknown topics", SHORT_NAME, MOST_ELEMENTS),
    _joins("N topics with the longest names", LONG_NAME, MOST_LONG_STRINGS),
    Case(
        "ShareGroupHeartbeat",
        "a new member of one group, for every topic",
        lambda turn: share.join("shared", turn.own("m"), _EVERY_TOPIC),
        connections=CROWD,
    ),
    case(
        "ShareGroupDescribe",
        1,
        "N groups that read every topic",
        lambda turn: {"GroupIds": Repeated(_GROUP, turn.size)},
        _GROUPS,
        connections=CROWD,
        preparation=_subscribe,
    ),
    case(
        "ShareGroupDescribe",
        1,
        "one such group N times",
        lambda turn: {"GroupIds": Repeated(_FIRST, turn.size)},
        MOST_ELEMENTS,
        preparation=_subscribe,
    ),
    case(
        "ShareGroupDescribe",
        1,
        "N unknown groups",
        lambda turn: {"GroupIds": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
        Code.GROUP_ID_NOT_FOUND,
    ),
    Case(
        "ShareFetch",
        "N partitions that have records, for 5 groups",
        lambda turn: _fetch(turn, nth(_GROUP, turn.connection % _GROUPS), range(turn.size)),
        state.WIDE_PARTITIONS,
        connections=CROWD,
        preparation=_rewind,
    ),
    Case(
        "ShareFetch",
        "N partitions, for a group with the longest name",
        lambda turn: _fetch(turn, _LONG_GROUP, range(turn.size)),
        state.WIDE_PARTITIONS,
        preparation=lambda peer: peer.call(share.join(_LONG_GROUP, "member", [state.WIDE])),
    ),
    Case(
        "ShareFetch",
        "a session of N partitions, most of them unknown",
        lambda turn: _fetch(turn, _FIRST, range(turn.size)),
        MOST_ELEMENTS,
        [Code.UNKNOWN_TOPIC_OR_PARTITION],
        preparation=_rewind,
    ),
    _in_session("ShareFetch", "N offsets with alternating types", _types, MOST_BYTES),
    _in_session("ShareAcknowledge", "N offsets with alternating types", _types, MOST_BYTES),
    _in_session("ShareAcknowledge", "N ranges of one offset", _ranges, MOST_ELEMENTS // 2),
    _in_session(
        "ShareAcknowledge",
        "one partition N times",
        lambda size: Repeated({"AcknowledgementBatches": [{"AcknowledgeTypes": [1]}]}, size),
        MOST_ELEMENTS // 2,
    ),
    case(
        "DescribeShareGroupOffsets",
        1,
        "all offsets of N groups that have 2,000 each",
        lambda turn: {"Groups": Repeated({"GroupId": _GROUP, "Topics": None}, turn.size)},
        _GROUPS,
        connections=CROWD,
        preparation=_rewind,
    ),
    case(
        "DescribeShareGroupOffsets",
        1,
        "all offsets of one such group N times",
        lambda turn: {"Groups": Repeated({"GroupId": _FIRST, "Topics": None}, turn.size)},
        MOST_ELEMENTS,
        preparation=_rewind,
    ),
    case(
        "DescribeShareGroupOffsets",
        1,
        "N partitions of a topic with the longest name",
        lambda turn: {
            "Groups": [
                {
                    "GroupId": _FIRST,
                    "Topics": [{"TopicName": LONG_NAME, "Partitions": range(turn.size)}],
                }
            ]
        },
        MOST_ELEMENTS,
        preparation=_rewind,
    ),
    Case(
        "AlterShareGroupOffsets",
        "N partitions, for a group with the longest name",
        lambda turn: share.rewind(turn.own("g", _LONGEST_GROUP_ID), state.WIDE, range(turn.size)),
        state.WIDE_PARTITIONS,
        connections=CROWD,
    ),
    case(
        "AlterShareGroupOffsets",
        0,
        "one partition N times",
        lambda turn: _reset(turn.own("g"), state.WIDE, turn.size),
        MOST_ELEMENTS,
    ),
    case(
        "AlterShareGroupOffsets",
        0,
        "N partitions of a topic with the longest name",
        lambda turn: _reset(turn.own("g"), LONG_NAME, turn.size),
        MOST_ELEMENTS,
        Code.UNKNOWN_TOPIC_OR_PARTITION,
    ),
    case(
        "DeleteShareGroupOffsets",
        0,
        "a topic of 2,000 partitions N times",
        lambda turn: {
            "GroupId": nth(_GROUP, turn.connection),
            "Topics": Repeated({"TopicName": state.WIDE}, turn.size),
        },
        MOST_ELEMENTS,
        Code.UNKNOWN_TOPIC_OR_PARTITION,
        preparation=_rewind,
    ),
]
