"""Reads partition metadata from a cluster. It uses kcat, which starts fast enough for polling."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from harness.broker import Endpoint
from harness.cluster import Cluster
from harness.expect import Failure, wait_until
from harness.login import Login, kcat_flags
from harness.toolchain import call


@dataclass(frozen=True)
class Partition:
    topic: str
    index: int
    leader: int
    replicas: list[int]
    isr: list[int]

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.index}"

    def in_sync_on(self, *node_ids: int) -> bool:
        """Whether exactly these nodes are the replicas, and all of them are in the ISR."""
        return sorted(self.replicas) == sorted(self.isr) == sorted(node_ids)


def partitions(broker: Endpoint, login: Login | None = None) -> list[Partition]:
    """Returns the partitions of all topics, including internal ones."""
    flags = kcat_flags(login.librdkafka_settings()) if login else []
    metadata = json.loads(call(["kcat", "-b", broker.address, *flags, "-L", "-J", "-m", "30"]))
    return [
        Partition(
            topic["topic"],
            each["partition"],
            each["leader"],
            [replica["id"] for replica in each["replicas"]],
            [replica["id"] for replica in each["isrs"]],
        )
        for topic in metadata["topics"]
        for each in topic["partitions"]
    ]


def wait_for_partitions(
    cluster: Cluster, holds: Callable[[Partition], bool], what: str, login: Login | None = None
) -> None:
    """Waits until every running broker says that `holds` is true of every partition."""
    exceptions: list[Partition] = []

    def agreed() -> bool:
        cluster.expect_running()
        for node in cluster.brokers:
            if node.started:
                found = partitions(node, login)
                exceptions[:] = [each for each in found if not holds(each)]
                if exceptions or not found:
                    return False
        return True

    try:
        wait_until(agreed, what)
    except Failure as failure:
        raise Failure("\n".join(map(str, [failure, *exceptions[:5]]))) from failure
