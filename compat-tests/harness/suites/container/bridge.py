"""A copy of Docker's bridge network and port mapping, in namespaces that have no route out.

One namespace plays the host. It holds the bridge, whose address is the containers' gateway, and
the NAT rules. As with Docker, a connection from the host to a published port reaches the container
from the gateway's address, as does one from another container. One from a remote machine keeps its
source.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness.expect import Failure
from harness.process import Command
from harness.toolchain import call

SUBNET = "172.17.0"
GATEWAY = f"{SUBNET}.1"
HOST_ADDRESS = "192.0.2.1"
"""The host's address, as seen from a remote machine."""

_NAT = """
table ip docker {
    chain published {}
    chain arriving { type nat hook prerouting priority -100; fib daddr type local jump published; }
    chain local { type nat hook output priority -100; fib daddr type local jump published; }
    chain leaving {
        type nat hook postrouting priority 100;
        oifname docker0 fib saddr type local masquerade;
        oifname docker0 ip saddr $subnet ct status dnat masquerade;
    }
}
"""


@dataclass(frozen=True)
class Machine:
    """A network namespace."""

    namespace: str
    address: str

    @property
    def prefix(self) -> Command:
        return ["nsenter", f"--net=/run/netns/{self.namespace}"]

    def ip(self, *commands: str) -> None:
        for command in commands:
            call(["ip", "-n", self.namespace, *command.split()])


class Bridge:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._stem = f"ottla-container-{os.getpid()}-{secrets.token_hex(2)}"
        self.members: dict[str, Machine] = {}
        self.host = self._add("host", GATEWAY)
        self.host.ip("link add name docker0 up type bridge", f"addr add {GATEWAY}/24 dev docker0")
        switches = ["net.ipv4.ip_forward=1", "net.ipv4.conf.docker0.route_localnet=1"]
        call([*self.host.prefix, "busybox", "sysctl", "-w", *switches])
        call([*self.host.prefix, "nft", f"define subnet = {SUBNET}.0/24{_NAT}"])

    def join(self, name: str) -> Machine:
        """Returns the machine of that name, and connects it to the bridge on first use."""
        if name not in self.members:
            number = len(self.members) + 2
            self.members[name] = self._add(name, f"{SUBNET}.{number}")
            self._wire(self.members[name], f"veth{number} master docker0")
            self.members[name].ip(f"route add default via {GATEWAY}")
        return self.members[name]

    def remote(self) -> Machine:
        """A machine on the host's own network, with no route to the bridge."""
        machine = self._add("remote", "192.0.2.2")
        self._wire(machine, "eth0")
        self.host.ip(f"addr add {HOST_ADDRESS}/24 dev eth0")
        return machine

    def publish(self, name: str, mapping: str) -> None:
        """Does what `docker run -p HOST_PORT:PORT` does."""
        outer, inner = mapping.split(":")
        rule = f"tcp dport {outer} dnat to {self.join(name).address}:{inner}"
        call([*self.host.prefix, "nft", f"add rule ip docker published {rule}"])

    def _add(self, role: str, address: str) -> Machine:
        machine = Machine(f"{self._stem}-{role}", address)
        call(["ip", "netns", "add", machine.namespace])
        self._cleanup.callback(call, ["ip", "netns", "delete", machine.namespace])
        machine.ip("link set lo up")
        return machine

    def _wire(self, machine: Machine, host_end: str) -> None:
        self.host.ip(f"link add name {host_end} up type veth peer eth0 netns {machine.namespace}")
        machine.ip(f"addr add {machine.address}/24 dev eth0", "link set eth0 up")


@contextmanager
def docker_bridge() -> Iterator[Bridge]:
    with ExitStack() as cleanup:
        try:
            bridge = Bridge(cleanup)
        except Failure as error:
            needs = "root, iproute2, nftables and a kernel with veth, bridge and NAT"
            raise Failure(f"cannot build the test network, which needs {needs}\n{error}") from error
        yield bridge
