"""Kafka's tools for reassignments and for the quorum, with their input and output as values."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.broker import Endpoint
from harness.check import Context
from harness.cluster import Node
from harness.expect import expect_equal, expect_match, wait_until
from harness.metadata import Partition


class Reassignment:
    """A plan for the reassign-partitions tool."""

    def __init__(self, context: Context, broker: Endpoint, plan: str) -> None:
        self._context = context
        self._broker = broker
        self._file = context.scratch / "reassignment.json"
        self._file.write_text(plan)
        moves = json.loads(plan)["partitions"]
        self.names = sorted(f"{move['topic']}-{move['partition']}" for move in moves)

    @staticmethod
    def plan(partitions: Iterable[Partition], replicas: Sequence[int]) -> str:
        moves = [{"topic": p.topic, "partition": p.index, "replicas": replicas} for p in partitions]
        return json.dumps({"version": 1, "partitions": moves})

    def execute(self, *flags: str) -> None:
        expect_match("^Successfully started partition reassignment", self._run("--execute", *flags))

    def expect_completed(self) -> str:
        """Runs --verify, which also lifts the throttle, and returns its output."""
        output = self._run("--verify")
        completed = [line.split()[3] for line in output.splitlines() if "is completed" in line]
        expect_equal(sorted(completed), self.names, "completed reassignments")
        return output

    def _run(self, *flags: str) -> str:
        args: list[str | Path] = ["--reassignment-json-file", self._file, *flags]
        return self._context.tool(self._broker, "reassign-partitions", *args)


@dataclass(frozen=True)
class Replica:
    """A row of `metadata-quorum describe --replication`."""

    node_id: int
    directory_id: str
    log_end_offset: int
    status: str


def quorum_replicas(context: Context, broker: Endpoint) -> list[Replica]:
    table = context.tool(broker, "metadata-quorum", "describe", "--replication")
    rows = map(str.split, table.splitlines()[1:])
    return [Replica(int(row[0]), row[1], int(row[2]), row[-1]) for row in rows]


def wait_for_voters(context: Context, broker: Endpoint, nodes: Sequence[Node]) -> list[Replica]:
    """Waits until the voters are exactly these nodes, with their current directory ids."""
    wanted = {(node.id, node.directory_id) for node in nodes}
    replicas: list[Replica] = []

    def reached() -> bool:
        replicas[:] = quorum_replicas(context, broker)
        return wanted == {(r.node_id, r.directory_id) for r in replicas if r.status != "Observer"}

    wait_until(reached, f"the voters to be {sorted(wanted)}")
    return replicas
