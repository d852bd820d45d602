"""A cluster whose security is changed one node at a time, under writes that are audited."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.broker import Settings, free_port
from harness.certificates import Authority, Identity
from harness.check import Context
from harness.cluster import THREE_NODES, Node, NodeSpec, Quorum, Roles, new_cluster
from harness.expect import expect, expect_equal
from harness.login import SCRAM_512, jaas
from harness.matrix import LIBRDKAFKA
from harness.process import Process, wait_while_running

TOPIC = "rolling"
PARTITIONS = 6
OPEN, SECURED = "OPEN", "SECURED"
"""The names of the brokers' listeners. A controller's have CONTROLLER_ in front."""
ADMIN_PASSWORD = "admin-secret"
NODE_LOGIN = {"username": "node", "password": "first-secret", "user_node": "first-secret"}
AUTHORIZER = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
LONGEST_STALL_SECONDS = 5
"""Below the 9 s after which a broker is fenced, and the 30 s after which it leaves the ISR."""
PROGRESS = 3 * PARTITIONS


@dataclass(frozen=True)
class Stage:
    """What every node's settings say once a roll is over."""

    listeners: Sequence[str] = (SECURED,)
    """The nodes connect to each other on the first."""
    login: Settings = field(default_factory=lambda: NODE_LOGIN)
    """The JAAS options, apart from the user `admin`."""
    more: Settings = field(default_factory=dict)


class RollingCluster:
    """The nodes, and the writers whose records `finish` accounts for."""

    def __init__(
        self,
        context: Context,
        protocol: str,
        mechanism: str = SCRAM_512,
        specs: Sequence[NodeSpec] = THREE_NODES,
        quorum: Quorum = Quorum.VOTERS,
    ) -> None:
        self._context = context
        self._protocol = protocol
        self._mechanism = mechanism
        self._quorum = quorum
        data = context.scratch / "cluster"
        self.cluster = new_cluster(context.ottla, context.processes, data, specs, {}, quorum)
        self.nodes = self.cluster.nodes
        names = [prefix + name for prefix in ("", "CONTROLLER_") for name in (OPEN, SECURED)]
        self._ports = {(node.id, name): free_port() for node in self.nodes for name in names}
        self.authority = Authority(context.scratch / "first-ca")
        self.trusted = self.authority.certificate
        self.certificates = {node.id: self.authority.issue(f"n{node.id}") for node in self.nodes}
        self.admin: Identity = self.authority.issue("admin")
        self._writers: list[Process] = []

    def address(self, node: Node, listener: str) -> str:
        return f"{node.host}:{self._ports[node.id, listener]}"

    def settings(self, node: Node, stage: Stage) -> dict[str, str]:
        for_controllers = [f"CONTROLLER_{name}" for name in stage.listeners]
        # The order of `listeners` never changes, so that only the other settings can pick one.
        bound = sorted(stage.listeners) if Roles.BROKER in node.roles else []
        bound += sorted(for_controllers) if Roles.CONTROLLER in node.roles else []
        controllers = [
            f"{each.id}@" * (self._quorum is Quorum.VOTERS) + self.address(each, for_controllers[0])
            for each in self.cluster.controllers
        ]
        protocols = {OPEN: "PLAINTEXT", SECURED: self._protocol}
        settings = {
            "node.id": str(node.id),
            "process.roles": ",".join(str(role.name).lower() for role in node.roles),
            "listeners": ",".join(f"{name}://{self.address(node, name)}" for name in bound),
            "listener.security.protocol.map": ",".join(
                f"{name}:{value},CONTROLLER_{name}:{value}" for name, value in protocols.items()
            ),
            "inter.broker.listener.name": stage.listeners[0],
            "controller.listener.names": ",".join(for_controllers),
            self._quorum.value: ",".join(controllers),
        }
        if SECURED in stage.listeners:
            settings |= self._security(node, stage)
        return settings | dict(stage.more)

    def _security(self, node: Node, stage: Stage) -> dict[str, str]:
        settings = {"super.users": "User:admin"}
        if self._protocol.endswith("SSL"):
            settings["ssl.keystore.location"] = str(self.certificates[node.id].pem())
            settings["ssl.truststore.location"] = str(self.trusted)
        if self._protocol == "SSL":
            settings["ssl.client.auth"] = "required"
            users = ["admin", *(f"n{each.id}" for each in self.nodes)]
            settings["super.users"] = ";".join(f"User:CN={user}" for user in users)
        else:
            settings["sasl.enabled.mechanisms"] = self._mechanism
            options = {**stage.login, "user_admin": ADMIN_PASSWORD}
            settings["sasl.jaas.config"] = jaas(self._mechanism, **options)
        return settings

    def start(self, stage: Stage) -> None:
        """Starts all nodes that are down."""
        for node in self.nodes:
            node.settings = self.settings(node, stage)
        self.cluster.start()

    def roll(self, stage: Stage) -> None:
        self.roll_with(lambda node: self.settings(node, stage))

    def roll_with(self, settings: Callable[[Node], dict[str, str]]) -> None:
        """Restarts each running node with new settings, and waits until it is ready again."""
        for node in self.cluster.running:
            node.stop()
            node.settings = settings(node)
            node.start()
            self.expect_progress(f"after {node.name} came back")

    def ottla(self, listener: str, *args: str, stdin: str = "") -> str:
        """Runs a client command as `admin`."""
        settings = {"security.protocol": "PLAINTEXT" if listener == OPEN else self._protocol}
        if listener == SECURED and self._protocol.endswith("SSL"):
            settings["ssl.truststore.location"] = str(self.trusted)
            settings["ssl.keystore.location"] = str(self.admin.pem())
        if listener == SECURED and self._protocol.startswith("SASL"):
            login = jaas(self._mechanism, username="admin", password=ADMIN_PASSWORD)
            settings |= {"sasl.mechanism": self._mechanism, "sasl.jaas.config": login}
        file = self._context.properties("admin", settings)
        flags = [f"--bootstrap-server={self._bootstrap(listener)}", f"--command-config={file}"]
        process = self._context.processes.start("command", [self._context.ottla, *args, *flags])
        process.finish(stdin)
        return process.stdout

    def create_topic(self, listener: str) -> None:
        self.ottla(listener, "topic", "create", TOPIC, "--partitions", str(PARTITIONS))

    def write_through(self, listener: str) -> None:
        """Starts a writer on `listener`, and then ends the one before it."""
        self._writers.append(self._client(listener, "write", f"writer{len(self._writers)}"))
        self.expect_progress(f"on {listener}")
        for writer in self._writers[-2:-1]:
            writer.finish()

    def expect_progress(self, when: str) -> None:
        writer = self._writers[-1]
        goal = len(writer.lines()) + PROGRESS
        processes = [writer, *(node.process for node in self.cluster.running)]
        wait_while_running(processes, lambda: len(writer.lines()) >= goal, f"writes {when}")

    def finish(self) -> None:
        """Requires that no send failed or stalled, and that each is stored once and in order."""
        self._writers[-1].finish()
        reader = self._client(SECURED, "read")
        reader.finish()
        # The sort is stable, so a writer's records of a partition stay in their stored order.
        stored = sorted(reader.lines(), key=lambda line: line.partition("-")[0])
        acknowledged = [line.rpartition(" ") for each in self._writers for line in each.lines()]
        expect_equal(stored, sorted(record for record, _, _ in acknowledged), "the stored records")
        stall = max(float(seconds) for _, _, seconds in acknowledged)
        expect(stall < LONGEST_STALL_SECONDS, f"a send took {stall:.1f} s")
        self.cluster.stop()

    def _bootstrap(self, listener: str) -> str:
        return ",".join(self.address(n, listener) for n in self.cluster.brokers if n.started)

    def _client(self, listener: str, verb: str, *args: str) -> Process:
        settings = {"bootstrap.servers": self._bootstrap(listener)}
        if listener == SECURED:
            settings["security.protocol"] = self._protocol
        if listener == SECURED and self._protocol.endswith("SSL"):
            settings["ssl.ca.location"] = str(self.trusted)
            settings["ssl.key.location"] = str(self.admin.key)
            settings["ssl.certificate.location"] = str(self.admin.certificate)
        if listener == SECURED and self._protocol.startswith("SASL"):
            settings["sasl.mechanism"] = self._mechanism
            settings |= {"sasl.username": "admin", "sasl.password": ADMIN_PASSWORD}
        python = LIBRDKAFKA.build().command[0]
        program = Path(__file__).with_name("rolling_program.py")
        # Without -P, the modules in this directory would shadow those of the standard library.
        command = [python, "-P", program, json.dumps(settings), verb, TOPIC, *args]
        return self._context.processes.start(verb, command)


def with_authorizer(stage: Stage) -> Stage:
    return replace(stage, more={**stage.more, **AUTHORIZER})


def wait_for_log(node: Node, text: str) -> None:
    what = f"{node.name} to log {text!r}"
    wait_while_running([node.process], lambda: text in node.process.stderr, what, seconds=30)
