"""Draws a plan of faults from a seed, and carries it out."""

import random
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from harness.cluster import Node
from harness.faults.kinds import KINDS, Kind, terminate
from harness.faults.testbed import Testbed
from harness.faults.workload import Workload

HASTY_ONE_IN = 3
LONGEST_HASTY_GAP_SECONDS = 3


class Step(NamedTuple):
    kind: Kind
    seconds: float
    at_controller: bool
    """Whether the victim is the active controller.

    If not, it is another node, by preference a partition leader.
    """
    hasty: bool = False
    """Whether the fault starts while the cluster is still recovering from the previous one."""

    @property
    def tolerated(self) -> bool:
        return self.kind.tolerated and not self.hasty


def short_plan(choose: random.Random) -> list[Step]:
    """Plans each kind of fault once, for its shortest time.

    Every second fault hits the controller.
    """
    kinds = choose.sample(KINDS, len(KINDS))
    return [Step(kind, kind.shortest_seconds, index % 2 == 0) for index, kind in enumerate(kinds)]


def long_plan(choose: random.Random, seconds: float) -> Iterator[Step]:
    """Plans rounds of every kind of fault, in random order, until `seconds` have passed."""
    end = time.monotonic() + seconds
    return takewhile(lambda _: time.monotonic() < end, _endless_plan(choose))


def _endless_plan(choose: random.Random) -> Iterator[Step]:
    hasty = False
    while True:
        for kind in choose.sample(KINDS, len(KINDS)):
            # Never send SIGTERM during recovery: only a node that has finished starting can be
            # expected to stop cleanly.
            hasty = (
                not hasty and kind.strike is not terminate and not choose.randrange(HASTY_ONE_IN)
            )
            seconds = choose.uniform(kind.shortest_seconds, kind.longest_seconds)
            yield Step(kind, seconds, choose.random() < 0.5, hasty)


class Nemesis:
    def __init__(self, bed: Testbed, workload: Workload, choose: random.Random, log: Path) -> None:
        self.faults = 0
        self.faults_on_controller = 0
        self.confirmed_in_faults = 0
        """How many acknowledgements and commits the writers got while a fault was in effect."""
        self._bed = bed
        self._workload = workload
        self._choose = choose
        self._log = log

    def run(self, plan: Iterable[Step]) -> None:
        for step in plan:
            if step.hasty:
                self._bed.hold(self._choose.uniform(0, LONGEST_HASTY_GAP_SECONDS))
            else:
                self._bed.wait_until_ready()
                self._workload.wait_for_progress()
            if step.tolerated:
                self._bed.wait_until_healthy()
            self._strike(step)

    def _strike(self, step: Step) -> None:
        controller = self._bed.controller()
        nodes = self._order(step, controller)
        role = ", the controller," if nodes[0] is controller else ""
        order = ", ".join(node.name for node in nodes[1:])
        self._note(
            f"{step.kind.name}: {nodes[0].name}{role} for {step.seconds:.1f} s (then {order})"
        )
        with step.kind.strike(self._bed.network, nodes):
            before = self._workload.confirmed().total()
            self._bed.hold(step.seconds)
            if step.tolerated:
                self._workload.wait_for_progress()
            confirmed = self._workload.confirmed().total() - before
        self._note(f"healed; {confirmed} acknowledgements and commits meanwhile")
        self.faults += 1
        self.faults_on_controller += nodes[0] is controller
        self.confirmed_in_faults += confirmed

    def _order(self, step: Step, controller: Node | None) -> list[Node]:
        """Returns the nodes with the step's victim first.

        If the step aims at the controller and none is active, the victim is a random node.
        """
        nodes = self._choose.sample(self._bed.cluster.nodes, len(self._bed.cluster.nodes))
        if step.at_controller:
            return sorted(nodes, key=lambda node: node is not controller)
        leaders = self._bed.leaders()
        busy = {leaders.get(partition) for partition in self._workload.events}
        victim = min(nodes, key=lambda node: (node is controller, node.id not in busy))
        return sorted(nodes, key=lambda node: node is not victim)

    def _note(self, text: str) -> None:
        with self._log.open("a") as log:
            print(datetime.now(UTC).isoformat(timespec="milliseconds"), text, file=log)
