"""A cluster with a ledger of what it has acknowledged, and the assertions that checks share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from harness.broker import Settings
from harness.check import Context
from harness.cluster import THREE_NODES, Node, NodeSpec, Quorum
from harness.expect import Failure, expect, expect_equal
from harness.process import Process, wait_while_running
from harness.suites.cluster.identity import view
from harness.suites.cluster.movable import MovableCluster
from harness.suites.disks.batches import parse
from harness.suites.disks.client import LEADER_NOT_AVAILABLE, Client, Place, retrying
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.wire import Closed, Refused

T = TypeVar("T")

SETTINGS = {
    "broker.heartbeat.interval.ms": "200",
    "broker.session.timeout.ms": "3000",
    # The checks require that no leader changes, also soon after a restart.
    "auto.leader.rebalance.enable": "false",
}
SECONDS = 30
"""The time limit for each thing that a check waits for."""
ROUNDS = 5
"""How many records `write` adds to each topic."""


@dataclass(frozen=True)
class Outlook:
    """A snapshot of the cluster's state, which must not change while the cluster is undisturbed."""

    quorum: view.QuorumState
    metadata: dict[int, view.Metadata]
    """The Metadata response of each broker, by node id."""


class Deployment:
    """A cluster with one single-partition topic per broker, which is its preferred leader."""

    def __init__(
        self,
        context: Context,
        name: str = "production",
        settings: Settings | None = None,
        specs: Sequence[NodeSpec] = THREE_NODES,
        quorum: Quorum = Quorum.VOTERS,
    ) -> None:
        self.name = name
        self.cluster = MovableCluster(
            context, name, {**SETTINGS, **(settings or {})}, specs, quorum
        )
        self.ledger = Ledger()
        self.places = [Place(f"led-by-{node.id}") for node in self.cluster.brokers]

    def begin(self) -> None:
        """Starts a new cluster, and writes the first records."""
        self.cluster.start()
        ids = [node.id for node in self.cluster.brokers]
        self.wait(lambda: sorted(view.metadata(self._any_broker()).addresses) == ids, "brokers")
        for first, place in enumerate(self.places):
            with Client(self._any_broker().port) as client:
                client.create_topic(place.topic, replicas=ids[first:] + ids[:first])
        self.wait_until_in_sync()
        self.write()

    def add_topic(self, topic: str) -> None:
        ids = [node.id for node in self.cluster.brokers]
        with Client(self._any_broker().port) as client:
            client.create_topic(topic, replicas=ids)
        self.places.append(Place(topic))

    def write(self) -> None:
        """Writes records to every topic, and retries after a retriable error as a client does."""
        for _ in range(ROUNDS):
            for place in self.places:
                retrying(partial(self.write_once, place))

    def write_once(self, place: Place) -> None:
        self._ask_leader(place, lambda client: self.ledger.write(client, place))

    def wait_until_in_sync(self) -> None:
        """Waits until the running brokers agree on the leaders, and every ISR is exactly those
        brokers.
        """
        addresses = {node.id: node.address for node in self.running_brokers}
        topics = {place.topic for place in self.places}
        reports: list[view.Metadata] = []

        def in_sync() -> bool:
            reports[:] = map(view.metadata, self.running_brokers)
            first = reports[0]
            return (
                all(report == first for report in reports)
                and (first.addresses, set(first.topics)) == (addresses, topics)
                and all(state.isr == list(addresses) for state in first.topics.values())
            )

        try:
            self.wait(in_sync, f"{sorted(topics)} to be in sync on {addresses}")
        except Failure as failure:
            raise Failure("\n".join(map(str, [failure, *reports]))) from failure

    def controller_id(self) -> int:
        return retrying(partial(view.quorum, self._any_broker())).leader

    def outlook(self) -> Outlook:
        reports = {node.id: view.metadata(node) for node in self.running_brokers}
        return Outlook(retrying(partial(view.quorum, self._any_broker())), reports)

    def expect_undisturbed(self, before: Outlook) -> None:
        """Requires that the state still equals `before`, and that each topic takes a write."""
        self.cluster.expect_running()
        now = self.outlook()
        for node_id, report in before.metadata.items():
            expect_equal(now.metadata[node_id], report, f"the metadata of {self.name}-{node_id}")
        expect_equal(now.quorum, before.quorum, f"the quorum of {self.name}")
        for place in self.places:
            self.write_once(place)

    def watch_until(
        self, before: Outlook, condition: Callable[[], bool], what: str, seconds: int = SECONDS
    ) -> None:
        """Waits for `condition`, and requires that this cluster stays undisturbed meanwhile."""

        def holds() -> bool:
            reached = condition()
            self.expect_undisturbed(before)
            return reached

        self.wait(holds, what, seconds)

    def finish(self) -> None:
        """Requires that every acknowledged record is served, and is on every broker's disk."""
        self.wait_until_in_sync()
        self.write()
        for place in self.places:
            retrying(partial(self._ask_leader, place, partial(self._verify, place)))
        self.wait_until_in_sync()
        # Kill the nodes to save time: if all get SIGTERM, the last may wait 5 s for a controller.
        self.cluster.kill()
        for node in self.cluster.brokers:
            for place in self.places:
                self._expect_on_disk(node, place)

    @property
    def running_brokers(self) -> list[Node]:
        return [node for node in self.cluster.brokers if node.started]

    def _verify(self, place: Place, client: Client) -> None:
        self.ledger.verify(client, place)

    def _expect_on_disk(self, node: Node, place: Place) -> None:
        segments = sorted((node.data / str(place)).glob("*.log"))
        stored = {each.offset: each.value for path in segments for each in parse(path.read_bytes())}
        lacking = [
            at for at, value in self.ledger.records[place].items() if stored.get(at) != value
        ]
        expect(not lacking, f"{node.name} is in sync on {place}, but lacks offsets {lacking[:10]}")

    def _ask_leader(self, place: Place, request: Callable[[Client], T]) -> T:
        state = view.metadata(self._any_broker()).topics.get(place.topic)
        if state is None or state.leader not in (node.id for node in self.running_brokers):
            raise Refused(f"Metadata for {place}", LEADER_NOT_AVAILABLE)
        with Client(self.cluster.node(state.leader).port) as client:
            return request(client)

    def _any_broker(self) -> Node:
        return self.running_brokers[0]

    def wait(self, condition: Callable[[], bool], what: str, seconds: int = SECONDS) -> None:
        processes = [node.process for node in self.cluster.running]
        wait_while_running(processes, condition, what, seconds)


def metadata_if_serving(node: Node) -> view.Metadata | None:
    """Returns the node's Metadata response, or None if the node is not ready or not listening."""
    try:
        return view.metadata(node) if node.is_ready() else None
    except Closed:
        return None


def complaint(process: Process, pattern: str) -> str | None:
    """Returns the first warning, error or exit message of `process` that matches `pattern`.

    File paths in a line are ignored for the match.
    """
    for line in process.stderr.splitlines():
        words = re.sub(r"(?<!\S)/\S+", "", line)
        if re.search(r"^ottla: |\b(WARN|ERROR)\b", line) and re.search(pattern, words, re.I):
            return line
    return None


def expect_explained_exit(node: Node, pattern: str) -> None:
    process = node.process
    node.expect_exit()
    expect(complaint(process, pattern) is not None, f"{node.name} exited without {pattern!r}")
