"""The tools that health checks call, on one node and on three of which one is stopped."""

from harness.check import Context
from harness.expect import wait_until
from harness.suites.stand_ins.comparison import comparing, target


def broker_api_versions(context: Context) -> None:
    cluster = context.cluster()
    nodes = target(cluster)
    with comparing(context) as comparison:
        comparison.reads("broker-api-versions", nodes, "@ --bootstrap-server=$server")
        comparison.reads("broker-api-versions", nodes, "@ --version\n--unknown => fails")
        cluster.stop()
        comparison.reads("broker-api-versions", nodes, "@ --bootstrap-server $server => fails")


_CLUSTER = """
    @ cluster-id --bootstrap-server $server
    @ cluster-id -b $server
    @ cluster-id --bootstrap-controller $controller
    @ list-endpoints --bootstrap-server $server
    @ unknown => fails
"""


def cluster_id(context: Context) -> None:
    cluster = context.cluster()
    nodes = target(cluster, controller=cluster.node(1).controller_address)
    with comparing(context) as comparison:
        comparison.reads("cluster", nodes, _CLUSTER)


_QUORUM = """
    describe --status
    describe --replication
    describe --replication --human-readable
    @ --bootstrap-controller $controller describe --status
"""


def metadata_quorum(context: Context) -> None:
    cluster = context.cluster()
    nodes = target(cluster, controller=cluster.node(1).controller_address)
    with comparing(context) as comparison:
        comparison.reads("metadata-quorum", nodes, _QUORUM)
        comparison.reads("metadata-quorum", nodes, "describe => fails")
        cluster.node(3).stop()
        # The stopped voter now falls behind by this topic's records in the metadata log.
        comparison.prepare("topics", (nodes,), "--create --topic t --replication-factor 2")
        comparison.reads("metadata-quorum", nodes, _QUORUM)


_PLACED_TOPICS = """
    --create --topic unharmed --replica-assignment 1:2 --config min.insync.replicas=1
    --create --topic at-minimum --replica-assignment 1:2:3,3:1:2 --config min.insync.replicas=2
    --create --topic under-minimum --replica-assignment 2:3:1 --config min.insync.replicas=3
    --create --topic offline --replica-assignment 3,1
"""
_FILTERS = """
    --describe --under-replicated-partitions
    --describe --under-min-isr-partitions
    --describe --at-min-isr-partitions
    --describe --unavailable-partitions
"""


def topic_filters(context: Context) -> None:
    cluster = context.cluster()
    nodes = target(cluster)

    def has_left_every_isr() -> bool:
        described = context.tool(cluster, "topics", "--describe", "--under-replicated-partitions")
        return described.count("\n") == 4

    with comparing(context) as comparison:
        comparison.prepare("topics", (nodes,), _PLACED_TOPICS)
        comparison.reads("topics", nodes, _FILTERS)
        cluster.node(3).stop()
        wait_until(has_left_every_isr, "the stopped node's four partitions to be under-replicated")
        comparison.reads("topics", nodes, _FILTERS)
        comparison.reads("topics", nodes, "--describe")
