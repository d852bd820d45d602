"""The clusters of one check, which share its store, and what they say about their tiers."""

import http.client
import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from enum import IntEnum
from pathlib import Path

from harness.broker import Settings, stop_together, wait_until_ready
from harness.check import Context
from harness.cluster import NodeSpec
from harness.metadata import Partition, partitions
from harness.process import Command
from harness.suites.cluster.movable import MovableCluster, MovableNode
from harness.suites.commands.program import Program, expect_soon
from harness.suites.commands.site import PATIENCE
from harness.suites.disks.client import NOT_LEADER, Client, Place, retrying
from harness.suites.disks.filesystems import MIB
from harness.suites.disks.server import ending_on_failure
from harness.suites.disks.wire import Refused, unsigned_varint
from harness.suites.tiering.seaweed import clean_environment
from harness.suites.tiering.store import Store

SETTINGS = {
    "remote.log.manager.task.interval.ms": "200",
    "remote.storage.upload.delay.ms": "1000",
    "remote.storage.request.timeout.ms": "3000",
    "log.retention.check.interval.ms": "200",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "log.disk.ballast.bytes": "0",
}
TIERED = {
    "remote.storage.enable": "true",
    "segment.bytes": str(MIB),
    "local.retention.bytes": "1",
}
"""The settings of a topic whose closed segments leave the disk as soon as they may."""

_LIST_OFFSETS = 2
_OFFSET_NOT_AVAILABLE = 78


class Offset(IntEnum):
    """The special timestamps of ListOffsets."""

    LATEST = -1
    EARLIEST = -2
    EARLIEST_LOCAL = -4
    LATEST_TIERED = -5


class StoreProgram(Program):
    """Runs ottla's commands with the store's keys and endpoint in their environment."""

    def __init__(self, context: Context, store: Store, *flags: str) -> None:
        super().__init__(context, *flags)
        self._environment = store.environment()

    def command(self, *args: str | Path) -> Command:
        return [*self._environment, *super().command(*args)]


class Site:
    """A cluster of one or more nodes."""

    def __init__(self, context: Context, store: Store, nodes: Sequence[MovableNode]) -> None:
        self.context = context
        self.store = store
        self.nodes = nodes
        self.address = ",".join(node.address for node in nodes)
        self.ottla = StoreProgram(context, store, "-b", self.address, *PATIENCE)

    @property
    def running(self) -> list[MovableNode]:
        return [node for node in self.nodes if node.started]

    def node(self, node_id: int) -> MovableNode:
        return next(node for node in self.nodes if node.id == node_id)

    def start(self) -> None:
        for node in self.nodes:
            if not node.started:
                node.launch()
        wait_until_ready(self.nodes)

    def stop(self) -> None:
        stop_together(self.running)

    def restart(self) -> None:
        """Also empties the cache of what was downloaded."""
        self.stop()
        self.start()

    def kill(self) -> None:
        for node in self.running:
            node.kill()

    def create_topic(
        self, topic: str, count: int = 1, settings: Settings | None = None, *flags: str
    ) -> list[Place]:
        """Creates a tiered topic with `count` partitions."""
        items = {**TIERED, **(settings or {})}.items()
        configs = [word for item in items for word in ("--config", "=".join(item))]
        self.ottla.run("topic", "create", topic, "--partitions", str(count), *configs, *flags)
        return [Place(topic, index) for index in range(count)]

    def state(self, place: Place) -> Partition:
        return next(each for each in partitions(self) if each.name == str(place))

    def leader(self, place: Place) -> MovableNode:
        found: list[int] = []

        def is_led() -> bool:
            found.append(self.state(place).leader)
            return any(node.id == found[-1] for node in self.running)

        expect_soon(is_led, True, f"{place} to have a leader")
        return self.node(found[-1])

    def offset(self, place: Place, which: Offset) -> int:
        def ask_each_node() -> int:
            refusal = Refused(f"ListOffsets for {place}", NOT_LEADER)
            for node in self.running:
                node.process.expect_running()
                try:
                    return _list_offset(node.port, place, which)
                except Refused as refused:
                    if refused.code not in (NOT_LEADER, _OFFSET_NOT_AVAILABLE):
                        refusal = refused
            raise refusal

        return retrying(ask_each_node)

    def ranges(self, places: Sequence[Place]) -> dict[str, range]:
        """Returns each partition's offsets, over both tiers."""
        return {
            str(place): range(
                self.offset(place, Offset.EARLIEST), self.offset(place, Offset.LATEST)
            )
            for place in places
        }

    def wait_until_tiered(self, places: Sequence[Place]) -> None:
        """Waits until the store has all the records, and the first ones have left the disk."""

        def shortfall() -> str | None:
            for place in places:
                found = {which.name: self.offset(place, which) for which in Offset}
                is_uploaded = found["LATEST_TIERED"] == found["LATEST"] - 1
                if not is_uploaded or found["EARLIEST_LOCAL"] == 0:
                    return f"{place}: {found}"
            return None

        expect_soon(shortfall, None, "the records to move to the store")

    def findings(self) -> list[str]:
        """Returns the codes of what `cluster check` finds about the store."""
        process = self.ottla.start("cluster", "check", "--json")
        process.exit_status()
        codes = {finding["code"] for finding in json.loads(process.stdout)["findings"]}
        return sorted(code for code in codes if code.startswith("remote_"))

    def metric(self, name: str) -> float:
        """Returns the sum of a metric's series over the running nodes."""
        return sum(value for node in self.running for value in metric_values(node, name))


class Sites:
    """Makes the clusters of a check. Their nodes get the store from their settings alone."""

    def __init__(self, context: Context, store: Store) -> None:
        self.context = context
        self.store = store
        self.ottla = StoreProgram(context, store)
        """For the commands that need no cluster."""
        self.made: list[Site] = []

    def one_node(self, name: str, settings: Settings | None = None) -> Site:
        """Returns a single node that is not started. Its directory is named `name`."""
        context = self.context
        spec = NodeSpec(prefix=clean_environment())
        node = MovableNode(context.ottla, context.processes, context.scratch / name, 1, spec)
        node.name = name
        node.settings = {"listeners": f"PLAINTEXT://{node.address}", **self._settings(settings)}
        return self._add([node])

    def three_nodes(self, name: str, settings: Settings | None = None) -> Site:
        """Returns a cluster that is not started."""
        specs = [NodeSpec(prefix=clean_environment())] * 3
        cluster = MovableCluster(self.context, name, self._settings(settings), specs)
        return self._add(cluster.members)

    def _settings(self, own: Settings | None) -> Settings:
        return {**SETTINGS, **self.store.settings(), **(own or {})}

    def _add(self, nodes: Sequence[MovableNode]) -> Site:
        self.made.append(Site(self.context, self.store, nodes))
        return self.made[-1]


@contextmanager
def with_store(context: Context) -> Iterator[Sites]:
    """Starts a store. After the block, every node that still runs must stop cleanly."""
    with ending_on_failure(context), closing(Store(context)) as store:
        sites = Sites(context, store)
        yield sites
        for site in sites.made:
            site.stop()


def metric_values(node: MovableNode, name: str) -> list[float]:
    """Returns the value of each series of a metric."""
    with closing(http.client.HTTPConnection(node.host, node.http_port, timeout=60)) as server:
        server.request("GET", "/metrics")
        page = server.getresponse().read().decode()
    return [float(value) for value in re.findall(rf"(?m)^{name}(?:{{.*}})? (\S+)$", page)]


def first_local_offset(node: MovableNode, place: Place) -> int:
    """Returns the base offset of the oldest segment on a node's disk."""
    return min(int(file.stem) for file in (node.data / str(place)).glob("*.log"))


def _list_offset(port: int, place: Place, which: Offset) -> int:
    """Sends ListOffsets v9, which is the first version that knows the last tiered offset."""
    no_tags, one_element = b"\0", b"\2"
    name = unsigned_varint(len(place.topic) + 1) + place.topic.encode()
    partition = struct.pack(">iiq", place.partition, -1, which) + no_tags
    topics = one_element + name + one_element + partition + no_tags
    with Client(port) as client:
        reply = client.ask(_LIST_OFFSETS, 9, no_tags + struct.pack(">ib", -1, 0) + topics + no_tags)
    reply.take(1 + 4 + 1 + len(name) + 1 + 4)  # tags, throttle time, one topic, one partition
    reply.expect_no_error(reply.integer(2), f"for {which.name} of {place}")
    reply.take(8)  # timestamp
    return reply.integer(8)
