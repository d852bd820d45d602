"""Three nodes with default settings on a private network, and ways to watch them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from harness.broker import Settings
from harness.check import Context
from harness.cluster import Cluster, Node
from harness.expect import Failure, wait_until
from harness.faults import wire
from harness.faults.network import Network, private_network
from harness.process import Process

NODES = 3
RECOVERY_SECONDS = 120
ASK_INTERVAL_SECONDS = 0.2


class Testbed:
    """The cluster and its clients. Every wait fails at once if a node or client exits by itself."""

    def __init__(self, cluster: Cluster, network: Network) -> None:
        self.cluster = cluster
        self.network = network
        self.clients: list[Process] = []
        """The client processes that are expected to be running."""

    def hold(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._expect_running()
            time.sleep(min(left, 0.1))

    def wait(self, obstacle: Callable[[], object], what: str) -> None:
        """Waits until `obstacle` returns a false value.

        On a timeout, the failure shows the last value that it returned.
        """
        deadline = time.monotonic() + RECOVERY_SECONDS
        while True:
            self._expect_running()
            try:
                found = obstacle()
            except wire.NoAnswer as error:
                found = error
            if not found:
                return
            if time.monotonic() > deadline:
                raise Failure(f"waited {RECOVERY_SECONDS} s for {what}: {str(found)[:1000]}")
            time.sleep(ASK_INTERVAL_SECONDS)

    def wait_until_ready(self) -> None:
        nodes = self.cluster.nodes
        self.wait(lambda: [n.name for n in nodes if not n.is_ready()], "the nodes to be ready")
        self.wait(lambda: self.controller() is None, "an active controller")

    def wait_until_healthy(self) -> None:
        def degraded() -> list[wire.Partition]:
            views = (each for node in self.cluster.nodes for each in wire.partitions(node))
            return [each for each in views if each.leader < 0 or len(each.in_sync) < NODES]

        self.wait_until_ready()
        self.wait(degraded, "every node to see a leader and a full ISR in every partition")

    def create_topic(self, topic: str, leaders: Sequence[Node]) -> list[str]:
        """Creates a topic with one partition led by each of `leaders`, replicated on all nodes.

        Returns the partitions' names.
        """
        nodes = self.cluster.nodes
        replicas = [[first.id, *(n.id for n in nodes if n is not first)] for first in leaders]
        wire.create_topic(nodes[0], topic, replicas)
        names = [f"{topic}-{number}" for number in range(len(leaders))]

        def unaware() -> list[str]:
            return [n.name for n in nodes if set(names) - {p.name for p in wire.partitions(n)}]

        self.wait(unaware, f"every node to know {topic}")
        return names

    def controller(self) -> Node | None:
        for node in self.cluster.running:
            with suppress(wire.NoAnswer, KeyError):
                return self.cluster.node(wire.quorum_state(node).controller_id)
        return None

    def leaders(self) -> dict[str, int]:
        """Returns each partition's leader id, according to the first node that responds."""
        for node in self.cluster.running:
            with suppress(wire.NoAnswer):
                return {each.name: each.leader for each in wire.partitions(node)}
        return {}

    def stable_ends(self) -> dict[str, int]:
        """Waits until no partition has an open transaction, and returns the end offsets."""
        ends: dict[str, int] = {}

        def hanging() -> list[str]:
            ends.update(self._ends(committed=False))
            stable = self._ends(committed=True)
            return [
                f"{p} stops at {at} of {ends.get(p)}"
                for p, at in stable.items()
                if at != ends.get(p)
            ]

        self.wait(hanging, "the last stable offsets to reach the end")
        return ends

    def wait_for_growth(self, partitions: Sequence[str]) -> None:
        first: dict[str, int] = {}

        def still() -> list[str]:
            ends = self._ends(committed=False)
            return [each for each in partitions if ends[each] <= first.setdefault(each, ends[each])]

        self.wait(still, "new records in every partition")

    def release(self, client: Process, stdin: str = "") -> None:
        """Writes and closes the client's input, and waits until it has finished."""
        client.expect_running()
        self.clients.remove(client)
        client.write(stdin)
        client.close_input()

        def finished() -> bool:
            self._expect_running()
            return not client.running

        wait_until(finished, f"{client.name} to finish", RECOVERY_SECONDS)
        client.wait(f"{client.name} to finish")

    def _ends(self, *, committed: bool) -> dict[str, int]:
        ends = {}
        for each in wire.partitions(self.cluster.nodes[0]):
            if each.leader < 0:
                raise wire.NoAnswer(f"{each.name} has no leader")
            leader = self.cluster.node(each.leader)
            ends[each.name] = wire.end_offset(leader, each, committed=committed)
        return ends

    def _expect_running(self) -> None:
        self.cluster.expect_running()
        for client in self.clients:
            client.expect_running()


@contextmanager
def testbed(context: Context, settings: Settings | None = None) -> Iterator[Testbed]:
    with private_network(NODES) as network:
        bed = Testbed(context.cluster(network.nodes, settings), network)
        yield bed
        # Stop the nodes before the network is deleted, because a clean shutdown needs it.
        bed.cluster.stop()
