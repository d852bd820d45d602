"""Kafka's rolling way to secure a live cluster, during which no send may fail or stall."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from harness.check import Check, Context
from harness.cluster import THREE_NODES, Node, NodeSpec, Quorum, Roles
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.login import PLAIN, SCRAM_256, SCRAM_512
from harness.matrix import LIBRDKAFKA
from harness.suites.operations.rolling import (
    OPEN,
    SECURED,
    RollingCluster,
    Stage,
    wait_for_log,
    with_authorizer,
)

SEPARATE_ROLES = (NodeSpec(Roles.CONTROLLER),) * 3 + (NodeSpec(Roles.BROKER),) * 3
UNSECURED = Stage([OPEN])
OPENED = Stage([OPEN, SECURED])
SWITCHED = Stage([SECURED, OPEN])
CLOSED = Stage([SECURED])


def secure(
    protocol: str, mechanism: str, specs: Sequence[NodeSpec], quorum: Quorum, context: Context
) -> None:
    site = RollingCluster(context, protocol, mechanism, specs, quorum)
    site.start(UNSECURED)
    site.create_topic(OPEN)
    site.write_through(OPEN)
    site.roll(OPENED)
    site.roll(SWITCHED)
    site.write_through(SECURED)
    site.roll(CLOSED)
    site.roll(with_authorizer(CLOSED))
    site.finish()


def secure_and_grow(context: Context) -> None:
    site = RollingCluster(context, "SASL_SSL")
    first = site.nodes[0]

    def alone(stage: Stage, node: Node) -> dict[str, str]:
        settings = site.settings(node, stage)
        names = sorted(stage.listeners)
        settings["listeners"] = ",".join(f"{name}://{site.address(node, name)}" for name in names)
        return {key: value for key, value in settings.items() if not key.startswith("controller.")}

    first.settings = alone(UNSECURED, first)
    first.start()
    site.create_topic(OPEN)
    site.write_through(OPEN)
    site.roll_with(partial(alone, OPENED))
    site.write_through(SECURED)
    site.roll_with(partial(alone, with_authorizer(CLOSED)))
    site.roll(with_authorizer(CLOSED))
    site.start(with_authorizer(CLOSED))

    def voters() -> int:
        return len(json.loads(site.ottla(SECURED, "cluster", "status", "--json"))["voters"])

    wait_until(lambda: voters() == 3, "three voters")
    site.ottla(SECURED, "topic", "create", "replicated", "--replication-factor", "3")
    site.ottla(SECURED, "produce", "replicated", stdin="copied\n")
    site.finish()


def skipped_step(context: Context) -> None:
    """A node that switches before the others have the new listeners says what is wrong."""
    site = RollingCluster(context, "SSL")
    site.start(UNSECURED)
    site.create_topic(OPEN)
    hasty = site.nodes[2]
    hasty.stop()

    hasty.settings = {**site.settings(hasty, OPENED), "inter.broker.listener.name": SECURED}
    hasty.launch()
    wait_for_log(hasty, f'broker 1 has no listener "{SECURED}"')
    wait_for_log(hasty, "closes the connection in the TLS handshake; this node connects with SSL")
    expect(not hasty.is_ready(), "a broker that cannot follow its leaders is ready")
    hasty.stop()

    old_voters = site.settings(hasty, OPENED)[Quorum.VOTERS.value]
    hasty.settings = {**site.settings(hasty, SWITCHED), Quorum.VOTERS.value: old_voters}
    hasty.launch()
    expect_match("list the voters with the ports of the first name", hasty.expect_exit())

    hasty.settings = {**site.settings(hasty, UNSECURED), "node.id": "2"}
    hasty.launch()
    expect_match("the address of voter 3", hasty.expect_exit())

    hasty.settings = site.settings(hasty, OPENED)
    hasty.start()
    expect_equal([node.is_ready() for node in site.nodes], [True] * 3, "which nodes are ready")
    site.cluster.stop()


def checks() -> list[Check]:
    voters, servers = Quorum.VOTERS, Quorum.BOOTSTRAP_SERVERS
    runs: dict[str, Callable[[Context], None]] = {
        "ssl": partial(secure, "SSL", SCRAM_512, THREE_NODES, voters),
        "sasl-ssl": partial(secure, "SASL_SSL", SCRAM_256, THREE_NODES, servers),
        "separate-roles": partial(secure, "SASL_PLAINTEXT", PLAIN, SEPARATE_ROLES, servers),
        "grown": secure_and_grow,
        "skipped-step": skipped_step,
    }
    return [
        Check(f"operations/securing/{name}", run, (LIBRDKAFKA.build,), ottla_only=True)
        for name, run in runs.items()
    ]
