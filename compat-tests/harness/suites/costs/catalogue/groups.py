"""Requests to the group coordinator."""

from collections.abc import Callable

from harness.suites.costs import ordinary, state
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    LONGEST_STRING,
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
from harness.suites.overload.compressed import MIB

_HEAVY = nth(state.HEAVY_GROUP, 0)
_ANNOTATED = nth(state.ANNOTATED_GROUP, 0)


def _member(turn: Turn) -> Fields:
    joined = turn.state.member
    return {
        "GroupId": _HEAVY,
        "GenerationId": joined["GenerationId"],
        "MemberId": joined["MemberId"],
    }


def _commit(turn: Turn, metadata_bytes: int) -> Fields:
    partitions = Repeated({"CommittedMetadata": "m" * metadata_bytes}, turn.size)
    return {"GroupId": turn.own("g"), "Topics": [{"Name": state.WIDE, "Partitions": partitions}]}


def _subscription(shape: str, field: str, value: Callable[[int], object], size: int = 1) -> Case:
    def build(turn: Turn) -> Request:
        return ordinary.subscribe(turn.own("g"), "member", **{field: value(turn.size)})

    return Case("ConsumerGroupHeartbeat", shape, build, size)


def _pattern(shape: str, pattern: Callable[[int], str], size: int) -> Case:
    return _subscription(f"the pattern {shape}", "SubscribedTopicRegex", pattern, size)


def _owning(turn: Turn) -> Fields:
    return {
        "GroupId": nth(state.CONSUMER_GROUP, 0),
        "MemberId": "member",
        "MemberEpoch": turn.state.consumer_epoch,
        "TopicPartitions": [{"TopicId": turn.state.wide_id, "Partitions": range(turn.size)}],
    }


CASES = [
    case(
        "FindCoordinator",
        4,
        "N groups",
        lambda turn: {"CoordinatorKeys": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "FindCoordinator",
        4,
        "N groups with the longest names",
        lambda turn: {"CoordinatorKeys": Repeated(LONG_NAME, turn.size)},
        MOST_LONG_STRINGS,
    ),
    case("OffsetCommit", 8, "one partition N times", lambda turn: _commit(turn, 0), MOST_ELEMENTS),
    case(
        "OffsetCommit",
        8,
        "one partition N times, with the longest metadata",
        lambda turn: _commit(turn, 4096),
        24_000,
    ),
    case(
        "OffsetCommit",
        8,
        "N topics, for a group with the longest name",
        lambda turn: {
            "GroupId": turn.own("g", LONGEST_STRING),
            "Topics": Repeated({"Name": state.TOPIC, "Partitions": [{}]}, turn.size),
        },
        state.TOPICS,
    ),
    case(
        "OffsetCommit",
        8,
        "N topics with the longest metadata, for a new group",
        lambda turn: {
            "GroupId": turn.own("g"),
            "Topics": Repeated(
                {"Name": state.TOPIC, "Partitions": [{"CommittedMetadata": "m" * 4096}]}, turn.size
            ),
        },
        state.TOPICS,
        connections=CROWD,
    ),
    case(
        "OffsetCommit",
        10,
        "one partition N times, by its topic's id",
        lambda turn: {
            "GroupId": turn.own("g"),
            "Topics": Repeated({"TopicId": turn.state.wide_id, "Partitions": [{}]}, turn.size),
        },
        MOST_ELEMENTS // 2,
    ),
    case(
        "OffsetFetch",
        10,
        "all offsets of N groups that have 8 MB of metadata each, by topic id",
        lambda turn: {
            "Groups": Repeated({"GroupId": state.ANNOTATED_GROUP, "Topics": None}, turn.size)
        },
        state.ANNOTATED_GROUPS,
        connections=CROWD,
    ),
    case(
        "OffsetFetch",
        10,
        "a partition with the longest metadata N times, by its topic's id",
        lambda turn: {
            "Groups": [
                {
                    "GroupId": _ANNOTATED,
                    "Topics": Repeated(
                        {"TopicId": turn.state.wide_id, "PartitionIndexes": [0]}, turn.size
                    ),
                }
            ]
        },
        MOST_ELEMENTS // 2,
    ),
    case(
        "OffsetFetch",
        8,
        "all offsets of N groups that have 8 MB of metadata each",
        lambda turn: {
            "Groups": Repeated({"GroupId": state.ANNOTATED_GROUP, "Topics": None}, turn.size)
        },
        state.ANNOTATED_GROUPS,
        connections=CROWD,
    ),
    case(
        "OffsetFetch",
        8,
        "all offsets of N groups, most of them unknown",
        lambda turn: {"Groups": Repeated({"GroupId": state.GROUP, "Topics": None}, turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "OffsetFetch",
        7,
        "N partitions",
        lambda turn: {
            "GroupId": _ANNOTATED,
            "Topics": [{"Name": state.WIDE, "PartitionIndexes": range(turn.size)}],
        },
        MOST_ELEMENTS,
    ),
    case(
        "OffsetFetch",
        7,
        "N partitions of a topic with the longest name",
        lambda turn: {
            "GroupId": _ANNOTATED,
            "Topics": [{"Name": LONG_NAME, "PartitionIndexes": range(turn.size)}],
        },
        MOST_ELEMENTS,
    ),
    case(
        "OffsetDelete",
        0,
        "one partition N times",
        lambda turn: {
            "GroupId": _ANNOTATED,
            "Topics": [{"Name": state.WIDE, "Partitions": Repeated({}, turn.size)}],
        },
        MOST_ELEMENTS,
        Code.GROUP_ID_NOT_FOUND,
    ),
    Case(
        "JoinGroup",
        "N bytes of metadata, for a new group",
        lambda turn: ordinary.join(turn.own("g"), bytes(turn.size)),
        MOST_BYTES,
    ),
    Case(
        "JoinGroup",
        "N bytes of metadata, for many new groups",
        lambda turn: ordinary.join(turn.own("g"), bytes(turn.size)),
        12 * MIB,
        connections=CROWD,
    ),
    Case(
        "JoinGroup",
        "N bytes of metadata, for one group",
        lambda turn: ordinary.join(f"g{turn.size}", bytes(turn.size), RebalanceTimeoutMs=1000),
        8 * MIB,
        connections=CROWD,
    ),
    Case(
        "JoinGroup",
        "N protocols with the longest names",
        lambda turn: ordinary.join(
            turn.own("g", LONGEST_STRING), Protocols=Repeated({"Name": LONG_NAME}, turn.size)
        ),
        32,
        connections=CROWD,
    ),
    case(
        "SyncGroup",
        4,
        "N assignments",
        lambda turn: {
            **_member(turn),
            "Assignments": Repeated({"MemberId": SHORT_NAME}, turn.size),
        },
        MOST_ELEMENTS,
    ),
    case(
        "SyncGroup",
        4,
        "an assignment of N bytes",
        lambda turn: {
            **_member(turn),
            "Assignments": [
                {"MemberId": turn.state.member["MemberId"], "Assignment": bytes(turn.size)}
            ],
        },
        MOST_BYTES,
    ),
    case(
        "Heartbeat",
        4,
        "the longest names",
        lambda _: {"GroupId": _HEAVY, "MemberId": LONG_NAME, "GroupInstanceId": LONG_NAME},
        1,
        Code.UNKNOWN_MEMBER_ID,
        connections=CROWD,
    ),
    case(
        "LeaveGroup",
        5,
        "N unknown static members",
        lambda turn: {
            "GroupId": _HEAVY,
            "Members": Repeated({"GroupInstanceId": SHORT_NAME}, turn.size),
        },
        MOST_ELEMENTS,
        Code.UNKNOWN_MEMBER_ID,
    ),
    case(
        "LeaveGroup",
        5,
        "N members with the longest names",
        lambda turn: {"GroupId": _HEAVY, "Members": Repeated({"MemberId": LONG_NAME}, turn.size)},
        MOST_LONG_STRINGS,
        Code.UNKNOWN_MEMBER_ID,
    ),
    case(
        "DescribeGroups",
        5,
        "N groups whose member has 500 kB",
        lambda turn: {"Groups": Repeated(state.HEAVY_GROUP, turn.size)},
        state.HEAVY_GROUPS,
        connections=CROWD,
    ),
    case(
        "DescribeGroups",
        5,
        "N groups, most of them unknown",
        lambda turn: {
            "Groups": Repeated(state.GROUP, turn.size),
            "IncludeAuthorizedOperations": True,
        },
        MOST_ELEMENTS,
    ),
    case("ListGroups", 5, "every group", lambda _: {}, connections=CROWD),
    case(
        "ListGroups",
        5,
        "N states to filter by",
        lambda turn: {"StatesFilter": Repeated(numbered("s", 5), turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "DeleteGroups",
        2,
        "N groups, most of them unknown",
        lambda turn: {"GroupsNames": Repeated(state.GROUP, turn.size)},
        MOST_ELEMENTS,
        Code.GROUP_ID_NOT_FOUND,
    ),
    case(
        "DeleteGroups",
        3,
        "N unknown groups, each with a message",
        lambda turn: {"GroupsNames": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
        Code.GROUP_ID_NOT_FOUND,
    ),
    _subscription(
        "N unknown topics",
        "SubscribedTopicNames",
        lambda size: Repeated(SHORT_NAME, size),
        MOST_ELEMENTS,
    ),
    _subscription(
        "N topics with the longest names",
        "SubscribedTopicNames",
        lambda size: Repeated(LONG_NAME, size),
        MOST_LONG_STRINGS,
    ),
    _pattern("() N times", lambda size: "()" * size, 8000),
    _pattern("(?:.*){N}x", lambda size: f"(?:.*){{{size}}}x", 5000),
    _pattern(".*e.{N}, which has no small automaton", lambda size: f".*e.{{{size}}}", 1000),
    _pattern(
        "of N alternatives", lambda size: "|".join(f".*-{number}x" for number in range(size)), 3000
    ),
    # The regex parser allows 250 levels of nesting, and each group and each star counts as one.
    _pattern("of N nested groups", lambda size: "(?:" * size + ".*" + ")*" * size, 120),
    Case(
        "ConsumerGroupHeartbeat",
        "a new member of one group, for every topic",
        lambda turn: ordinary.subscribe(
            "shared", turn.own("m"), SubscribedTopicRegex="company.*|wide"
        ),
        connections=CROWD,
    ),
    case(
        "ConsumerGroupHeartbeat",
        1,
        "a member that claims N partitions",
        _owning,
        MOST_ELEMENTS,
        Code.FENCED_MEMBER_EPOCH,
    ),
    case(
        "ConsumerGroupDescribe",
        1,
        "N groups that own every topic",
        lambda turn: {"GroupIds": Repeated(state.CONSUMER_GROUP, turn.size)},
        state.CONSUMER_GROUPS,
        connections=CROWD,
    ),
    case(
        "ConsumerGroupDescribe",
        1,
        "one such group N times",
        lambda turn: {"GroupIds": Repeated(nth(state.CONSUMER_GROUP, 0), turn.size)},
        MOST_ELEMENTS,
    ),
    case(
        "ConsumerGroupDescribe",
        1,
        "N unknown groups",
        lambda turn: {"GroupIds": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
        Code.GROUP_ID_NOT_FOUND,
    ),
]
