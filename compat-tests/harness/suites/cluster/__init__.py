"""Checks of several nodes, as clients and operators use them.

Failures are in the `faults` suite.
"""

from functools import partial

from harness.check import Check
from harness.jvm import tool_options
from harness.matrix import JAVA, LIBRDKAFKA
from harness.suites.cluster import client_matrix, identity
from harness.suites.cluster.follower_reads import CLIENTS, follower_reads
from harness.suites.cluster.growth import growth
from harness.suites.cluster.local_command import local_command
from harness.suites.cluster.quorum import quorum
from harness.suites.cluster.reassign import reassign
from harness.suites.cluster.rolling_restart import rolling_restart
from harness.toolchain import require

SECONDS = 480
"""The time limit of a check, which is enough for a cluster of Apache Kafka on a busy machine."""


def checks() -> list[Check]:
    needs = (partial(require, "kcat"), LIBRDKAFKA.build)
    drivers = [client.build for client in CLIENTS]
    return [
        *client_matrix.checks(),
        Check("cluster/rolling-restart", rolling_restart, [*needs, JAVA.build], SECONDS),
        Check("cluster/reassign", reassign, [*needs, JAVA.build, tool_options], SECONDS),
        Check(
            "cluster/follower-reads",
            follower_reads,
            [*needs, *drivers, tool_options],
            ottla_only=True,
        ),
        Check("cluster/growth", growth, [*needs, tool_options], SECONDS),
        Check("cluster/quorum", quorum, [*needs, tool_options], SECONDS),
        Check("cluster/local-command", local_command, needs, ottla_only=True),
        *identity.checks(),
    ]
