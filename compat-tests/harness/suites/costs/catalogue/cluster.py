"""Requests about the nodes, the quorum, and where partitions are."""

from harness.suites.costs import state
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    LONGEST_STRING,
    MOST_ELEMENTS,
    MOST_LONG_STRINGS,
    SHORT_NAME,
    Code,
    Turn,
    case,
)
from harness.suites.costs.messages import Fields, Repeated


def _reassign(replicas: object, count: int) -> Fields:
    return {"Topics": [{"Name": state.WIDE, "Partitions": Repeated({"Replicas": replicas}, count)}]}


def _listeners(turn: Turn) -> Fields:
    """Builds an AddRaftVoter with many listeners.

    Its cluster id is wrong, so the broker decodes the listeners but connects to none.
    """
    listener = {"Name": SHORT_NAME, "Host": "127.0.0.1"}
    return {"ClusterId": "another", "VoterId": 2, "Listeners": Repeated(listener, turn.size)}


CASES = [
    case(
        "ApiVersions",
        3,
        "a client's name and version of N bytes",
        lambda turn: {
            "ClientSoftwareName": "n" * turn.size,
            "ClientSoftwareVersion": "1" * turn.size,
        },
        LONGEST_STRING,
        connections=CROWD,
    ),
    case(
        "ApiVersions",
        5,
        "the longest id of a cluster",
        lambda _: {
            "ClientSoftwareName": "n",
            "ClientSoftwareVersion": "1",
            "ClusterId": LONG_NAME,
            "NodeId": 1,
        },
        1,
        Code.REBOOTSTRAP_REQUIRED,
        connections=CROWD,
    ),
    case(
        "DescribeCluster",
        2,
        "with the authorized operations",
        lambda _: {"IncludeClusterAuthorizedOperations": True, "IncludeFencedBrokers": True},
        connections=CROWD,
    ),
    case(
        "DescribeQuorum",
        2,
        "the metadata partition N times",
        lambda turn: {
            "Topics": [{"TopicName": "__cluster_metadata", "Partitions": Repeated({}, turn.size)}]
        },
        MOST_ELEMENTS,
        Code.UNKNOWN_TOPIC_OR_PARTITION,
    ),
    case(
        "ElectLeaders", 2, "every partition", lambda _: {"TopicPartitions": None}, connections=CROWD
    ),
    case(
        "ElectLeaders",
        2,
        "one partition N times",
        lambda turn: {
            "TopicPartitions": [{"Topic": state.WIDE, "Partitions": Repeated(0, turn.size)}]
        },
        MOST_ELEMENTS,
        Code.ELECTION_NOT_NEEDED,
    ),
    case(
        "AlterPartitionReassignments",
        0,
        "one partition N times",
        lambda turn: _reassign([1], turn.size),
        MOST_ELEMENTS // 2,
    ),
    case(
        "AlterPartitionReassignments",
        0,
        "one partition to N unknown brokers",
        lambda turn: _reassign(range(turn.size), 1),
        MOST_ELEMENTS,
        Code.INVALID_REPLICA_ASSIGNMENT,
    ),
    case(
        "AlterPartitionReassignments",
        0,
        "N partitions of a topic with the longest name",
        lambda turn: {"Topics": [{"Name": LONG_NAME, "Partitions": Repeated({}, turn.size)}]},
        MOST_ELEMENTS,
        Code.UNKNOWN_TOPIC_OR_PARTITION,
    ),
    case("ListPartitionReassignments", 0, "every partition", lambda _: {}, connections=CROWD),
    case(
        "ListPartitionReassignments",
        0,
        "N partitions of a topic with the longest name",
        lambda turn: {"Topics": [{"Name": LONG_NAME, "PartitionIndexes": Repeated(0, turn.size)}]},
        MOST_ELEMENTS,
    ),
    case(
        "UpdateFeatures",
        1,
        "N unknown features",
        lambda turn: {
            "FeatureUpdates": Repeated({"Feature": SHORT_NAME, "MaxVersionLevel": 1}, turn.size)
        },
        MOST_ELEMENTS,
        Code.INVALID_UPDATE_VERSION,
    ),
    case(
        "UpdateFeatures",
        1,
        "N features with the longest names",
        lambda turn: {
            "FeatureUpdates": Repeated({"Feature": LONG_NAME, "MaxVersionLevel": 1}, turn.size)
        },
        MOST_LONG_STRINGS,
        Code.INVALID_UPDATE_VERSION,
    ),
    case(
        "UnregisterBroker",
        0,
        "an unknown broker",
        lambda _: {"BrokerId": 99},
        1,
        Code.BROKER_ID_NOT_REGISTERED,
        connections=CROWD,
    ),
    case("AddRaftVoter", 0, "N listeners", _listeners, MOST_ELEMENTS, Code.INCONSISTENT_CLUSTER_ID),
    case(
        "AddRaftVoter",
        1,
        "N listeners, without waiting for the commit",
        lambda turn: {**_listeners(turn), "AckWhenCommitted": False},
        MOST_ELEMENTS,
        Code.INCONSISTENT_CLUSTER_ID,
    ),
    case(
        "UnregisterController",
        0,
        "an unknown controller",
        lambda _: {"ControllerId": 99},
        1,
        Code.CONTROLLER_ID_NOT_REGISTERED,
        connections=CROWD,
    ),
    case(
        "RemoveRaftVoter",
        0,
        "the longest id of a cluster",
        lambda _: {"ClusterId": LONG_NAME, "VoterId": 2},
        1,
        Code.INCONSISTENT_CLUSTER_ID,
        connections=CROWD,
    ),
]
