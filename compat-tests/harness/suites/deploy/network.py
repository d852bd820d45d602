"""Stands in for the cluster's DNS, kube-proxy and load balancers, from the real EndpointSlices."""

from pathlib import Path

from harness.suites.container.bridge import HOST_ADDRESS, Bridge
from harness.suites.deploy.control_plane import CORE, NAMESPACE, ControlPlane, Resource
from harness.toolchain import call

SLICES = f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices"
BALANCER_ANNOTATION = "test.example/address"
"""A Service asks for its load balancer's address with this annotation, as it does in clouds."""
BALANCER_ADDRESSES = [f"192.0.2.{number}" for number in range(10, 14)]


class Network:
    def __init__(self, api: ControlPlane, bridge: Bridge, hosts: Path) -> None:
        self.bridge = bridge
        self.hosts = hosts
        """The /etc/hosts of everything inside Kubernetes."""
        self.name_services = hosts.with_name("nsswitch.conf")
        """Leaves out DNS, so that an unknown name is not reported as a failed DNS server."""
        self.outside = bridge.remote()
        self._api = api
        self._rules = ""
        self.name_services.write_text("hosts: files\n")
        hosts.touch()
        for file in (hosts, self.name_services):
            file.chmod(0o644)
        bridge.host.ip(*(f"addr add {address}/24 dev eth0" for address in BALANCER_ADDRESSES))

    def sync(self) -> None:
        services = {each["metadata"]["name"]: each for each in self._api.items(f"{CORE}/services")}
        names = ["127.0.0.1 localhost"]
        rules = []
        for part in self._api.items(SLICES):
            service = services.get(part["metadata"]["labels"]["kubernetes.io/service-name"])
            for endpoint in part["endpoints"] or []:
                if service and endpoint["conditions"]["ready"]:
                    names += _names(service, endpoint)
                    rules += _rules(service, endpoint, part["ports"] or [])
        self._write_hosts("\n".join(names) + "\n")
        self._load_rules("\n".join(sorted(rules)))

    def _write_hosts(self, text: str) -> None:
        # The pods have this very file mounted, so overwrite it in place, and never leave it empty.
        with self.hosts.open("r+") as file:
            file.write(text.ljust(self.hosts.stat().st_size, "\n"))

    def _load_rules(self, rules: str) -> None:
        if rules != self._rules:
            chain = f"chain outside {{ type nat hook prerouting priority -100\n{rules}\n}}"
            script = f"add table ip proxy\nflush table ip proxy\ntable ip proxy {{\n{chain}\n}}"
            call([*self.bridge.host.prefix, "nft", script])
            self._rules = rules


def _names(service: Resource, endpoint: Resource) -> list[str]:
    """A Service's name leads straight to its pods here, and not to a virtual address."""
    name = f"{service['metadata']['name']}.{NAMESPACE}.svc"
    [address] = endpoint["addresses"]
    lines = [f"{address} {name}"]
    if service["spec"]["clusterIP"] == "None" and "hostname" in endpoint:
        lines.append(f"{address} {endpoint['hostname']}.{name}")
    return lines


def _rules(service: Resource, endpoint: Resource, targets: list[Resource]) -> list[str]:
    target_ports = {each["name"]: each["port"] for each in targets}
    rules = []
    for port in service["spec"]["ports"]:
        if service["spec"]["type"] == "ClusterIP" or port["name"] not in target_ports:
            continue
        if service["spec"]["type"] == "NodePort":
            match = f"ip daddr {HOST_ADDRESS} tcp dport {port['nodePort']}"
        else:
            address = service["metadata"]["annotations"][BALANCER_ANNOTATION]
            match = f"ip daddr {address} tcp dport {port['port']}"
        rules.append(f"{match} dnat to {endpoint['addresses'][0]}:{target_ports[port['name']]}")
    return rules
