"""A benchmark of how long writes to a partition stop after a fault on its leader or a follower."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from harness.check import Check, Context
from harness.cluster import Node
from harness.expect import expect
from harness.faults import kinds, programs, wire
from harness.faults.machines import Machines, machines
from harness.faults.testbed import Testbed
from harness.process import Process

ROUND_LIMIT_SECONDS = 900
HEARTBEAT_INTERVAL_SECONDS = 2


class Fault(NamedTuple):
    name: str
    strike: Callable[[Machines, Sequence[Node]], kinds.Fault]
    """It is given all nodes, with the victim first."""
    target_seconds: int = 3
    on_leader: bool = True
    """Whether the victim leads the partition. If not, it is a follower."""


FAULTS = (
    Fault("kill", lambda on, nodes: kinds.kill(on.bed.network, nodes)),
    Fault("freeze", lambda on, nodes: kinds.freeze(on.bed.network, nodes)),
    Fault("cut-off", lambda on, nodes: kinds.isolate(on.bed.network, nodes)),
    Fault("container-gone", lambda on, nodes: on.remove_container(nodes[0])),
    Fault("follower-disk-full", lambda on, nodes: on.fill_disk(nodes[0]), on_leader=False),
    Fault("follower-disk-hung", lambda on, nodes: on.hang_disk(nodes[0]), on_leader=False),
    Fault("leader-disk-hung", lambda on, nodes: on.hang_disk(nodes[0]), target_seconds=15),
)


class Case(NamedTuple):
    fault: Fault
    on_controller: bool

    @property
    def name(self) -> str:
        return f"{self.fault.name}, {'controller' if self.on_controller else 'not controller'}"


def benchmark(rounds: int, faults: Sequence[Fault]) -> Check:
    cases = [Case(fault, on_controller) for fault in faults for on_controller in (False, True)]
    limit = rounds * ROUND_LIMIT_SECONDS
    return Check("faults/failover", partial(_run, rounds, cases), [programs.build_python], limit)


def _run(rounds: int, cases: Sequence[Case], context: Context) -> None:
    choose = random.Random(context.seed)
    times: dict[Case, list[float]] = {case: [] for case in cases}
    with machines(context) as cluster:
        for number in range(1, rounds + 1):
            for index, case in enumerate(cases):
                seconds = _measure(context, cluster, case, f"probe-{number}-{index}", choose)
                print(f"round {number}: {case.name}: {seconds:.2f} s", flush=True)
                times[case].append(seconds)
        cluster.bed.wait_until_healthy()
    missed = [case for case in cases if max(times[case]) > case.fault.target_seconds]
    print(f"{'seconds':<36} {'median':>7} {'max':>7} {'target':>7}")
    for case, each in times.items():
        figures = f"{statistics.median(each):7.2f} {max(each):7.2f} {case.fault.target_seconds:7}"
        print(f"{case.name:<36} {figures}{'  missed' * (case in missed)}", flush=True)
    expect(not missed, f"missed the target: {'; '.join(case.name for case in missed)}")


def _measure(
    context: Context, cluster: Machines, case: Case, topic: str, choose: random.Random
) -> float:
    bed = cluster.bed
    bed.wait_until_healthy()
    controller = bed.controller()
    nodes = choose.sample(bed.cluster.nodes, len(bed.cluster.nodes))
    nodes.sort(key=lambda node: (node is controller) != case.on_controller)
    leader = nodes[0] if case.fault.on_leader else nodes[1]
    [partition] = bed.create_topic(topic, [leader])
    command = [*programs.librdkafka("probe.py"), bed.cluster.address, partition]
    probe = context.processes.start(topic, [*cluster.with_names, *command])
    bed.clients.append(probe)
    _next_acknowledgement(bed, probe)
    # Wait a random time: how soon a node is fenced depends on when it sent its last heartbeat.
    bed.hold(choose.uniform(0, HEARTBEAT_INTERVAL_SECONDS))
    _expect_roles(bed, partition, leader, controller)
    struck = time.monotonic()
    with case.fault.strike(cluster, nodes):
        if case.fault.on_leader:
            seconds = _next_acknowledgement(bed, probe) - struck
        else:
            # A disk takes a while to fill, so the stop begins at no known time.
            _wait_until_out_of_sync(bed, partition, leader, nodes[0])
            _next_acknowledgement(bed, probe)
            seconds = _longest_stop(probe, struck)
    bed.clients.remove(probe)
    probe.kill()
    return seconds


def _expect_roles(bed: Testbed, partition: str, leader: Node, controller: Node | None) -> None:
    still_leads = bed.leaders().get(partition) == leader.id
    expect(still_leads, f"{leader.name} lost {partition} without a fault")
    expect(bed.controller() is controller, "the controller changed without a fault")


def _wait_until_out_of_sync(bed: Testbed, partition: str, leader: Node, follower: Node) -> None:
    def in_sync() -> bool:
        return any(
            p.name == partition and follower.id in p.in_sync for p in wire.partitions(leader)
        )

    bed.wait(in_sync, f"{follower.name} to leave the ISR")


def _next_acknowledgement(bed: Testbed, probe: Process) -> float:
    """Waits for a record sent from now on to be acknowledged, and returns the time of that."""
    now = time.monotonic()

    def answers() -> list[float]:
        pairs = (map(float, line.split()) for line in probe.lines())
        return [answered for sent, answered in pairs if sent > now]

    bed.wait(lambda: not answers(), "the probe's next acknowledgement")
    return min(answers())


def _longest_stop(probe: Process, since: float) -> float:
    """The longest time without an acknowledgement, among those that ended after `since`."""
    answers = sorted(float(line.split()[1]) for line in probe.lines())
    return max(later - earlier for earlier, later in pairwise(answers) if later > since)
