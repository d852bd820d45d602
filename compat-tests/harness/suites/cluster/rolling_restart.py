"""Each node in turn gets SIGTERM and comes back, and no client notices."""

from harness.check import Context
from harness.cluster import Cluster, Node
from harness.expect import expect
from harness.metadata import partitions, wait_for_partitions
from harness.suites.cluster.load import Load

TOPIC = "rolling"


def rolling_restart(context: Context) -> None:
    cluster = context.cluster()
    load = Load(context, cluster, TOPIC, partitions=6, modes=("default", "consumer-protocol"))
    for node in cluster.nodes:
        _restart(cluster, node, load)
    load.finish()


def _restart(cluster: Cluster, node: Node, load: Load) -> None:
    leaders = {each.leader for each in partitions(node) if each.topic == TOPIC}
    expect(node.id in leaders, f"{node.name} leads nothing, so its restart would prove little")
    node.stop()
    load.expect_progress(f"without {node.name}")
    node.start()
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 3), f"{node.name} to catch up")
    load.expect_progress(f"after {node.name} came back")
