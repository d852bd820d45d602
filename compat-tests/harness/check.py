"""What a suite is made of: checks, and the context that each one runs in."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.broker import Broker, Endpoint, Kafka, Ottla, Settings
from harness.cluster import THREE_NODES, Cluster, NodeSpec, Quorum, new_cluster
from harness.expect import Failure
from harness.jvm import tool_options
from harness.login import Login
from harness.paths import KAFKA
from harness.process import Process, Processes
from harness.shared import Shared


class Context:
    """Starts brokers and programs for one check. The runner ends them all afterwards."""

    def __init__(
        self, name: str, logs: Path, ottla: Path | None, shared: Shared, seed: int
    ) -> None:
        self.logs = logs
        self.processes = Processes(logs)
        self.seed = seed
        self.scratch = logs / "scratch"
        """For a program's own files. Like a broker's data, it is kept only after a failure."""
        self.scratch.mkdir()
        self.label = name.replace("/", "-")
        """Differs between checks. Put it in topic and group names when using `any_broker`."""
        self._ottla = ottla
        self._shared = shared
        self._brokers: list[Broker] = []
        self._clusters: list[Cluster] = []

    def broker(self, settings: Settings | None = None) -> Broker:
        """Starts the broker under test on an empty directory, for this check alone."""
        if self._ottla is None:
            return self.kafka(settings)
        self._shared.close()
        return self._start(Ottla(self._ottla, self.processes, self._data(), settings or {}))

    def any_broker(self) -> Broker:
        """The broker under test with default settings. It may be shared: do not stop it."""
        return self._shared.kafka() if self._ottla is None else self.broker()

    def kafka(self, settings: Settings | None = None) -> Broker:
        """Starts Apache Kafka on an empty directory, whichever broker is under test."""
        self._shared.close()
        return self._start(Kafka(self.processes, self._data(), settings or {}))

    def cluster(
        self,
        nodes: Sequence[NodeSpec] = THREE_NODES,
        settings: Settings | None = None,
        quorum: Quorum = Quorum.VOTERS,
        prepare: Callable[[Cluster], None] = lambda _: None,
    ) -> Cluster:
        """Starts a cluster of the broker under test, for this check alone. Ids count from 1.

        `prepare` may change the nodes before they start.
        """
        cluster = self._new_cluster(self._ottla, nodes, settings or {}, quorum)
        prepare(cluster)
        cluster.start()
        return cluster

    def kafka_cluster(self, nodes: Sequence[NodeSpec], settings: Settings) -> Cluster:
        """Starts a cluster of Apache Kafka for this check alone, whichever broker is under test."""
        cluster = self._new_cluster(None, nodes, settings, Quorum.VOTERS)
        cluster.start()
        return cluster

    def any_cluster(
        self, nodes: Sequence[NodeSpec], settings: Settings, prepare: Callable[[Cluster], None]
    ) -> Cluster:
        """A cluster that may be shared: do not stop it. `prepare` runs only if it is new."""
        return self._shared.cluster(nodes, settings, prepare, self._ottla)

    def any_kafka_cluster(
        self, nodes: Sequence[NodeSpec], settings: Settings, prepare: Callable[[Cluster], None]
    ) -> Cluster:
        """The same of Apache Kafka, whichever broker is under test."""
        return self._shared.cluster(nodes, settings, prepare, None)

    def grow(self, broker: Broker, settings: Settings) -> Cluster:
        """Stops a single broker, and starts it again as the first of three nodes."""
        broker.stop()
        cluster = self._new_cluster(self._ottla, THREE_NODES, settings, Quorum.VOTERS)
        cluster.adopt(broker)
        cluster.start()
        return cluster

    @property
    def ottla(self) -> Path:
        """The binary under test, for a check that is `ottla_only`."""
        if self._ottla is None:
            raise Failure("this check cannot run against Kafka")
        return self._ottla

    def properties(self, name: str, settings: Settings) -> Path:
        """Writes NAME.properties. The values must need no escapes."""
        path = self.scratch / f"{name}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path

    def start_tool(self, name: str, *args: str | Path, login: Login | None = None) -> Process:
        """Starts what Kafka calls kafka-NAME.sh."""
        if login is not None:
            file = self.properties(f"{login.user}-{login.mechanism}", login.java_settings())
            args = ("--command-config", file, *args)
        env = {"KAFKA_OPTS": tool_options()}
        return self.processes.start(name, [KAFKA, "tool", name, *args], env)

    def tool(
        self,
        broker: Endpoint,
        name: str,
        *args: str | Path,
        stdin: str = "",
        login: Login | None = None,
    ) -> str:
        """Runs one of Kafka's tools against `broker`, and returns its standard output."""
        process = self.start_tool(name, "--bootstrap-server", broker.address, *args, login=login)
        process.finish(stdin)
        return process.stdout

    def finish(self) -> None:
        """Ends a check that held: its brokers must still be up, and must stop cleanly."""
        for cluster in self._clusters:
            cluster.stop()
            shutil.rmtree(cluster.data)
        for broker in self._brokers:
            if broker.started:
                broker.stop()
        for broker in self._brokers:
            shutil.rmtree(broker.data)
        shutil.rmtree(self.scratch)

    def _new_cluster(
        self, ottla: Path | None, nodes: Sequence[NodeSpec], settings: Settings, quorum: Quorum
    ) -> Cluster:
        self._shared.close()
        data = self.logs / f"cluster-{len(self._clusters) + 1}"
        self._clusters.append(new_cluster(ottla, self.processes, data, nodes, settings, quorum))
        return self._clusters[-1]

    def _data(self) -> Path:
        return self.logs / f"data-{len(self._brokers) + 1}"

    def _start(self, broker: Broker) -> Broker:
        self._brokers.append(broker)
        broker.start()
        return broker


@dataclass(frozen=True)
class Check:
    name: str
    """A path such as clients/sarama/basics. Any leading part of it selects the check."""
    run: Callable[[Context], None]
    """Raises Failure if the check does not hold."""
    needs: Sequence[Callable[[], object]] = ()
    """Fetches and builds. They run ahead on another thread, and do not count against `seconds`."""
    seconds: int = 240
    parts: Sequence[str] = ()
    """The names to list in place of `name`, when one run covers several selectable cases."""
    ottla_only: bool = False
    """Kafka has nothing like it, so a run against Kafka leaves it out, and says so."""
