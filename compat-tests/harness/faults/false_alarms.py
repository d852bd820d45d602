"""Loads three healthy nodes while the processors are saturated, and fails if any is taken for sick.

A broker that is fenced, an ISR that shrinks and an election each add an entry to the metadata log.
So the run watches where that log ends, and misses no change, however soon it is undone.
"""

import os
import time
from functools import partial

from harness.check import Check, Context
from harness.expect import expect
from harness.faults import programs, wire
from harness.faults.testbed import NODES, Testbed, testbed

SLACK_SECONDS = 300
SPINNERS_PER_CORE = 4
PRODUCERS = 2
PARTITIONS_PER_NODE = 4
LOOK_INTERVAL_SECONDS = 2
STAMP_INTERVAL_SECONDS = 600
"""Each node records a stamp this often, which is the only entry that a healthy cluster adds."""
BOUNDED_LOGS = {
    "log.segment.bytes": str(16 << 20),
    "log.retention.bytes": str(32 << 20),
    "log.retention.check.interval.ms": "5000",
}


def check(minutes: int) -> Check:
    seconds = minutes * 60
    run = partial(_run, seconds)
    return Check("faults/false-alarms", run, [programs.build_python], seconds + SLACK_SECONDS)


def _run(seconds: int, context: Context) -> None:
    started = time.monotonic()
    with testbed(context, BOUNDED_LOGS) as bed:
        partitions = bed.create_topic("load", bed.cluster.nodes * PARTITIONS_PER_NODE)
        bed.wait_until_healthy()
        before = _quorum(bed)
        flood = [*programs.librdkafka("flood.py"), bed.cluster.address, ",".join(partitions)]
        producers = [context.processes.start("flood", flood) for _ in range(PRODUCERS)]
        spinners = [
            context.processes.start("spinner", ["sh", "-c", "while :; do :; done"])
            for _ in range(SPINNERS_PER_CORE * len(os.sched_getaffinity(0)))
        ]
        bed.clients += [*producers, *spinners]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            bed.hold(LOOK_INTERVAL_SECONDS)
            now = _quorum(bed)
            stamps = NODES * int((time.monotonic() - started) // STAMP_INTERVAL_SECONDS)
            expect(now.term == before.term, "a false alarm: there was a controller election")
            expect(
                now.high_watermark <= before.high_watermark + stamps,
                "a false alarm: a broker was fenced, or an ISR has shrunk",
            )
        load = os.getloadavg()[0]
        for client in bed.clients:
            client.kill()
        bed.clients.clear()
        acknowledged = sum(int(line) for producer in producers for line in producer.lines())
        print(
            f"no false alarm in {seconds} s, with {len(spinners)} busy loops, a load average of "
            f"{load:.1f} and {acknowledged // seconds} records of 1 KiB a second",
            flush=True,
        )
        expect(acknowledged >= 100 * seconds, "the run shows too little: hardly any writes")


def _quorum(bed: Testbed) -> wire.QuorumState:
    states: list[wire.QuorumState] = []
    bed.wait(lambda: states.append(wire.quorum_state(bed.cluster.nodes[0])), "the quorum's state")
    return states[0]
