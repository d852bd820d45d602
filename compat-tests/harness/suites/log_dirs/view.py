"""What a node says about its log directories, and what the directories really hold."""

import http.client
import json
import os
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness.check import Context
from harness.cluster import Node, OttlaNode
from harness.expect import expect_match
from harness.faults.wire import NoAnswer
from harness.suites.commands.program import Program
from harness.suites.costs.messages import Request
from harness.suites.costs.peer import Peer
from harness.suites.disks.batches import parse
from harness.suites.disks.client import Place
from harness.suites.disks.wire import Closed

METADATA_LOG = "ottla-metadata.log"


class LogDir(NamedTuple):
    """One directory of a DescribeLogDirs response. The two mappings hold sizes in bytes."""

    error_code: int
    replicas: dict[Place, int]
    future_replicas: dict[Place, int]
    usable_bytes: int
    is_cordoned: bool


class PartitionState(NamedTuple):
    leader: int
    leader_epoch: int
    replicas: list[int]
    isr: list[int]

    @property
    def is_healthy(self) -> bool:
        return self.leader >= 0 and self.isr == self.replicas


def ask(node: Node, request: Request) -> dict[str, Any]:
    """Returns the response, whichever error codes it holds."""
    try:
        with Peer(node.port) as peer:
            peer.send(request.encode())
            return request.decode(peer.read_frame())
    except Closed as closed:
        raise NoAnswer(f"{node.name}: {closed}") from closed


def log_dirs(node: Node) -> dict[Path, LogDir]:
    response = ask(node, Request("DescribeLogDirs", 5, {"Topics": None}))
    if response["ErrorCode"]:
        raise NoAnswer(f"DescribeLogDirs has error code {response['ErrorCode']} on {node.name}")
    return {Path(result["LogDir"]): _log_dir(result) for result in response["Results"]}


def _log_dir(result: dict[str, Any]) -> LogDir:
    found = LogDir(result["ErrorCode"], {}, {}, result["UsableBytes"], result["IsCordoned"])
    for topic in result["Topics"]:
        for partition in topic["Partitions"]:
            sizes = found.future_replicas if partition["IsFutureKey"] else found.replicas
            sizes[Place(topic["Name"], partition["PartitionIndex"])] = partition["PartitionSize"]
    return found


def layout(node: Node) -> dict[Place, Path]:
    """The directory of each of the node's current replicas."""
    return {place: path for path, it in log_dirs(node).items() for place in it.replicas}


def future_replicas(node: Node) -> dict[Place, int]:
    """The bytes that each unfinished move has copied."""
    described = log_dirs(node).values()
    return {place: size for it in described for place, size in it.future_replicas.items()}


def partitions(node: Node) -> dict[Place, PartitionState]:
    """Every partition of the cluster as `node` sees it, with sorted lists of nodes."""
    return {
        Place(topic["Name"], it["PartitionIndex"]): PartitionState(
            it["LeaderId"], it["LeaderEpoch"], sorted(it["ReplicaNodes"]), sorted(it["IsrNodes"])
        )
        for topic in ask(node, Request("Metadata", 7, {"Topics": None}))["Topics"]
        for it in topic["Partitions"]
    }


def unfenced_brokers(node: Node) -> list[int]:
    return [it["NodeId"] for it in ask(node, Request("Metadata", 7, {"Topics": []}))["Brokers"]]


def metric(node: Node, name: str, log_dir: Path) -> float:
    """Returns ottla_log_dir_NAME of one directory. The series must exist."""
    assert isinstance(node, OttlaNode)
    with closing(http.client.HTTPConnection(node.host, node.http_port, timeout=60)) as web:
        web.request("GET", "/metrics")
        page = web.getresponse().read().decode()
    series = re.escape(f'ottla_log_dir_{name}{{dir="{log_dir}"}}')
    return float(expect_match(rf"^{series} (\S+)$", page)[1])


def findings(context: Context, node: Node, code: str) -> list[dict[str, Any]]:
    """Returns the findings of `ottla cluster check` that have this code."""
    check = Program(context, "--bootstrap-server", node.address).start("cluster", "check", "--json")
    check.exit_status()
    return [it for it in json.loads(check.stdout)["findings"] if it["code"] == code]


def places_on_disk(log_dir: Path) -> set[Place]:
    """The partitions that have a folder here, also one that is being copied or deleted.

    A copy that has been set aside for the operator does not count.
    """
    names = (name for _, folders, _ in os.walk(log_dir) for name in folders)
    names = (name for name in names if not name.endswith("-stray"))
    matches = (re.match(r"([\w-]+)-(\d+)(\.|$)", name) for name in names)
    return {Place(match[1], int(match[2])) for match in matches if match}


def stored_records(log_dir: Path, place: Place) -> dict[int, bytes]:
    """The values in a replica's segment files, by offset. A `Ledger` must have written them."""
    with suppress(FileNotFoundError):
        segments = [path.read_bytes() for path in (log_dir / str(place)).glob("*.log")]
        return {batch.offset: batch.value for data in segments for batch in parse(data)}
    return {}
