"""Several nodes, as clients and operators use them. The `faults` suite is what breaks them."""

from functools import partial

from harness.broker import Broker
from harness.check import Check, Context
from harness.expect import expect, expect_equal
from harness.matrix import JAVA, LIBRDKAFKA, Client
from harness.metadata import partitions
from harness.suites import clients
from harness.suites.cluster.growth import growth
from harness.suites.cluster.local_command import local_command
from harness.suites.cluster.quorum import quorum
from harness.suites.cluster.reassign import reassign
from harness.suites.cluster.rolling_restart import rolling_restart
from harness.toolchain import kafka_classpath, require

SECONDS = 480
"""Enough for a cluster of JVMs on a busy machine."""


def checks() -> list[Check]:
    needs = (partial(require, "kcat"), LIBRDKAFKA.build)
    return [
        *clients.matrix("cluster/clients", _on_three_nodes),
        Check("cluster/rolling-restart", rolling_restart, [*needs, JAVA.build], SECONDS),
        Check("cluster/reassign", reassign, [*needs, JAVA.build, kafka_classpath], SECONDS),
        Check("cluster/growth", growth, [*needs, kafka_classpath], SECONDS),
        Check("cluster/quorum", quorum, [*needs, kafka_classpath], SECONDS),
        Check("cluster/local-command", local_command, needs, ottla_only=True),
    ]


def _on_three_nodes(steps: clients.Steps, client: Client, context: Context) -> None:
    """The client is told of one node, and has to find the others."""
    settings = {"num.partitions": str(clients.PARTITIONS), "group.initial.rebalance.delay.ms": "0"}
    cluster = context.any_cluster(settings)
    steps(client, context, cluster.node(1))
    cluster.expect_running()
    _expect_three_replicas(cluster.node(1), context.label)


def _expect_three_replicas(broker: Broker, topic_prefix: str) -> None:
    used = [each for each in partitions(broker) if each.topic.startswith((topic_prefix, "__"))]
    expect(any(each.topic.startswith(topic_prefix) for each in used), "the client made no topic")
    for each in used:
        expect_equal(sorted(each.replicas), [1, 2, 3], f"replicas of {each.name}")
