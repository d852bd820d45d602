"""A cluster on loopback whose brokers have several log directories, and a ledger of its records."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from harness.broker import Settings
from harness.check import Context
from harness.cluster import PROMPT_GROUPS, Cluster, Node, NodeSpec, OttlaNode
from harness.expect import expect_equal
from harness.faults import wire
from harness.faults.network import Network
from harness.faults.testbed import Testbed
from harness.suites.costs.messages import Request
from harness.suites.disks.client import RETRIABLE, Client, Place, refusal
from harness.suites.disks.ledger import Ledger
from harness.suites.log_dirs import view

ONE_NODE = (NodeSpec(),)
MOVE_RATE = "replica.alter.log.dirs.io.max.bytes.per.second"
SETTINGS = {
    **PROMPT_GROUPS,
    "auto.leader.rebalance.enable": "false",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "log.cleaner.backoff.ms": "200",
}
_BROKER_RESOURCE, _SET = 4, 0

Directories = Callable[[Node], Sequence[Path]]


def set_log_dirs(node: Node, log_dirs: Sequence[Path]) -> None:
    """Gives the node these directories from its next start."""
    listed = ",".join(map(str, log_dirs))
    if isinstance(node, OttlaNode):
        # `data` becomes --data-dir, which takes a list and wins over the setting.
        node.data = Path(listed)
    else:
        node.data = log_dirs[0]
        node.settings["log.dirs"] = listed


def three_directories(node: Node) -> list[Path]:
    return [node.data / name for name in ("first", "second", "third")]


class Site(Testbed):
    """Starts the cluster. `directories` chooses each node's log.dirs before its first start."""

    def __init__(
        self,
        context: Context,
        specs: Sequence[NodeSpec] = ONE_NODE,
        directories: Directories = three_directories,
        settings: Settings | None = None,
    ) -> None:
        self.context = context
        self.ledger = Ledger()
        self.dirs: dict[Node, list[Path]] = {}

        def prepare(cluster: Cluster) -> None:
            cluster.data.mkdir(exist_ok=True)
            for node in cluster.brokers:
                self.use(node, directories(node))

        cluster = context.cluster(specs, {**SETTINGS, **(settings or {})}, prepare=prepare)
        # No check here cuts a link, so the network stands for loopback and is never used.
        super().__init__(cluster, Network("loopback", specs))
        self.node = cluster.node(1)
        """The node whose directories the checks work on."""

    def use(self, node: Node, log_dirs: Sequence[Path]) -> None:
        self.dirs[node] = list(log_dirs)
        set_log_dirs(node, log_dirs)

    def partitions(self) -> dict[Place, view.PartitionState]:
        return view.partitions(next(node for node in self.cluster.brokers if node.started))

    def wait_for_partitions(
        self, places: Iterable[Place], holds: Callable[[view.PartitionState], bool], what: str
    ) -> None:
        """Waits until all running brokers agree on each of `places`, and `holds` is true of it."""
        wanted = list(places)

        def exceptions() -> list[object]:
            views = [view.partitions(node) for node in self.cluster.brokers if node.started]
            states = {place: [each.get(place) for each in views] for place in wanted}
            return [
                (place, seen)
                for place, seen in states.items()
                if not all(it is not None and it == seen[0] and holds(it) for it in seen)
            ]

        self.wait(exceptions, what)

    def wait_until_healthy(self) -> None:
        self.wait_until_ready()
        self.wait_for_partitions(self.partitions(), lambda it: it.is_healthy, "full ISRs")

    def create(self, topic: str, count: int = 1, replicas: Sequence[int] = ()) -> list[Place]:
        """Creates `count` partitions on `replicas`, leader first. The default is every broker."""
        replicas = replicas or [node.id for node in self.cluster.brokers]
        wire.create_topic(self.cluster.node(replicas[0]), topic, [replicas] * count)
        places = [Place(topic, index) for index in range(count)]
        self.wait_for_partitions(places, lambda it: it.is_healthy, f"the partitions of {topic}")
        for node in map(self.cluster.node, replicas):
            self.wait(partial(_missing, node, places), f"{node.name} to place {topic}")
        return places

    def write(self, places: Iterable[Place], size: int = 100) -> None:
        """Has each of `places` acknowledge one more record, whichever node leads it by then."""
        pending = list(places)

        def refused() -> object:
            states = self.partitions()
            while pending:
                leader = states[pending[0]].leader
                if leader < 0 or not self.cluster.node(leader).started:
                    return f"{pending[0]} has no leader"
                with Client(self.cluster.node(leader).port) as client:
                    error = refusal(partial(self.ledger.write, client, pending[0], size))
                if error and error.code not in RETRIABLE:
                    raise error
                if error:
                    return error
                del pending[0]
            return None

        self.wait(refused, "writes to be acknowledged")

    def expect_served(self, places: Iterable[Place]) -> None:
        """Requires that each leader takes a record, and then serves all that were acknowledged."""
        wanted = list(places)
        self.write(wanted)
        states = self.partitions()
        for place in wanted:
            with Client(self.cluster.node(states[place].leader).port) as client:
                expect_equal(self.ledger.lost_records(client, place), [], f"lost in {place}")

    def expect_whole(self) -> None:
        """Requires full ISRs, and every acknowledged record in the files of every replica."""
        self.wait_until_healthy()
        self.expect_served(self.ledger.records)
        for node in self.cluster.brokers:
            self.wait(partial(self._incomplete, node), f"{node.name} to store every record")
            self.wait(partial(self._strays, node), f"{node.name} to keep one copy of each replica")

    def _incomplete(self, node: Node) -> list[Place]:
        layout = view.layout(node)
        states = self.partitions()
        return [
            place
            for place, records in self.ledger.records.items()
            if node.id in states[place].replicas
            and not (
                place in layout
                and records.items() <= view.stored_records(layout[place], place).items()
            )
        ]

    def _strays(self, node: Node) -> list[str]:
        layout = view.layout(node)
        known = self.partitions()
        return [
            f"{place} in {log_dir}"
            for log_dir in self.dirs[node]
            for place in view.places_on_disk(log_dir)
            if place in known and layout.get(place) != log_dir
        ]

    def next_dirs(self, node: Node, places: Iterable[Place]) -> dict[Place, Path]:
        """For each of `places`, the directory that follows its own in the node's list."""
        layout = view.layout(node)
        dirs = self.dirs[node]
        return {place: dirs[(dirs.index(layout[place]) + 1) % len(dirs)] for place in places}

    def move(self, node: Node, targets: Mapping[Place, Path]) -> None:
        request_moves(node, targets)
        self.wait_for_moves(node, targets)

    def wait_for_moves(self, node: Node, targets: Mapping[Place, Path]) -> None:
        self.wait(partial(unfinished_moves, node, targets), f"the moves on {node.name}")


def _missing(node: Node, places: Iterable[Place]) -> set[Place]:
    return set(places) - view.layout(node).keys()


def unfinished_moves(node: Node, targets: Mapping[Place, Path]) -> list[Place]:
    layout = view.layout(node)
    futures = view.future_replicas(node)
    return [it for it, target in targets.items() if layout.get(it) != target or it in futures]


def alter_log_dirs(node: Node, targets: Mapping[Place, Path]) -> dict[Place, int]:
    """Sends one AlterReplicaLogDirs request, and returns each partition's error code."""
    grouped: dict[Path, dict[str, list[int]]] = {}
    for place, target in targets.items():
        grouped.setdefault(target, {}).setdefault(place.topic, []).append(place.partition)
    dirs = [
        {"Path": str(path), "Topics": [{"Name": n, "Partitions": p} for n, p in topics.items()]}
        for path, topics in grouped.items()
    ]
    return {
        Place(topic["TopicName"], partition["PartitionIndex"]): partition["ErrorCode"]
        for topic in view.ask(node, Request("AlterReplicaLogDirs", 2, {"Dirs": dirs}))["Results"]
        for partition in topic["Partitions"]
    }


def request_moves(node: Node, targets: Mapping[Place, Path]) -> None:
    codes = alter_log_dirs(node, targets)
    expect_equal(codes, dict.fromkeys(targets, 0), "the error codes of AlterReplicaLogDirs")


def set_dynamically(site: Site, node: Node, name: str, value: object) -> None:
    """Changes one broker's setting, and waits until the broker shows the new value."""
    resource = {"ResourceType": _BROKER_RESOURCE, "ResourceName": str(node.id)}
    change = {**resource, "Configs": [{"Name": name, "ConfigOperation": _SET, "Value": str(value)}]}
    response = view.ask(node, Request("IncrementalAlterConfigs", 1, {"Resources": [change]}))
    (result,) = response["Responses"]
    expect_equal(result["ErrorCode"], 0, f"the error in setting {name}: {result['ErrorMessage']}")
    query = Request(
        "DescribeConfigs", 4, {"Resources": [{**resource, "ConfigurationKeys": [name]}]}
    )

    def is_stale() -> bool:
        configs = view.ask(node, query)["Results"][0]["Configs"]
        # Kafka hides the value of a setting that can only be set dynamically.
        return not any(it["Value"] == str(value) or it["IsSensitive"] for it in configs)

    site.wait(is_stale, f"{node.name} to show {name}")
