"""A private network of Linux network namespaces, whose links can be cut.

Each node has its own namespace, and the clients share one. All are connected to a bridge in a
further namespace, where nftables drops packets. None has a route out, and the caller's own
namespace is not changed.
"""

import ctypes
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.cluster import NodeSpec
from harness.expect import Failure
from harness.process import Command
from harness.toolchain import call, require

SUBNET = "192.0.2"
"""Reserved for examples by RFC 5737."""
CLIENT_HOST = f"{SUBNET}.100"
FIRST_EPHEMERAL_PORT = 32768
CLONE_NEWNET = 0x40000000


class Cut(NamedTuple):
    """Silently drops the packets that one host sends to another."""

    source: str
    target: str
    requests_only: bool = False
    """Whether to spare the connections that `target` opens, so that its own requests still work."""


def both_ways(host: str, others: Sequence[str]) -> list[Cut]:
    return [cut for other in others for cut in (Cut(host, other), Cut(other, host))]


class Network:
    def __init__(self, stem: str, nodes: Sequence[NodeSpec]) -> None:
        self.nodes = nodes
        self.dropped_packets = 0
        self._stem = stem
        self._switch = f"{stem}-switch"

    @contextmanager
    def cut(self, cuts: Sequence[Cut]) -> Iterator[None]:
        """Drops packets for the duration of the block. The cuts all begin and end atomically."""
        rules = "".join(
            f"ip saddr {cut.source} ip daddr {cut.target} "
            + f"tcp dport < {FIRST_EPHEMERAL_PORT} " * cut.requests_only
            + "counter drop; "
            for cut in cuts
        )
        chain = f"chain cuts {{ type filter hook forward priority 0; {rules}}}"
        self._nft(f"table bridge faults {{ {chain}; }}")
        yield
        counters = re.findall(r"packets (\d+)", self._nft("list table bridge faults"))
        self.dropped_packets += sum(map(int, counters))
        self._nft("delete table bridge faults")

    @contextmanager
    def without_link(self, node_id: int) -> Iterator[None]:
        """Deletes a node's network interface for the duration of the block."""
        role = f"node{node_id}"
        _ip(self._switch, f"link delete {role}")
        yield
        _add_link(self._stem, role, self.nodes[node_id - 1].host)

    def _nft(self, script: str) -> str:
        return call([*_inside(self._switch), "nft", script])


@contextmanager
def private_network(node_count: int) -> Iterator[Network]:
    """Builds the network.

    Inside the block, this thread and every process that it starts are in the clients' namespace.
    """
    with ExitStack() as cleanup:
        try:
            network = _build(cleanup, node_count)
        except (Failure, OSError) as error:
            needs = "root, iproute2, nftables and a kernel with veth, bridge and nf_tables"
            raise Failure(f"cannot build the test network, which needs {needs}\n{error}") from error
        yield network


def _build(cleanup: ExitStack, node_count: int) -> Network:
    require("ip")
    require("nft")
    stem = f"ottla-faults-{os.getpid()}-{secrets.token_hex(2)}"

    def add_namespace(role: str) -> str:
        name = f"{stem}-{role}"
        call(["ip", "netns", "add", name])
        cleanup.callback(call, ["ip", "netns", "delete", name])
        return name

    switch = add_namespace("switch")
    _ip(switch, "link add name switch up type bridge")

    def add_host(role: str, host: str) -> str:
        name = add_namespace(role)
        _add_link(stem, role, host)
        _ip(name, "link set lo up")
        return name

    hosts = {f"node{number}": f"{SUBNET}.{number}" for number in range(1, node_count + 1)}
    nodes = [
        NodeSpec(host=host, prefix=_inside(add_host(role, host))) for role, host in hosts.items()
    ]
    network = Network(stem, nodes)
    # Try a harmless cut, so that a kernel that cannot filter packets fails now and not mid-run.
    with network.cut([Cut(CLIENT_HOST, CLIENT_HOST, requests_only=True)]):
        pass
    cleanup.enter_context(_entered(add_host("clients", CLIENT_HOST)))
    return network


def _add_link(stem: str, role: str, host: str) -> None:
    """Connects the namespace of `role` to the bridge."""
    name = f"{stem}-{role}"
    # A link that is made again keeps its hardware address, so the others' ARP entries stay right.
    hardware = f"02:00:00:00:00:{int(host.rpartition('.')[2]):02x}"
    peer = f"peer name eth0 address {hardware} netns {name}"
    _ip(f"{stem}-switch", f"link add name {role} up master switch type veth {peer}")
    _ip(name, f"address add {host}/24 dev eth0")
    _ip(name, "link set eth0 up")


@contextmanager
def _entered(namespace: str) -> Iterator[None]:
    with (
        Path("/proc/thread-self/ns/net").open("rb") as home,
        Path("/run/netns", namespace).open("rb") as away,
    ):
        _set_namespace(away.fileno())
        try:
            yield
        finally:
            _set_namespace(home.fileno())


def _set_namespace(descriptor: int) -> None:
    """Calls setns through libc, because Python has os.setns only from 3.12."""
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), f"setns: {os.strerror(ctypes.get_errno())}")


def _inside(namespace: str) -> Command:
    return ["ip", "netns", "exec", namespace]


def _ip(namespace: str, command: str) -> None:
    call(["ip", "-n", namespace, *command.split()])
