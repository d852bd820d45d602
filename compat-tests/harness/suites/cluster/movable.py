"""A cluster of ottla whose nodes can change their program and ports, and be copied."""

import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from harness.broker import Settings, free_port
from harness.check import Context
from harness.cluster import THREE_NODES, NodeSpec, OttlaCluster, OttlaNode, Quorum
from harness.expect import expect, wait_until


class MovableNode(OttlaNode):
    @property
    def program(self) -> Path:
        """The binary that the node runs at its next start."""
        return self._binary

    @program.setter
    def program(self, program: Path) -> None:
        self._binary = program

    def copy_disk(self, target: Path) -> None:
        """Copies the data directory.

        A running node is frozen meanwhile, to make the copy consistent.
        """
        if not self.started:
            _copy(self.data, target)
            return
        self.process.send_signal(signal.SIGSTOP)
        try:
            wait_until(self._is_frozen, f"{self.name} to freeze")
            _copy(self.data, target)
        finally:
            self.process.send_signal(signal.SIGCONT)

    def restore_disk(self, snapshot: Path) -> None:
        expect(not self.started, f"{self.name} is still started")
        shutil.rmtree(self.data)
        _copy(snapshot, self.data)

    def _is_frozen(self) -> bool:
        threads = Path(f"/proc/{self.pid}/task").glob("*/stat")
        try:
            return all(stat.read_text().rpartition(")")[2].split()[0] == "T" for stat in threads)
        except (FileNotFoundError, ProcessLookupError):
            return False


class MovableCluster(OttlaCluster):
    """A cluster in the check's scratch directory. The check itself must start and stop it."""

    def __init__(
        self,
        context: Context,
        name: str,
        settings: Settings,
        specs: Sequence[NodeSpec] = THREE_NODES,
        quorum: Quorum = Quorum.VOTERS,
        program: Path | None = None,
    ) -> None:
        self._name = name
        self.members: list[MovableNode] = []
        """The same objects as `nodes`, typed as MovableNode."""
        data = context.scratch / name
        super().__init__(program or context.ottla, context.processes, data, specs, settings, quorum)

    def member(self, node_id: int) -> MovableNode:
        return self.members[node_id - 1]

    def move(self, node: MovableNode) -> None:
        """Gives a stopped node new ports.

        Every node is configured with them from its next start.
        """
        expect(not node.started, f"{node.name} is still started")
        node.port = free_port()
        node.address = f"{node.host}:{node.port}"
        node.controller_port = free_port()
        self._configure()

    def second_node(self, node_id: int, spec: NodeSpec) -> MovableNode:
        """Returns a node with a member's id and the cluster's settings, but its own ports and
        directory.
        """
        data = self.data / f"second-{node_id}"
        node = MovableNode(self._binary, self._processes, data, node_id, spec)
        node.name = f"second-{node_id}"
        node.configure(self._settings)
        return node

    def _new_node(self, node_id: int, spec: NodeSpec) -> MovableNode:
        node = MovableNode(self._binary, self._processes, self.data / str(node_id), node_id, spec)
        node.name = f"{self._name}-{node_id}"
        self.members.append(node)
        return node


def _copy(source: Path, target: Path) -> None:
    """Copies a data directory without its ballast file, which only reserves disk space and is
    large.
    """
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("ballast"))
