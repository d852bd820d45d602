"""Requests of streams groups, whose cost lies in the topology and in the tasks that it implies."""

from collections.abc import Callable
from itertools import pairwise

from harness.suites.costs import state, streams
from harness.suites.costs.catalogue.case import (
    CROWD,
    MOST_ELEMENTS,
    SHORT_NAME,
    Case,
    Code,
    Turn,
    case,
)
from harness.suites.costs.messages import Fields, Repeated, Request, nth, numbered
from harness.suites.costs.peer import Peer

_NARROW = nth(state.TOPIC, 0)
_LARGE = streams.readers(state.WIDE, 100)
"""A topology with 200,000 tasks, which is the most that one may have."""


def _topology(shape: str, subtopologies: Callable[[Turn], object], size: int) -> Case:
    def build(turn: Turn) -> Request:
        return streams.join(turn.own("g"), "member", subtopologies(turn))

    return Case("StreamsGroupHeartbeat", shape, build, size)


def _member(shape: str, field: str, element: Fields, size: int) -> Case:
    def build(turn: Turn) -> Request:
        listed = {field: Repeated(element, turn.size)}
        return streams.join(turn.own("g"), "member", streams.readers(_NARROW, 1), **listed)

    return Case("StreamsGroupHeartbeat", shape, build, size)


def _chain(turn: Turn) -> list[Fields]:
    """Subtopologies that each feed the next, listed last first, so that sizes travel backwards."""
    topics = [f"r{number}" for number in range(turn.size + 1)]
    links: list[Fields] = [
        {
            "SubtopologyId": source,
            "RepartitionSourceTopics": [{"Name": source}],
            "RepartitionSinkTopics": [sink],
        }
        for source, sink in pairwise(topics)
    ]
    head = {"SubtopologyId": "head", "SourceTopics": [_NARROW], "RepartitionSinkTopics": topics[:1]}
    return [*reversed(links), head]


def _changelogs(turn: Turn) -> Repeated:
    changelogs = Repeated({"Name": numbered(turn.own("c"))}, turn.size)
    return streams.readers(_NARROW, 1, "only", StateChangelogTopics=changelogs)


def _join_large(peer: Peer) -> None:
    peer.call(streams.join("large", "member", _LARGE))


CASES = [
    _topology(
        "N subtopologies of one task",
        lambda turn: streams.readers(_NARROW, turn.size),
        MOST_ELEMENTS // 2,
    ),
    _topology(
        "N subtopologies with the longest ids",
        lambda turn: streams.readers(_NARROW, turn.size, streams.LONG_ID),
        50_000,
    ),
    _topology(
        "N subtopologies of 2,000 tasks", lambda turn: streams.readers(state.WIDE, turn.size), 100
    ),
    _topology("a chain of N repartition topics", _chain, 50_000),
    _topology("N changelog topics to create", _changelogs, MOST_ELEMENTS),
    _member("N client tags", "ClientTags", {"Key": SHORT_NAME}, MOST_ELEMENTS),
    _member("N task offsets", "TaskOffsets", {"SubtopologyId": SHORT_NAME}, MOST_ELEMENTS),
    Case(
        "StreamsGroupHeartbeat",
        "a new member of one group with 200,000 tasks",
        lambda turn: streams.join("large", turn.own("m"), _LARGE),
        connections=CROWD,
    ),
    Case(
        "StreamsGroupDescribe",
        "a group with 200,000 tasks",
        lambda _: streams.describe(["large"]),
        connections=CROWD,
        preparation=_join_large,
    ),
    Case(
        "StreamsGroupDescribe",
        "one such group N times",
        lambda turn: streams.describe(Repeated("large", turn.size)),
        MOST_ELEMENTS,
        preparation=_join_large,
    ),
    Case(
        "StreamsGroupDescribe",
        "N unknown groups",
        lambda turn: streams.describe(Repeated(SHORT_NAME, turn.size)),
        MOST_ELEMENTS,
        [Code.GROUP_ID_NOT_FOUND],
    ),
    case(
        "StreamsGroupTopologyDescriptionUpdate",
        0,
        "N processors",
        lambda turn: {
            "GroupId": "large",
            "TopologyDescription": {
                "Subtopologies": [{"Nodes": Repeated({"Name": SHORT_NAME}, turn.size)}]
            },
        },
        MOST_ELEMENTS,
        Code.UNSUPPORTED_VERSION,
    ),
]
