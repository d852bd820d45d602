"""Large records through a broker that has as little memory as a small container."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.check import Context
from harness.expect import expect_equal
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.peer import Peer
from harness.suites.costs.subject import limits, running
from harness.suites.disks.batches import parse, plain_batch
from harness.suites.disks.server import report
from harness.suites.overload.compressed import MIB

TOPIC = "large-records"
MEMORY = 128 * MIB
BUDGET = MEMORY // 4
ALLOWANCE = 32 * MIB
"""Whether the kernel kills a broker that is near its limit is chance, so it must keep well away."""
CLIENTS = 20
IN_FLIGHT = 20
"""librdkafka sends without waiting for responses, unless it is idempotent."""
ROUNDS = 2
IMPLIED_SETTINGS = {
    "queued.max.request.bytes": str(BUDGET),
    "log.cleaner.dedupe.buffer.size": str(MEMORY // 8),
}


def small_container(context: Context) -> None:
    with _control_group() as group:
        if group is None:
            report("no memory cgroup can be made here, so the settings stand in for its limit")
            broker = running(context, IMPLIED_SETTINGS)
        else:
            enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
            broker = running(context, prefix=[*enter, *limits()])
        with broker as subject, subject.client() as peer:
            ordinary.create_topics(peer, [TOPIC], CLIENTS)
            records = plain_batch(bytes(900_000))
            ordinary.fill(peer, TOPIC, 1, plain_batch(b"first"))
            idle = subject.peak_memory()
            produced = threading.Event()
            with watched(subject), subject.crowd(2 * CLIENTS) as (peers, threads):
                consumers = [threads.submit(_consume, each, produced) for each in peers[CLIENTS:]]
                list(threads.map(_produce, peers[:CLIENTS], range(CLIENTS), [records] * CLIENTS))
                produced.set()
                for consumer in consumers:
                    consumer.result()
            subject.expect_peak_below(idle + BUDGET + ALLOWANCE)


def _produce(peer: Peer, partition: int, records: bytes) -> None:
    request = ordinary.produce(TOPIC, [partition], records)
    data = request.encode()
    for _ in range(ROUNDS):
        for _ in range(IN_FLIGHT):
            peer.send(data)
        for _ in range(IN_FLIGHT):
            expect_equal(peer.errors(request).codes, set(), "a producer's errors")


def _consume(peer: Peer, produced: threading.Event) -> None:
    """Reads every partition for as long as the producers write."""
    offsets = [0] * CLIENTS
    while not produced.is_set():
        for topic in peer.call(ordinary.fetch(TOPIC, offsets))["Responses"]:
            for partition in topic["Partitions"]:
                offsets[partition["PartitionIndex"]] += len(list(parse(partition["Records"])))


@contextmanager
def _control_group() -> Iterator[Path | None]:
    """A new group inside this process's own, whose limits therefore still hold, or else None."""
    memberships = Path("/proc/self/cgroup").read_text()
    if match := re.search(r"(?m)^\d+:memory:/(.*)$", memberships):
        parent = Path("/sys/fs/cgroup/memory", match[1])
        limit = "memory.limit_in_bytes"
    else:
        parent = Path("/sys/fs/cgroup", memberships.rpartition("::/")[2].strip())
        limit = "memory.max"
    group = parent / f"ottla-costs-{os.getpid()}"
    try:
        group.mkdir()
    except OSError:
        yield None
        return
    try:
        # In version 2 the file is there only if the parent hands the controller down.
        is_limited = (group / limit).exists()
        if is_limited:
            (group / limit).write_text(str(MEMORY))
        yield group if is_limited else None
    finally:
        group.rmdir()
