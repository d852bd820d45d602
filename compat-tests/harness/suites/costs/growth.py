"""Measures how the cost of a failover, of a change and of a join grows. It asserts no times."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from harness.check import Context
from harness.cluster import Node
from harness.expect import expect_equal, wait_until
from harness.suites.costs import ordinary
from harness.suites.costs.messages import Fields, Request
from harness.suites.costs.peer import Peer
from harness.suites.costs.subject import Subject, cpu_seconds, running, wait_until_idle
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import Place, refusal, retrying
from harness.suites.disks.server import report

REPEATS = 21
SUBSCRIBED_TOPICS = 200
PATIENCE_SECONDS = 900


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


Rows = dict[str, Cost]


def benchmark(parts: Sequence[str], sizes: Sequence[int], context: Context) -> None:
    table: dict[str, list[Cost]] = {}
    for part in parts:
        for size in sizes:
            for row, cost in PARTS[part](context, size).items():
                report(f"{row}, N = {size:,}: {', '.join(map(_duration, cost))} of CPU")
                table.setdefault(row, []).append(cost)
    times = [f"Time, N = {size:,}" for size in sizes]
    cpus = [f"CPU, N = {size:,}" for size in sizes]
    print(f"\nThe last N is {sizes[-1] / sizes[0]:g} times the first.\n")
    _print_row(["What", *times, "Ratio", *cpus, "Ratio"])
    print("|---" * (2 * len(sizes) + 3) + "|")
    for row, costs in table.items():
        seconds = _cells([cost.seconds for cost in costs])
        _print_row([row, *seconds, *_cells([cost.cpu_seconds for cost in costs])])
    print(flush=True)


def _failover_by_topics(context: Context, size: int) -> Rows:
    return {"Failover, N topics": _failover(context, _topic_names(size), partitions=1)}


def _failover_by_partitions(context: Context, size: int) -> Rows:
    return {"Failover, one topic of N partitions": _failover(context, ["wide"], size)}


def _failover(context: Context, topics: list[str], partitions: int) -> Cost:
    """Measures from kill -9 of a node that is not the active controller, until writes work again.

    Writes work once the first and the last partition that the node led have each accepted one with
    acks=all. The CPU time is that of the two surviving nodes.
    """
    cluster = context.cluster()
    with ExitStack() as held:
        peers = {node.id: held.enter_context(_connect(node)) for node in cluster.nodes}
        ordinary.create_topics(peers[1], topics, partitions)
        for peer in peers.values():
            replicated = partial(_is_replicated, peer, len(topics) * partitions)
            wait_until(replicated, "three in-sync replicas of each partition", PATIENCE_SECONDS)
        victim = cluster.node(_active_controller(peers[1]) % 3 + 1)
        led = [place for place, it in _partitions(peers[1]) if it["LeaderId"] == victim.id]
        probes = [led[0], led[-1]]
        for place in probes:
            retrying(partial(peers[victim.id].produce, place, plain_batch(b"before")))
        del peers[victim.id]
        survivors = [cluster.node(node_id).pid for node_id in peers]
        wait_until_idle(*survivors)

        with _measured(survivors) as costs:
            victim.kill()
            for place in probes:
                written = partial(_any_takes_a_write, list(peers.values()), place)
                wait_until(written, f"a write to {place}", PATIENCE_SECONDS)
    cluster.kill()
    for node in cluster.nodes:
        node.wipe()
    return costs[0]


def _connect(node: Node) -> Peer:
    peer = Peer(node.port)
    peer.socket.settimeout(PATIENCE_SECONDS)
    return peer


def _partitions(peer: Peer) -> list[tuple[Place, Fields]]:
    request = Request("Metadata", 4, {"Topics": None})
    peer.send(request.encode())
    return [
        (Place(topic["Name"], partition["PartitionIndex"]), partition)
        for topic in request.decode(peer.read_frame())["Topics"]
        for partition in topic["Partitions"]
    ]


def _is_replicated(peer: Peer, count: int) -> bool:
    return sum(len(partition["IsrNodes"]) == 3 for _, partition in _partitions(peer)) == count


def _active_controller(peer: Peer) -> int:
    topics = [{"TopicName": "__cluster_metadata", "Partitions": [{}]}]
    response = peer.call_patiently(Request("DescribeQuorum", 0, {"Topics": topics}))
    return int(response["Topics"][0]["Partitions"][0]["LeaderId"])


def _any_takes_a_write(peers: list[Peer], place: Place) -> bool:
    """Tries the write on each surviving node.

    Looking up the leader would distort the result, because a Metadata response grows with the
    topic.
    """
    records = plain_batch(b"after")
    return any(refusal(partial(peer.produce, place, records)) is None for peer in peers)


def _changes(context: Context, size: int) -> Rows:
    topics = _topic_names(size)
    with _single(context, topics) as (subject, peer):
        of_all = [ordinary.set_retention(topics, 10**9 + number) for number in range(3)]
        of_one = [ordinary.set_retention(topics[:1], 10**8 + number) for number in range(REPEATS)]
        creations = [
            Request("CreateTopics", 4, {"Topics": [ordinary.new_topic(f"new-{number}")]})
            for number in range(REPEATS)
        ]
        return {
            "One IncrementalAlterConfigs on N topics": _typical(subject, peer, of_all),
            "A change of one topic's settings, among N": _typical(subject, peer, of_one),
            "The creation of one topic, among N": _typical(subject, peer, creations),
        }


def _typical(subject: Subject, peer: Peer, requests: list[Request]) -> Cost:
    """Returns the median latency, and the mean CPU time including work done after a response."""
    seconds = []
    wait_until_idle(subject.pid)
    with _measured([subject.pid]) as costs:
        for request in requests:
            frame = request.encode()
            began = time.monotonic()
            peer.send(frame)
            response = peer.read_frame()
            seconds.append(time.monotonic() - began)
            expect_equal(request.errors(response).codes, set(), f"the errors of {request.api}")
        wait_until_idle(subject.pid)
    return Cost(statistics.median(seconds), costs[0].cpu_seconds / len(requests))


def _joins(context: Context, size: int) -> Rows:
    """Measures members that join one after another. The time includes this program's overhead."""
    topics = _topic_names(SUBSCRIBED_TOPICS)
    with _single(context, topics) as (subject, peer):
        retrying(lambda: peer.find_coordinator("group"))
        requests = [
            ordinary.subscribe("group", f"member-{number}", SubscribedTopicNames=topics)
            for number in range(size)
        ]
        frames = [request.encode() for request in requests]
        peer.call_patiently(ordinary.subscribe("another", "member", SubscribedTopicNames=topics))
        wait_until_idle(subject.pid)
        with _measured([subject.pid]) as costs:
            for request, frame in zip(requests, frames, strict=True):
                peer.send(frame)
                expect_equal(peer.errors(request).codes, set(), "the errors of a join")
        with _measured([subject.pid]) as afterwards:
            wait_until_idle(subject.pid)
    cost = Cost(costs[0].seconds, costs[0].cpu_seconds + afterwards[0].cpu_seconds)
    return {f"N members join a consumer-protocol group on {SUBSCRIBED_TOPICS} topics": cost}


@contextmanager
def _single(context: Context, topics: list[str]) -> Iterator[tuple[Subject, Peer]]:
    """Starts a broker with these topics, and with group sessions that outlast the measurement."""
    settings = {**ordinary.LONG_SESSIONS, "offsets.topic.num.partitions": "1"}
    with running(context, settings, prefix=()) as subject, subject.client() as peer:
        peer.socket.settimeout(PATIENCE_SECONDS)
        ordinary.create_topics(peer, topics)
        yield subject, peer
    shutil.rmtree(subject.data)


@contextmanager
def _measured(pids: list[int]) -> Iterator[list[Cost]]:
    """Measures the block. The list that it yields holds the cost once the block has ended."""
    costs: list[Cost] = []
    cpu_before = sum(map(cpu_seconds, pids))
    began = time.monotonic()
    yield costs
    costs.append(Cost(time.monotonic() - began, sum(map(cpu_seconds, pids)) - cpu_before))


def _topic_names(count: int) -> list[str]:
    return [f"topic-{number:06}" for number in range(count)]


def _cells(seconds: list[float]) -> list[str]:
    return [*map(_duration, seconds), f"{seconds[-1] / seconds[0]:.1f}"]


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |")


PARTS: dict[str, Callable[[Context, int], Rows]] = {
    "failover-topics": _failover_by_topics,
    "failover-partitions": _failover_by_partitions,
    "changes": _changes,
    "joins": _joins,
}
