"""A throttled move of many small partitions does not starve, and a large one keeps to its rate."""

import json
import time
from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.cluster import NodeSpec, Roles
from harness.expect import expect, expect_equal
from harness.process import Process, wait_while_running
from harness.suites.commands.program import Program, as_lines
from harness.suites.disks.server import report

TOPIC = "moving"
MB = 1_000_000
SMALL_PARTITIONS = 600
RECORD_BYTES = 1000
BACKLOG_RECORDS = 20 * SMALL_PARTITIONS
WRITE_RATE = 700_000
STARVED_SECONDS = 40
LARGE_BYTES = 40 * MB
LARGE_RATE = 4 * MB
ADD_A_REPLICA = ("topic", "alter", TOPIC, "--replication-factor=2")
TO_THE_END = ("--execute", "--wait", "--json")

Throttle = Callable[[Program, int], list[str]]
"""Limits the coming move to so many bytes a second, and returns the flags for its command."""


def checks() -> list[Check]:
    runs = {"many-small": many_small, "large": large}
    throttles = {"flag": _by_flag, "kafka-settings": _by_kafkas_settings}
    return [
        Check(f"operations/throttle/{name}/{way}", partial(run, by), ottla_only=True)
        for name, run in runs.items()
        for way, by in throttles.items()
    ]


def many_small(throttle: Throttle, context: Context) -> None:
    cluster = context.cluster([NodeSpec()], {"log.durability": "buffered"})
    ottla = Program(context, "-b", cluster.address, "--timeout=60s")
    ottla.run("topic", "create", TOPIC, f"--partitions={SMALL_PARTITIONS}")
    produce = ("produce", TOPIC, "--key-separator=:")
    ottla.run(*produce, stdin=_keyed_lines(range(BACKLOG_RECORDS)))
    cluster.add(NodeSpec(Roles.BROKER))
    flags = throttle(ottla, 10 * MB)

    writer = ottla.start(*produce)
    began = time.monotonic()
    moving = ottla.start(*ADD_A_REPLICA, *flags, *TO_THE_END)
    written = 0

    def write_until_moved() -> bool:
        nonlocal written
        due = int((time.monotonic() - began) * WRITE_RATE / RECORD_BYTES)
        writer.write(_keyed_lines(range(written, due)))
        written = due
        return not moving.running

    wait_while_running([writer], write_until_moved, "the moves", STARVED_SECONDS)
    seconds = time.monotonic() - began
    writer.finish()
    _expect_finished(moving, SMALL_PARTITIONS)
    rate = written * RECORD_BYTES / seconds / MB
    report(
        f"{SMALL_PARTITIONS} partitions moved in {seconds:.1f} s, under {rate:.2f} MB/s of writes"
    )
    expect_equal(len(ottla.values(TOPIC)), BACKLOG_RECORDS + written, "the number of records")


def _keyed_lines(keys: range) -> str:
    return as_lines(*(f"{key}:".ljust(RECORD_BYTES, "x") for key in keys))


def large(throttle: Throttle, context: Context) -> None:
    cluster = context.cluster([NodeSpec()])
    ottla = Program(context, "-b", cluster.address)
    partitions = 4
    ottla.run("topic", "create", TOPIC, f"--partitions={partitions}")
    lines = as_lines(*["x" * 10_000] * (LARGE_BYTES // partitions // 10_000))
    for index in range(partitions):
        ottla.run("produce", TOPIC, f"--partition={index}", stdin=lines)
    cluster.add(NodeSpec(Roles.BROKER))

    flags = throttle(ottla, LARGE_RATE)
    began = time.monotonic()
    _expect_finished(ottla.start(*ADD_A_REPLICA, *flags, *TO_THE_END), partitions)
    seconds = time.monotonic() - began
    rate = LARGE_BYTES / seconds
    report(f"{rate / MB:.2f} MB/s were copied, with {LARGE_RATE / MB:.0f} MB/s allowed")
    # A throttle begins with one second's bytes in hand, and the command takes time to see the end.
    expect(0.6 < rate / LARGE_RATE < 1.2, f"the move took {seconds:.1f} s")


def _expect_finished(moving: Process, partitions: int) -> None:
    moving.finish()
    done = json.loads(moving.stdout)
    expect_equal((len(done["moves"]), done["finished"]), (partitions, True), "the finished moves")


def _by_flag(_: Program, rate: int) -> list[str]:
    return [f"--throttle={rate}"]


def _by_kafkas_settings(ottla: Program, rate: int) -> list[str]:
    """Sets what kafka-reassign-partitions sets: two rates for each broker, and two lists."""
    moves = ottla.json(*ADD_A_REPLICA)["moves"]
    for side, broker in ("leader", 1), ("follower", 2):
        replicas = ",".join(f"{move['partition']}:{broker}" for move in moves)
        listed = f"{side}.replication.throttled.replicas={replicas}"
        ottla.run("config", "set", f"--topic={TOPIC}", listed, "--execute")
    rates = [f"{side}.replication.throttled.rate={rate}" for side in ("leader", "follower")]
    for broker in 1, 2:
        ottla.run("config", "set", f"--broker={broker}", *rates, "--execute")
    return []
