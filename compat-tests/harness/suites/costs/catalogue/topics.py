"""Requests that describe, create, change or delete topics and their settings."""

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
from harness.suites.costs.messages import Fields, Repeated, nth, numbered


def _look_up(name: str, count: int, *, create: bool = False) -> Fields:
    return {
        "Topics": Repeated({"Name": name}, count),
        "AllowAutoTopicCreation": create,
        "IncludeTopicAuthorizedOperations": True,
    }


def _resources(
    name: str, count: int, kind: int = ordinary.TOPIC_RESOURCE, **more: object
) -> Fields:
    return {"Resources": Repeated({"ResourceType": kind, "ResourceName": name, **more}, count)}


def _describe(name: str, count: int, keys: Repeated | None = None) -> Fields:
    return {
        **_resources(name, count, ConfigurationKeys=keys),
        "IncludeSynonyms": True,
        "IncludeDocumentation": True,
    }


def _changes(api: str, version: int) -> list[Case]:
    retention = [{"Name": "retention.ms", "Value": "1000000000"}]
    session = [{"Name": "consumer.session.timeout.ms", "Value": "50000"}]
    replicas = [{"Name": "leader.replication.throttled.replicas", "Value": _REPLICAS}]
    return [
        case(
            api,
            version,
            "a setting of each of N topics",
            lambda turn: _resources(state.TOPIC, turn.size, Configs=retention),
            state.TOPICS,
        ),
        case(
            api,
            version,
            "a setting of 30 kB for each of N topics",
            lambda turn: _resources(state.TOPIC, turn.size, Configs=replicas),
            state.TOPICS,
        ),
        case(
            api,
            version,
            "a setting of each of N new groups",
            lambda turn: _resources(
                numbered(turn.own("g")), turn.size, _GROUP_RESOURCE, Configs=session
            ),
            MOST_ELEMENTS // 2,
        ),
        case(
            api,
            version,
            "N unknown settings of one topic",
            lambda turn: _resources(
                state.WIDE, 1, Configs=Repeated({"Name": SHORT_NAME, "Value": "1"}, turn.size)
            ),
            MOST_ELEMENTS,
            Code.INVALID_CONFIG,
        ),
    ]


_UNKNOWN = (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.INVALID_TOPIC)
_GROUP_RESOURCE = 32
_REPLICAS = ",".join(f"{index}:1" for index in range(4500))
_MOST_PARTITIONS = 190_000
"""Together with the partitions of the prepared state, this is nearly max.partitions."""

CASES = [
    case(
        "Metadata",
        12,
        "every topic, with its authorized operations",
        lambda _: {"Topics": None, "IncludeTopicAuthorizedOperations": True},
        connections=CROWD,
    ),
    case(
        "Metadata",
        12,
        "the widest topic N times",
        lambda turn: _look_up(state.WIDE, turn.size),
        MOST_ELEMENTS,
    ),
    case(
        "Metadata",
        12,
        "the widest topic N times, by its id beside different names",
        lambda turn: {
            "Topics": Repeated({"TopicId": turn.state.wide_id, "Name": SHORT_NAME}, turn.size)
        },
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
    case(
        "Metadata",
        12,
        "N unknown topics that 2,500 ACLs cover",
        lambda turn: _look_up(numbered(state.GUARDED), turn.size),
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
    case(
        "Metadata",
        12,
        "N topics with the longest names",
        lambda turn: _look_up(LONG_NAME, turn.size),
        MOST_LONG_STRINGS,
        *_UNKNOWN,
    ),
    case(
        "Metadata",
        12,
        "N topics to create on first use",
        lambda turn: _look_up(numbered(turn.own("new")), turn.size, create=True),
        _MOST_PARTITIONS // 4,
        Code.LEADER_NOT_AVAILABLE,
        *_UNKNOWN,
    ),
    case(
        "DescribeTopicPartitions",
        0,
        "every topic",
        lambda _: {"ResponsePartitionLimit": 2**31 - 1},
        connections=CROWD,
    ),
    case(
        "DescribeTopicPartitions",
        0,
        "N unknown topics",
        lambda turn: {"Topics": Repeated({"Name": SHORT_NAME}, turn.size)},
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
    case(
        "CreateTopics",
        7,
        "N topics",
        lambda turn: {"Topics": Repeated(ordinary.new_topic(numbered(turn.own("new"))), turn.size)},
        _MOST_PARTITIONS // 4,
    ),
    case(
        "CreateTopics",
        7,
        "N topics, only validated",
        lambda turn: {
            "Topics": Repeated(ordinary.new_topic(SHORT_NAME), turn.size),
            "validateOnly": True,
        },
        _MOST_PARTITIONS,
    ),
    case(
        "CreateTopics",
        7,
        "a topic of N partitions",
        lambda turn: {"Topics": [ordinary.new_topic(turn.own("new"), turn.size)]},
        _MOST_PARTITIONS // 4,
    ),
    case(
        "CreateTopics",
        7,
        "N topics with the longest names",
        lambda turn: {"Topics": Repeated(ordinary.new_topic(LONG_NAME), turn.size)},
        MOST_LONG_STRINGS,
        Code.INVALID_TOPIC,
    ),
    case(
        "CreatePartitions",
        3,
        "one topic to N partitions",
        lambda turn: {
            "Topics": [
                {"Name": nth(state.TOPIC, turn.connection), "Count": turn.size, "Assignments": None}
            ]
        },
        _MOST_PARTITIONS // 4,
    ),
    case(
        "CreatePartitions",
        3,
        "each of N topics to 60 partitions",
        lambda turn: {
            "Topics": Repeated({"Name": state.TOPIC, "Count": 60, "Assignments": None}, turn.size)
        },
        state.TOPICS,
        Code.INVALID_PARTITIONS,
    ),
    case(
        "CreatePartitions",
        3,
        "N unknown topics",
        lambda turn: {"Topics": Repeated({"Name": SHORT_NAME, "Count": 2}, turn.size)},
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
    case(
        "DeleteTopics",
        5,
        "N unknown topics",
        lambda turn: {"TopicNames": Repeated(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
        *_UNKNOWN,
    ),
    case(
        "DeleteTopics",
        5,
        "N topics and the widest",
        lambda turn: {
            "TopicNames": [state.WIDE, *state.names(state.TOPIC, turn.size)],
            "TimeoutMs": ordinary.TIMEOUT_MS,
        },
        state.TOPICS,
        *_UNKNOWN,
    ),
    case(
        "DescribeConfigs",
        4,
        "N topics, with synonyms and help",
        lambda turn: _describe(state.TOPIC, turn.size),
        state.TOPICS,
    ),
    case(
        "DescribeConfigs",
        4,
        "a topic with a setting of 30 kB, N times",
        lambda turn: _describe(state.CONFIGURED, turn.size),
        MOST_ELEMENTS,
    ),
    case(
        "DescribeConfigs",
        4,
        "N unknown settings of one topic",
        lambda turn: _describe(state.WIDE, 1, Repeated(SHORT_NAME, turn.size)),
        MOST_ELEMENTS,
    ),
    *_changes("AlterConfigs", 2),
    *_changes("IncrementalAlterConfigs", 1),
    case(
        "ListConfigResources",
        1,
        "the type of topics N times",
        lambda turn: {"ResourceTypes": Repeated(ordinary.TOPIC_RESOURCE, turn.size)},
        MOST_ELEMENTS,
    ),
]
