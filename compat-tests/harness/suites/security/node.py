"""The secured node that most of these checks use."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness import secured
from harness.broker import Settings
from harness.check import Context
from harness.cluster import Node, NodeSpec, OttlaNode
from harness.expect import expect_equal, expect_match
from harness.process import Command
from harness.suites.monitoring.prometheus import get

_OWN_PROTOCOLS = "BROKER:PLAINTEXT", "CONTROLLER:PLAINTEXT"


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
    listeners: Sequence[str] = ("CLIENT",),
) -> Node:
    """Starts a node on which `listeners` have `protocol`. Its own listeners are PLAINTEXT."""
    protocols = [f"{name}:{protocol}" for name in listeners]
    own = {
        "listener.security.protocol.map": ",".join([*protocols, *_OWN_PROTOCOLS]),
        "inter.broker.listener.name": "BROKER",
    }
    spec = NodeSpec(prefix=prefix, listeners=[*listeners, "BROKER"])
    return context.cluster([spec], {**own, **settings}).node(1)


class Listener:
    """One of a node's listeners, as a client sees it."""

    def __init__(self, node: Node, name: str) -> None:
        self.address = expect_match(rf"\b{name}://([^,]+)", node.settings["listeners"])[1]


def resolving(context: Context, *hosts: str) -> Command:
    """Returns a prefix for a command, under which `hosts` resolve to the loopback address."""
    file = context.scratch / "hosts"
    names = ["localhost", socket.gethostname(), *hosts]
    file.write_text("".join(f"127.0.0.1 {name}\n" for name in names))
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, file]


def published(node: Node) -> str:
    text = node.process.stdout + node.process.stderr
    if isinstance(node, OttlaNode):
        text += get(f"{node.host}:{node.http_port}", "/metrics")[1]
    return text


def expect_not_in(text: str, secret: str, what: str) -> None:
    expect_equal([line for line in text.splitlines() if secret in line], [], f"secrets in {what}")
