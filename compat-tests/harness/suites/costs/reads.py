"""Reads that take many files, much memory or much processor time."""

import select
import socket
import time
from functools import partial

from harness.check import Context
from harness.expect import expect, expect_equal, wait_until
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.messages import Request
from harness.suites.costs.peer import Peer
from harness.suites.costs.subject import Subject, cpu_seconds, limits, running, wait_until_idle
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import Place
from harness.suites.disks.server import report
from harness.suites.overload.capped import MOST_RESIDENT
from harness.suites.overload.compressed import MIB

TOPIC = "wide"
BUDGET = 256 * MIB
ALLOWANCE = 64 * MIB
READ_BYTES_PER_SECOND = 650_000
MOST_CPU_RATIO = 3


def more_partitions_than_files(context: Context) -> None:
    """A fetch of more partitions than the broker may open files must still complete."""
    partitions = 1200
    with running(context, prefix=limits(open_files=1024)) as subject, subject.client() as peer:
        _create_filled(peer, partitions, 20_000)
        with watched(subject) as bystanders:
            command = ["kcat", "-b", subject.address, "-C", "-t", TOPIC, "-e", "-q", "-f", r"%p\n"]
            consumer = context.processes.start("kcat", command)
            wait_until(lambda: not consumer.running, "kcat to read every partition", seconds=30)
            read = sorted(map(int, consumer.lines()))
            expect_equal(read, list(range(partitions)), "the partitions that kcat read")
            # kcat may start fetching before it has every offset, so also fetch all partitions at
            # once.
            peer.socket.settimeout(20)
            peer.call(ordinary.fetch(TOPIC, [0] * partitions))
            bystanders.wait_for_rounds(2)


def searches_in_a_large_batch(context: Context) -> None:
    partitions = [{"PartitionIndex": 0, "Timestamp": 1}]
    topics = [{"Name": TOPIC, "Partitions": partitions}]
    search = Request("ListOffsets", 6, {"ReplicaId": -1, "Topics": topics})
    with running(context) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [TOPIC])
        ordinary.fill(peer, TOPIC, 1, ordinary.gzip_batch(250))
        with watched(subject), subject.crowd(8) as (peers, threads):
            for response in threads.map(partial(Peer.call, request=search), peers):
                expect_equal(response["Topics"][0]["Partitions"][0]["Offset"], 0, "the offset")
        subject.expect_peak_below(MOST_RESIDENT)


def steady_consumers(context: Context) -> None:
    """Slow consumers that stay above the broker's minimum read rate must not be disconnected."""
    consumers = 60
    partitions = 1000
    record_bytes = 15_000
    settings = {"queued.max.request.bytes": str(BUDGET)}
    with running(context, settings) as subject, subject.client() as peer:
        _create_filled(peer, partitions, record_bytes)
        idle = subject.peak_memory()
        request = ordinary.fetch(TOPIC, [0] * partitions).encode()
        read = partial(_read_steadily, request=request, total=partitions * record_bytes)
        with watched(subject), subject.crowd(consumers) as (peers, threads):
            cut_off = list(threads.map(read, peers)).count(False)
            report(f"{cut_off} of {consumers} consumers were disconnected")
        subject.expect_peak_below(idle + BUDGET + ALLOWANCE)
        expect_equal(cut_off, 0, "the consumers that were disconnected")


def _read_steadily(peer: Peer, request: bytes, total: int) -> bool:
    """Fetches until it has `total` bytes, and returns whether the connection lasted."""
    # Use a small receive buffer, or the kernel would accept megabytes ahead of the slow reader.
    peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 << 10)
    try:
        with peer.socket.makefile("rb") as stream:
            while total > 0:
                peer.socket.sendall(request)
                unread = int.from_bytes(stream.read(4))
                if not unread:
                    return False
                total -= unread
                due = time.monotonic()
                while unread:
                    size = len(stream.read(min(unread, 64 << 10)))
                    if not size:
                        return False
                    unread -= size
                    due += size / READ_BYTES_PER_SECOND
                    time.sleep(max(due - time.monotonic(), 0))  # This sets the client's pace.
    except ConnectionError:
        return False
    return True


def waiting_consumers(context: Context) -> None:
    """An append must not make the broker reread all the partitions of each waiting fetch."""
    partitions = 1000
    with running(context) as subject, subject.client() as peer:
        _create_filled(peer, partitions, 100)
        alone = _cpu_for_appends(subject, peer)
        request = ordinary.fetch(TOPIC, [1] * partitions, MinBytes=MIB, MaxWaitMs=200_000)
        with subject.crowd(4) as (consumers, _):
            for consumer in consumers:
                consumer.send(request.encode())
            beside = _cpu_for_appends(subject, peer)
            early = select.select([each.socket for each in consumers], [], [], 0)[0]
            expect(not early, "a fetch did not wait for its fetch.min.bytes")
            peer.produce(Place(TOPIC, partitions - 1), plain_batch(bytes(1_000_000)))
            for consumer in consumers:
                expect_equal(consumer.errors(request).codes, set(), "a woken fetch's errors")
        report(f"broker CPU: {alone:.2f} s alone, {beside:.2f} s beside the waiting consumers")
        ratio = beside / alone
        expect(ratio < MOST_CPU_RATIO, f"the waiting consumers cost {ratio:.0f} times the CPU")


def _cpu_for_appends(subject: Subject, peer: Peer) -> float:
    records = plain_batch(bytes(100))
    wait_until_idle(subject.pid)
    before = cpu_seconds(subject.pid)
    for number in range(500):
        peer.produce(Place(TOPIC, number % 10), records)
    wait_until_idle(subject.pid)
    return cpu_seconds(subject.pid) - before


def _create_filled(peer: Peer, partitions: int, record_bytes: int) -> None:
    ordinary.create_topics(peer, [TOPIC], partitions)
    ordinary.fill(peer, TOPIC, partitions, plain_batch(bytes(record_bytes)))
