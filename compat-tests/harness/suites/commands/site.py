"""The broker that the checks of one product share, and the clients that each check gets for it."""

import re
from dataclasses import dataclass

from harness import secured
from harness.broker import Settings
from harness.check import Context
from harness.cluster import PROMPT_GROUPS, Cluster, Node, NodeSpec
from harness.expect import expect_match, wait_until
from harness.suites.clients import PROMPT_HEARTBEATS
from harness.suites.commands.peer import Peer
from harness.suites.commands.program import Program

NODE = NodeSpec(listeners=("PLAINTEXT", *secured.NODE.listeners))
PATIENCE = ("--timeout", "90s")
"""On a busy machine, a cold Kafka can take longer than the default."""


@dataclass(frozen=True)
class Site:
    context: Context
    node: Node
    ottla: Program
    """Uses the plaintext listener, where everyone is a super user. So does `peer`."""
    peer: Peer

    @property
    def name(self) -> str:
        """For topics, groups and users. It differs between checks."""
        return self.context.label

    def listener(self, name: str) -> str:
        """CLIENT is SASL_SSL, and BROKER is SSL and demands a certificate."""
        return expect_match(rf"\b{re.escape(name)}://([^,]+)", self.node.settings["listeners"])[1]

    def client(self, listener: str, settings: Settings) -> Program:
        """The commands with a client.properties, which also names the listener."""
        everything = {"bootstrap.servers": self.listener(listener), **settings}
        name = f"client-{len(list(self.context.scratch.glob('*.properties')))}"
        file = self.context.properties(name, everything)
        return Program(self.context, "--command-config", file, *PATIENCE)

    def new_topic(self, partitions: int = 1, suffix: str = "", *configs: str) -> str:
        topic = self.name + suffix
        flags = [f"--config={config}" for config in configs]
        self.ottla.run("topic", "create", topic, "--partitions", str(partitions), *flags)
        self.wait_for_topic(topic)
        return topic

    def wait_for_topic(self, topic: str) -> None:
        """Kafka's controller answers before its broker has learnt of a change."""
        wait_until(lambda: self.ottla.succeeds("topic", "describe", topic), f"the topic {topic}")


def on_ottla(context: Context) -> Site:
    return _site(context, context.any_cluster([NODE], _settings(), lambda _: None))


def on_kafka(context: Context) -> Site:
    return _site(context, context.any_kafka_cluster([NODE], _settings(), lambda _: None))


def _site(context: Context, cluster: Cluster) -> Site:
    node = cluster.node(1)
    ottla = Program(context, "-b", node.address, *PATIENCE)
    return Site(context, node, ottla, Peer(context, node.address))


def _settings() -> Settings:
    base = secured.settings()
    protocols = base["listener.security.protocol.map"]
    return {
        **base,
        **PROMPT_GROUPS,
        **PROMPT_HEARTBEATS,
        "listener.security.protocol.map": f"PLAINTEXT:PLAINTEXT,{protocols}",
        "super.users": f"User:ANONYMOUS;{base['super.users']}",
        "offsets.topic.num.partitions": "2",
        "transaction.state.log.num.partitions": "2",
    }
