"""A benchmark of the time from a fault on a partition's leader to the next acknowledged write."""

import random
import statistics
import time
from functools import partial
from typing import NamedTuple

from harness.check import Check, Context
from harness.cluster import Node
from harness.expect import expect
from harness.faults import kinds, programs
from harness.faults.testbed import Testbed, testbed
from harness.process import Process

ROUND_LIMIT_SECONDS = 600
HEARTBEAT_INTERVAL_SECONDS = 2


class Case(NamedTuple):
    fault: str
    strike: kinds.Strike
    target_seconds: int
    on_controller: bool

    @property
    def name(self) -> str:
        return f"{self.fault}, {'controller' if self.on_controller else 'not controller'}"


CASES = tuple(
    Case(fault, strike, target_seconds, on_controller)
    for fault, strike, target_seconds in (
        ("kill -9", kinds.kill, 3),
        ("freeze", kinds.freeze, 12),
        ("cut off", kinds.isolate, 12),
    )
    for on_controller in (False, True)
)


def benchmark(rounds: int) -> Check:
    limit = rounds * ROUND_LIMIT_SECONDS
    return Check("faults/failover", partial(_run, rounds), [programs.build_python], limit)


def _run(rounds: int, context: Context) -> None:
    choose = random.Random(context.seed)
    times: dict[Case, list[float]] = {case: [] for case in CASES}
    with testbed(context) as bed:
        for number in range(1, rounds + 1):
            for index, case in enumerate(CASES):
                seconds = _measure(context, bed, case, f"probe-{number}-{index}", choose)
                print(f"round {number}: {case.name}: {seconds:.2f} s", flush=True)
                times[case].append(seconds)
        bed.wait_until_healthy()
    missed = [case for case in CASES if max(times[case]) > case.target_seconds]
    print(f"{'seconds':<24} {'median':>7} {'max':>7} {'target':>7}")
    for case, each in times.items():
        figures = f"{statistics.median(each):7.2f} {max(each):7.2f} {case.target_seconds:7}"
        print(f"{case.name:<24} {figures}{'  missed' * (case in missed)}", flush=True)
    expect(not missed, f"missed the target: {'; '.join(case.name for case in missed)}")


def _measure(
    context: Context, bed: Testbed, case: Case, topic: str, choose: random.Random
) -> float:
    bed.wait_until_healthy()
    controller = bed.controller()
    nodes = choose.sample(bed.cluster.nodes, len(bed.cluster.nodes))
    nodes.sort(key=lambda node: (node is controller) != case.on_controller)
    [partition] = bed.create_topic(topic, nodes[:1])
    command = [*programs.librdkafka("probe.py"), bed.cluster.address, partition]
    probe = context.processes.start(topic, command)
    bed.clients.append(probe)
    _next_acknowledgement(bed, probe)
    # Wait a random time: how soon a node is fenced depends on when it sent its last heartbeat.
    bed.hold(choose.uniform(0, HEARTBEAT_INTERVAL_SECONDS))
    _expect_roles(bed, partition, nodes[0], controller)
    struck = time.monotonic()
    with case.strike(bed.network, nodes):
        resumed = _next_acknowledgement(bed, probe)
    bed.clients.remove(probe)
    probe.kill()
    return resumed - struck


def _expect_roles(bed: Testbed, partition: str, leader: Node, controller: Node | None) -> None:
    still_leads = bed.leaders().get(partition) == leader.id
    expect(still_leads, f"{leader.name} lost {partition} without a fault")
    expect(bed.controller() is controller, "the controller changed without a fault")


def _next_acknowledgement(bed: Testbed, probe: Process) -> float:
    """Waits for a record sent from now on to be acknowledged, and returns the time of that."""
    now = time.monotonic()

    def answers() -> list[float]:
        pairs = (map(float, line.split()) for line in probe.lines())
        return [answered for sent, answered in pairs if sent > now]

    bed.wait(lambda: not answers(), "the probe's next acknowledgement")
    return min(answers())
