"""The secured node that most of these checks use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from harness import secured
from harness.broker import Settings
from harness.check import Context
from harness.cluster import Cluster, Node, NodeSpec, OttlaNode
from harness.expect import expect_equal
from harness.process import Command
from harness.suites.monitoring.prometheus import get


@contextmanager
def secured_node(
    context: Context, settings: Settings | None = None, spec: NodeSpec = secured.NODE
) -> Iterator[Node]:
    """Runs a secured node. Afterwards, no password may be in its output or its metrics."""
    node = context.cluster([spec], {**secured.settings(), **(settings or {})}).node(1)
    yield node
    expect_not_in(published(node), secured.SECRET, f"{node.name}'s output and metrics")


def single_node(
    context: Context,
    protocol: str,
    settings: Settings,
    prefix: Command = (),
    prepare: Callable[[Cluster], None] = lambda _: None,
) -> Node:
    """Starts a node whose listener CLIENT has `protocol`. Its other listeners are PLAINTEXT."""
    listeners = {
        "listener.security.protocol.map": f"CLIENT:{protocol},BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "BROKER",
    }
    spec = replace(secured.NODE, prefix=prefix)
    return context.cluster([spec], {**listeners, **settings}, prepare=prepare).node(1)


def published(node: Node) -> str:
    text = node.process.stdout + node.process.stderr
    if isinstance(node, OttlaNode):
        text += get(f"{node.host}:{node.http_port}", "/metrics")[1]
    return text


def expect_not_in(text: str, secret: str, what: str) -> None:
    expect_equal([line for line in text.splitlines() if secret in line], [], f"secrets in {what}")
