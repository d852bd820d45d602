"""The client matrix on three secured nodes, as a user who has only the ACLs that it needs."""

from dataclasses import replace
from functools import partial

from harness import secured
from harness.broker import Broker
from harness.check import Check, Context
from harness.cluster import PROMPT_GROUPS, Cluster
from harness.driver import Driver
from harness.expect import expect, expect_equal
from harness.jvm import tool_options
from harness.login import SCRAM_256, SCRAM_512
from harness.matrix import MATRIX, Client
from harness.metadata import partitions, wait_for_partitions
from harness.suites import clients

SUITE = "cluster/clients"
PREFIX = "cluster-clients-"
"""The user's ACLs cover the topics, groups and transactional ids that begin with this."""
SETTINGS = {
    "num.partitions": str(clients.PARTITIONS),
    **PROMPT_GROUPS,
    **clients.PROMPT_HEARTBEATS,
}


def checks() -> list[Check]:
    refusals = [
        Check(f"{SUITE}/{each.name}/wrong-password", partial(_wrong_password, each), [each.build])
        for each in MATRIX
    ]
    found = [*clients.matrix(SUITE, _on_three_nodes), *refusals]
    return [replace(check, needs=[*check.needs, tool_options]) for check in found]


def _on_three_nodes(steps: clients.Steps, client: Client, context: Context) -> None:
    """Runs the steps with one bootstrap server, so the client must discover the other nodes."""
    cluster = _cluster(context)
    first = cluster.node(1)
    steps(Driver(context, first, client, secured.user(client.mechanism)), context, first)
    cluster.expect_running()
    _expect_three_replicas(first, context.label)


def _wrong_password(client: Client, context: Context) -> None:
    first = _cluster(context).node(1)
    login = replace(secured.user(client.mechanism), password="wrong")
    Driver(context, first, client, login).expect_refusal(context.label)
    topics = {each.topic for each in partitions(first, secured.admin())}
    expect(context.label not in topics, "the refused client made its topic")


def _cluster(context: Context) -> Cluster:
    settings = {**secured.settings(), **SETTINGS}
    return context.any_cluster([secured.NODE] * 3, settings, partial(_admit_user, context))


def _admit_user(context: Context, cluster: Cluster) -> None:
    tool = partial(context.tool, cluster, login=secured.admin())
    allow = ("--add", "--allow-principal", "User:app", "--resource-pattern-type", "prefixed")
    names = ("--topic", PREFIX, "--group", PREFIX, "--transactional-id", PREFIX)
    tool("acls", *allow, "--producer", "--consumer", *names)
    # sarama reads the settings of the topics that it lists.
    tool("acls", *allow, "--operation", "DescribeConfigs", "--topic", PREFIX)
    for mechanism in (SCRAM_256, SCRAM_512):
        credential = f"{mechanism}=[password={secured.user(mechanism).password}]"
        tool("configs", "--user", "app", "--alter", "--add-config", credential)

    # Create a topic last, as a barrier: a node that knows it has also applied the ACLs and users.
    tool("topics", "--create", "--topic", "private")
    wait_for_partitions(cluster, lambda each: each.leader > 0, "the last change", secured.admin())
    expect_equal(partitions(cluster, secured.user()), [], "what the user sees beyond its ACLs")


def _expect_three_replicas(broker: Broker, topic_prefix: str) -> None:
    everything = partitions(broker, secured.admin())
    used = [each for each in everything if each.topic.startswith((topic_prefix, "__"))]
    expect(any(each.topic.startswith(topic_prefix) for each in used), "the client made no topic")
    for each in used:
        expect_equal(sorted(each.replicas), [1, 2, 3], f"replicas of {each.name}")
