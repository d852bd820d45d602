"""Shares between checks what is too slow to start for each: Apache Kafka, and any cluster."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.broker import Broker, Kafka, Settings
from harness.cluster import Cluster, NodeSpec, new_cluster
from harness.paths import LOGS
from harness.process import Processes


class Shared:
    """Keeps one broker or one cluster running, for as long as consecutive checks ask for it."""

    def __init__(self, ottla: Path | None) -> None:
        self._ottla = ottla
        self._logs = LOGS
        self._processes: Processes | None = None
        self._broker: Broker | None = None
        self._cluster: Cluster | None = None
        self._cluster_plan: tuple[Sequence[NodeSpec], Settings, Path | None] | None = None

    def kafka(self) -> Broker:
        if self._broker is None:
            broker = Kafka(self._begin("shared"), self._logs / "data", {})
            broker.start()
            self._broker = broker
        return self._broker

    def cluster(
        self,
        nodes: Sequence[NodeSpec],
        settings: Settings,
        prepare: Callable[[Cluster], None],
        ottla: Path | None,
    ) -> Cluster:
        """Returns a cluster of `ottla`, or of Apache Kafka if that is None.

        The running cluster is reused if it matches, and `prepare` runs only on a new one.
        """
        if self._cluster is None or (nodes, settings, ottla) != self._cluster_plan:
            processes = self._begin("shared-cluster")
            data = self._logs / "data"
            self._cluster = new_cluster(ottla, processes, data, nodes, settings)
            self._cluster_plan = nodes, settings, ottla
            self._cluster.start()
            prepare(self._cluster)
        return self._cluster

    def give_up_cluster(self, logs: Path) -> None:
        """After a failure: moves the cluster's output and data to `logs`, and uses it no more."""
        if self._cluster is not None and self._processes is not None:
            self._processes.kill_all()
            self._logs.rename(logs / self._logs.name)
            self.close()

    def close(self) -> None:
        if self._processes is not None:
            self._processes.kill_all()
            shutil.rmtree(self._logs / "data", ignore_errors=True)
        self._processes = self._broker = self._cluster = None

    def _begin(self, name: str) -> Processes:
        self.close()
        self._logs = LOGS / ("kafka" if self._ottla is None else "ottla") / name
        shutil.rmtree(self._logs, ignore_errors=True)
        self._processes = Processes(self._logs)
        return self._processes
