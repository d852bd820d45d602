"""A testbed whose nodes are like containers: each has a host name and a file system of its own.

The names are in a private hosts file. For any other name the nodes ask a name server that never
responds, so looking up a node that has gone is as slow as it can be. A client's lookup fails at
once, because librdkafka cannot move a partition away from a broker while it looks that broker up.
"""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from harness.check import Context
from harness.cluster import Cluster, Node, Quorum
from harness.faults.network import CLIENT_HOST, private_network
from harness.faults.testbed import NODES, Testbed
from harness.process import Command
from harness.suites.disks import filesystems
from harness.toolchain import call, require

DISK_BYTES = 256 * filesystems.MIB
DNS_PORT = 53
_BIND_FILES = (
    'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/resolv.conf && shift 2 && exec "$@"'
)


class Machines:
    """The faults that strike a node's name or its disk. Each lasts for its `with` block."""

    def __init__(self, bed: Testbed, hosts: Path, with_names: Command) -> None:
        self.bed = bed
        self.with_names = with_names
        """Goes before the command of a client, so that the client can resolve the nodes' names."""
        self._hosts = hosts

    @contextmanager
    def remove_container(self, node: Node) -> Iterator[None]:
        # The link goes first, so that there is no moment at which the dead node's port refuses.
        with self.bed.network.without_link(node.id):
            node.kill()
            _write_hosts(self._hosts, self.bed.cluster.running)
            yield
        _write_hosts(self._hosts, self.bed.cluster.nodes)
        node.launch()

    @contextmanager
    def fill_disk(self, node: Node) -> Iterator[None]:
        filler = filesystems.fill(node.data.parent)
        yield
        filler.unlink()

    @contextmanager
    def hang_disk(self, node: Node) -> Iterator[None]:
        """Makes every write to the node's file system block."""
        disk = node.data.parent
        # Check for a mount point first. Anywhere else, this would freeze the host's own disk.
        call(["mountpoint", "-q", disk])
        try:
            call(["fsfreeze", "--freeze", disk])
            yield
        finally:
            # A process that waits for a frozen file system cannot even be killed.
            call(["fsfreeze", "--unfreeze", disk])


@contextmanager
def machines(context: Context) -> Iterator[Machines]:
    filesystems.require_mounts()
    require("fsfreeze")
    hosts = context.scratch / "hosts"
    for_nodes = _with_names(hosts, name_server=CLIENT_HOST)
    # Nothing listens on the loopback address of the clients' namespace.
    for_clients = _with_names(hosts, name_server="127.0.0.1")
    with private_network(NODES) as network, ExitStack() as cleanup:
        name_server = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        name_server.bind((CLIENT_HOST, DNS_PORT))

        def prepare(cluster: Cluster) -> None:
            _write_hosts(hosts, cluster.nodes)
            _use_names(cluster)
            cluster.data.mkdir()
            for node in cluster.nodes:
                image = filesystems.ext4_image(context.scratch / f"{node.name}.img", DISK_BYTES)
                node.data = cleanup.enter_context(filesystems.ext4(node.data, image)) / "data"
            # After a failure the nodes still run, and would keep their file systems busy.
            cleanup.callback(context.processes.kill_all)

        specs = [replace(spec, prefix=[*spec.prefix, *for_nodes]) for spec in network.nodes]
        bed = Testbed(context.cluster(specs, prepare=prepare), network)
        yield Machines(bed, hosts, for_clients)
        bed.cluster.stop()


def _with_names(hosts: Path, name_server: str) -> Command:
    """A prefix that gives a command its own hosts file and name server."""
    resolver = hosts.with_name(f"resolv-{name_server}.conf")
    resolver.write_text(f"nameserver {name_server}\n")
    return ["unshare", "--mount", "sh", "-c", _BIND_FILES, "sh", hosts, resolver]


def _host_name(node: Node) -> str:
    return f"node{node.id}.test"


def _write_hosts(path: Path, nodes: Sequence[Node]) -> None:
    """Rewrites the file in place, because a bind mount would not see a new one."""
    lines = ["127.0.0.1 localhost", *(f"{node.host} {_host_name(node)}" for node in nodes)]
    path.touch()
    with path.open("r+") as file:
        file.write("".join(f"{line}\n" for line in lines))
        file.truncate()


def _use_names(cluster: Cluster) -> None:
    voters = ",".join(f"{n.id}@{_host_name(n)}:{n.controller_port}" for n in cluster.nodes)
    for node in cluster.nodes:
        node.settings[Quorum.VOTERS.value] = voters
        node.settings["advertised.listeners"] = f"PLAINTEXT://{_host_name(node)}:{node.port}"
