"""The secured node that most of these checks use."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import secured
from harness.broker import Settings
from harness.check import Context
from harness.cluster import Node, NodeSpec, OttlaNode
from harness.expect import expect_equal
from harness.suites.monitoring.prometheus import get


@contextmanager
def secured_node(
    context: Context, settings: Settings | None = None, spec: NodeSpec = secured.NODE
) -> Iterator[Node]:
    """Runs a secured node. Afterwards, no password may be in its output or its metrics."""
    node = context.cluster([spec], {**secured.settings(), **(settings or {})}).node(1)
    yield node
    expect_not_in(published(node), secured.SECRET, f"{node.name}'s output and metrics")


def published(node: Node) -> str:
    text = node.process.stdout + node.process.stderr
    if isinstance(node, OttlaNode):
        text += get(f"{node.host}:{node.http_port}", "/metrics")[1]
    return text


def expect_not_in(text: str, secret: str, what: str) -> None:
    expect_equal([line for line in text.splitlines() if secret in line], [], f"secrets in {what}")
