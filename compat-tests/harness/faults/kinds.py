"""The kinds of fault.

Each is a context manager that starts the fault on entry, and ends it on exit.

A fault is given all nodes, with its main victim first. If the check fails, the fault is not undone,
since the runner kills every process and the network is deleted.
"""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

from harness.cluster import Node
from harness.faults.network import CLIENT_HOST, Cut, Network, both_ways

Fault = AbstractContextManager[None]
Strike = Callable[[Network, Sequence[Node]], Fault]


@contextmanager
def kill(_: Network, nodes: Sequence[Node], count: int = 1) -> Iterator[None]:
    processes = [node.release() for node in nodes[:count]]
    # Signal every victim before waiting for any, so that none has time to react to another's death.
    for process in processes:
        process.send_signal(signal.SIGKILL)
    for process in processes:
        process.exit_status()
    yield
    for node in nodes[:count]:
        node.launch()


@contextmanager
def terminate(_: Network, nodes: Sequence[Node]) -> Iterator[None]:
    nodes[0].stop()
    yield
    nodes[0].launch()


@contextmanager
def freeze(_: Network, nodes: Sequence[Node]) -> Iterator[None]:
    nodes[0].process.send_signal(signal.SIGSTOP)
    yield
    nodes[0].process.send_signal(signal.SIGCONT)


def isolate(network: Network, nodes: Sequence[Node]) -> Fault:
    return network.cut(both_ways(nodes[0].host, [*_peers(nodes), CLIENT_HOST]))


def isolate_from_peers(network: Network, nodes: Sequence[Node]) -> Fault:
    """Cuts the victim off from other nodes.

    Clients still reach it, and it may still act as leader.
    """
    return network.cut(both_ways(nodes[0].host, _peers(nodes)))


def cut_link(network: Network, nodes: Sequence[Node]) -> Fault:
    return network.cut(both_ways(nodes[0].host, [nodes[1].host]))


def drop_outgoing(network: Network, nodes: Sequence[Node]) -> Fault:
    """Drops every packet that the victim sends.

    It still receives requests on open connections, but its responses are lost.
    """
    return network.cut([Cut(nodes[0].host, host) for host in (*_peers(nodes), CLIENT_HOST)])


def drop_peers_requests(network: Network, nodes: Sequence[Node]) -> Fault:
    """Drops the other nodes' requests to the victim.

    Its own heartbeats get through, but no follower can fetch from it.
    """
    return network.cut([Cut(peer, nodes[0].host, requests_only=True) for peer in _peers(nodes)])


def _peers(nodes: Sequence[Node]) -> list[str]:
    return [node.host for node in nodes[1:]]


class Kind(NamedTuple):
    name: str
    strike: Strike
    shortest_seconds: float
    longest_seconds: float
    tolerated: bool = False
    """Whether a cluster that was healthy must serve every writer again while the fault lasts."""


# 11 s exceeds broker.session.timeout.ms (9 s), and 35 s exceeds replica.lag.time.max.ms (30 s).
KINDS = (
    Kind("kill one", kill, 2, 12, tolerated=True),
    Kind("kill two", partial(kill, count=2), 1, 12),
    Kind("kill all", partial(kill, count=3), 0.5, 3),
    Kind("terminate", terminate, 1, 5, tolerated=True),
    Kind("freeze briefly", freeze, 1.2, 6),
    Kind("freeze", freeze, 11, 20, tolerated=True),
    Kind("isolate", isolate, 11, 20, tolerated=True),
    Kind("isolate from peers", isolate_from_peers, 13, 35),
    Kind("cut one link", cut_link, 4, 35),
    Kind("drop outgoing", drop_outgoing, 3, 15),
    Kind("drop peers' requests", drop_peers_requests, 3, 35),
)
