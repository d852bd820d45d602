"""A cluster of ottla or Apache Kafka nodes, which can be stopped, killed and added one by one."""

import base64
import http.client
import shutil
import signal
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from pathlib import Path

from harness.broker import Broker, Settings, free_port, stop_together, wait_until_ready
from harness.expect import expect, expect_match
from harness.paths import KAFKA
from harness.process import Command, Process, Processes


class Roles(Flag):
    BROKER = auto()
    CONTROLLER = auto()
    BOTH = BROKER | CONTROLLER


class Quorum(Enum):
    """The setting that tells nodes where the controllers are."""

    VOTERS = "controller.quorum.voters"
    BOOTSTRAP_SERVERS = "controller.quorum.bootstrap.servers"


@dataclass(frozen=True)
class NodeSpec:
    roles: Roles = Roles.BOTH
    host: str = "127.0.0.1"
    """Every listener binds this address. The harness must be able to reach it."""
    prefix: Command = ()
    """Goes before the node's command, as `ip netns exec NAME` does. It must exec the rest."""
    settings: Settings = field(default_factory=dict)
    """For this node alone. They win over the cluster's."""
    listeners: Sequence[str] = ("PLAINTEXT",)
    """The names of a broker's listeners. The first is at the node's `address`."""


THREE_NODES = (NodeSpec(),) * 3
PROMPT_GROUPS = {"group.initial.rebalance.delay.ms": "0"}
"""A cluster otherwise holds each new group for three seconds."""


class Node(Broker):
    """Keeps its id, host, ports and data directory for life."""

    product: str

    def __init__(self, processes: Processes, data: Path, node_id: int, spec: NodeSpec) -> None:
        super().__init__(processes, data, {})
        self.id = node_id
        self.name = f"{self.product}-{node_id}"
        self.roles = spec.roles
        self.host = spec.host
        self.address = f"{self.host}:{self.port}"
        self.controller_port = free_port()
        self._spec = spec
        self._more_listeners = [f"{n}://{self.host}:{free_port()}" for n in spec.listeners[1:]]

    @property
    def controller_address(self) -> str:
        return f"{self.host}:{self.controller_port}"

    @property
    def directory_id(self) -> str:
        return meta_property(self.data, "directory.id")

    def configure(self, cluster_settings: Settings) -> None:
        first = f"{self._spec.listeners[0]}://{self.address}"
        listeners = {
            Roles.BROKER: ",".join([first, *self._more_listeners]),
            Roles.CONTROLLER: f"CONTROLLER://{self.controller_address}",
        }
        self.settings = {
            "node.id": str(self.id),
            "listeners": ",".join(listeners[role] for role in self.roles),
            "controller.listener.names": "CONTROLLER",
            **cluster_settings,
            **self._spec.settings,
        }
        if self.roles != Roles.BOTH:
            self.settings["process.roles"] = str(self.roles.name).lower()

    def wipe(self) -> None:
        """Leaves the node with a blank disk."""
        expect(not self.started, f"{self.name} is still started")
        shutil.rmtree(self.data)
        self.data.mkdir()


class OttlaNode(Node):
    product = "ottla"
    clean_exit_status = 0

    def __init__(
        self, binary: Path, processes: Processes, data: Path, node_id: int, spec: NodeSpec
    ) -> None:
        super().__init__(processes, data, node_id, spec)
        self.http_port = free_port()
        self._binary = binary

    def _command(self) -> Command:
        flags: Command = ["--data-dir", self.data, "--http-listen", f"{self.host}:{self.http_port}"]
        return [*self._spec.prefix, self._binary, "serve", *flags]

    def _is_ready(self, process: Process) -> bool:
        """A broker is ready once it is unfenced and back in the ISR of its partitions."""
        with closing(http.client.HTTPConnection(self.host, self.http_port, timeout=5)) as server:
            try:
                server.request("GET", "/readyz")
                return server.getresponse().status == http.client.OK
            except (OSError, http.client.HTTPException):
                return False


class KafkaNode(Node):
    product = "kafka"
    clean_exit_status = 128 + signal.SIGTERM

    def __init__(
        self, cluster_id: str, processes: Processes, data: Path, node_id: int, spec: NodeSpec
    ) -> None:
        super().__init__(processes, data, node_id, spec)
        self.format_flags = ["--cluster-id", cluster_id]

    def _command(self) -> Command:
        return [*self._spec.prefix, KAFKA, "node", "--dir", self.data, *self.format_flags]

    def _is_ready(self, process: Process) -> bool:
        """A broker is ready once it is unfenced. It may still be outside the ISR."""
        return "Kafka Server started" in process.stderr


class Cluster(ABC):
    """The controllers among the first nodes are the first voters."""

    def __init__(
        self,
        processes: Processes,
        data: Path,
        specs: Sequence[NodeSpec],
        settings: Settings,
        quorum: Quorum,
    ) -> None:
        self.data = data
        """Holds each node's data directory."""
        self._processes = processes
        self.nodes = [self._new_node(node_id, spec) for node_id, spec in enumerate(specs, 1)]
        self._quorum = quorum
        self._settings = dict(settings)
        self._configure()

    @abstractmethod
    def _new_node(self, node_id: int, spec: NodeSpec) -> Node: ...

    def adopt(self, broker: Broker) -> None:
        """Makes a stopped single broker node 1, on the same directory and port."""
        first = self.node(1)
        first.data, first.port, first.address = broker.data, broker.port, broker.address
        self._configure()

    def _configure(self) -> None:
        controllers = ",".join(
            f"{node.id}@" * (self._quorum is Quorum.VOTERS) + node.controller_address
            for node in self.controllers
        )
        self._settings[self._quorum.value] = controllers
        for node in self.nodes:
            node.configure(self._settings)

    @property
    def brokers(self) -> list[Node]:
        return [node for node in self.nodes if Roles.BROKER in node.roles]

    @property
    def controllers(self) -> list[Node]:
        return [node for node in self.nodes if Roles.CONTROLLER in node.roles]

    @property
    def running(self) -> list[Node]:
        """The nodes that are meant to be running."""
        return [node for node in self.nodes if node.started]

    @property
    def address(self) -> str:
        """A bootstrap list of all brokers, whether they are running or not."""
        return ",".join(node.address for node in self.brokers)

    def node(self, node_id: int) -> Node:
        return {node.id: node for node in self.nodes}[node_id]

    def add(self, spec: NodeSpec) -> Node:
        """Starts a blank node with the next id. As a controller, it is only an observer."""
        node = self.enrol(spec)
        node.start()
        return node

    def enrol(self, spec: NodeSpec) -> Node:
        """Like `add`, but leaves the start to the caller."""
        node = self._new_node(len(self.nodes) + 1, spec)
        node.configure(self._settings)
        self.nodes.append(node)
        return node

    def start(self) -> None:
        """Starts every node that is down, all at once, since none is ready without a quorum."""
        for node in self.nodes:
            if not node.started:
                node.launch()
        wait_until_ready(self.nodes)

    def stop(self) -> None:
        """Sends SIGTERM to every running node, controllers last, and requires clean exits."""
        stop_together([node for node in self.running if node.roles == Roles.BROKER])
        stop_together(self.running)

    def kill(self) -> None:
        for node in self.running:
            node.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def expect_running(self) -> None:
        for node in self.running:
            node.process.expect_running()


class OttlaCluster(Cluster):
    def __init__(
        self,
        binary: Path,
        processes: Processes,
        data: Path,
        specs: Sequence[NodeSpec],
        settings: Settings,
        quorum: Quorum,
    ) -> None:
        self._binary = binary
        super().__init__(processes, data, specs, settings, quorum)

    def _new_node(self, node_id: int, spec: NodeSpec) -> Node:
        return OttlaNode(self._binary, self._processes, self.data / str(node_id), node_id, spec)


class KafkaCluster(Cluster):
    """Sets what ottla has by default, and formats each blank disk."""

    def __init__(
        self,
        processes: Processes,
        data: Path,
        specs: Sequence[NodeSpec],
        settings: Settings,
        quorum: Quorum,
    ) -> None:
        self._cluster_id = _random_id()
        replicas = min(3, sum(Roles.BROKER in spec.roles for spec in specs))
        min_in_sync = 2 if replicas == 3 else 1
        defaults = {
            "process.roles": "broker,controller",
            "default.replication.factor": str(replicas),
            "offsets.topic.replication.factor": str(replicas),
            "transaction.state.log.replication.factor": str(replicas),
            "min.insync.replicas": str(min_in_sync),
            "transaction.state.log.min.isr": str(min_in_sync),
            "share.coordinator.state.topic.replication.factor": str(replicas),
            "share.coordinator.state.topic.min.isr": str(min_in_sync),
            "share.coordinator.state.topic.num.partitions": "3",
        }
        super().__init__(processes, data, specs, {**defaults, **settings}, quorum)
        if quorum is Quorum.BOOTSTRAP_SERVERS:
            self._name_first_voters()

    def _name_first_voters(self) -> None:
        voters = [f"{n.id}@{n.controller_address}:{_random_id()}" for n in self.controllers]
        for node in self.controllers:
            assert isinstance(node, KafkaNode)
            node.format_flags += ["--initial-controllers", ",".join(voters)]

    def _new_node(self, node_id: int, spec: NodeSpec) -> Node:
        return KafkaNode(self._cluster_id, self._processes, self.data / str(node_id), node_id, spec)

    def adopt(self, broker: Broker) -> None:
        """Kafka cannot change a list of voters, but KIP-853 lets controllers join by themselves."""
        self._cluster_id = meta_property(broker.data, "cluster.id")
        for node in self.nodes:
            assert isinstance(node, KafkaNode)
            node.format_flags = ["--cluster-id", self._cluster_id]
        self.node(1).controller_port = int((broker.data / "controller.port").read_text())
        del self._settings[self._quorum.value]
        self._quorum = Quorum.BOOTSTRAP_SERVERS
        self._settings["controller.quorum.auto.join.enable"] = "true"
        super().adopt(broker)

    def stop(self) -> None:
        """Kills instead: the last brokers would wait for minutes on the quorum that has gone."""
        self.kill()


def new_cluster(
    ottla: Path | None,
    processes: Processes,
    data: Path,
    specs: Sequence[NodeSpec],
    settings: Settings,
    quorum: Quorum = Quorum.VOTERS,
) -> Cluster:
    """A cluster of `ottla`, or of Apache Kafka if that is None. It is not started."""
    if ottla is None:
        return KafkaCluster(processes, data, specs, settings, quorum)
    return OttlaCluster(ottla, processes, data, specs, settings, quorum)


def meta_property(data: Path, key: str) -> str:
    return expect_match(rf"^{key}=(.+)$", (data / "meta.properties").read_text())[1]


def _random_id() -> str:
    """A UUID as Kafka writes it, but with no dash, which a tool could take for an option."""
    return base64.b64encode(uuid.uuid4().bytes, b"AB").decode().rstrip("=")
