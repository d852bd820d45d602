"""The ottla or Kafka broker that the command checks share, and each check's clients for it."""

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
"""A longer timeout: on a busy machine, a newly started Kafka can exceed the default."""


@dataclass(frozen=True)
class Site:
    context: Context
    node: Node
    ottla: Program
    """ottla's commands. Like `peer`, they use the plaintext listener, as a super user."""
    peer: Peer

    @property
    def name(self) -> str:
        """A name for topics, groups and users that is unique to this check."""
        return self.context.label

    def listener(self, name: str) -> str:
        """Returns a listener's address. CLIENT is SASL_SSL, and BROKER is mutual TLS."""
        return expect_match(rf"\b{re.escape(name)}://([^,]+)", self.node.settings["listeners"])[1]

    def client(self, listener: str, settings: Settings) -> Program:
        """Returns ottla's commands, with a client.properties of `settings` and the listener's
        address.
        """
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
        """Waits until the broker knows the topic. Kafka's controller responds before that."""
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
