"""A node returns after a long absence, in which much was compacted, deleted or added."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

from harness.broker import Settings
from harness.check import Context
from harness.cluster import THREE_NODES, Cluster, Node, NodeSpec, Roles
from harness.expect import expect, expect_equal, wait_until
from harness.faults import wire
from harness.metadata import wait_for_partitions
from harness.process import wait_while_running
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import NOT_COORDINATOR, Place, retrying
from harness.suites.disks.wire import Refused
from harness.suites.integrity.requests import Admin, keyed_batch
from harness.toolchain import call

T = TypeVar("T")

STATE = Place("state")
DELETE_RETENTION_SECONDS = 0.1
EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "delete.retention.ms": str(int(DELETE_RETENTION_SECONDS * 1000)),
    "segment.ms": "50",
    "min.cleanable.dirty.ratio": "0",
}
SMALL_REQUESTS = {"socket.request.max.bytes": str(1 << 20)}
QUOTA_REQUESTS, QUOTAS_IN_A_REQUEST, CLIENT_ID_BYTES = 40, 100, 1000
"""Quotas for long client ids are the quickest way to 4 MB of metadata."""
DELETIONS = 1050


def from_compaction(context: Context) -> None:
    """A replica is down while a key is deleted and an open transaction is aborted.

    It must learn of both when it returns, although `delete.retention.ms` has passed.
    """
    settings = {"log.cleaner.backoff.ms": "50", "transaction.state.log.num.partitions": "1"}
    cluster = context.cluster(THREE_NODES, settings)
    absent = cluster.node(3)
    write = partial(_write, cluster)
    with Admin(absent.port) as admin:
        admin.create_topic(STATE.topic, settings=EAGER_COMPACTION, replicas=[3, 1, 2])
        retrying(partial(admin.find_coordinator, "writer", transactional=True))
    producer = _at_coordinator(cluster, lambda admin: admin.init_producer("writer"))
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 3), "full ISRs")
    write(keyed_batch("kept", "plain"))
    write(keyed_batch("deleted", "old-value"))
    _at_coordinator(cluster, lambda admin: admin.add_to_transaction(producer, STATE))
    write(keyed_batch("aborted", "never", producer, 0), "writer")

    absent.stop()
    write(keyed_batch("deleted", None))
    _at_coordinator(cluster, lambda admin: admin.abort_transaction(producer))
    _outlast_delete_retention(cluster)
    # A replica that missed the abort marker would take this commit to cover the aborted record too.
    _at_coordinator(cluster, lambda admin: admin.add_to_transaction(producer, STATE))
    write(keyed_batch("committed", "later", producer, 1), "writer")
    _at_coordinator(cluster, lambda admin: admin.commit_transaction(producer))

    absent.start()
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 3), "full ISRs again")
    with Admin(absent.port) as admin:
        if _leader(absent) != absent.id:
            retrying(partial(admin.elect_preferred_leader, STATE))
    wait_until(lambda: _leader(absent) == absent.id, "the node that was away to lead")
    write(keyed_batch("filler", "last"))
    expected = {"kept": "plain", "committed": "later", "filler": "last"}
    expect_equal(_read_state(absent), expected, "the state that read_committed builds")


def _outlast_delete_retention(cluster: Cluster) -> None:
    """Keeps segments rolling until the cleaner could have dropped the tombstone and the marker.

    This waits for a time and not for their removal, because a broker may rightly keep them for the
    absent replica.
    """
    numbers = count()

    def after_a_write(condition: Callable[[], bool]) -> bool:
        _write(cluster, keyed_batch("filler", str(next(numbers))))
        return condition()

    def is_compacted() -> bool:
        return not any(_holds(node.data / str(STATE), b"old-value") for node in cluster.running)

    wait_until(partial(after_a_write, is_compacted), "compaction to drop the deleted record", 30)
    end = time.monotonic() + 15 * DELETE_RETENTION_SECONDS
    wait_until(partial(after_a_write, lambda: time.monotonic() > end), "delete.retention.ms")


def _read_state(node: Node) -> dict[str, str]:
    """Returns each key's last committed value, and leaves out keys that end in a tombstone."""
    flags = ["-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=10"]
    lines = call(["kcat", "-b", node.address, "-C", "-t", STATE.topic, "-e", "-K", "=", *flags])
    state = dict(line.split("=") for line in lines.splitlines())
    return {key: value for key, value in state.items() if value}


def _leader(witness: Node) -> int:
    return next(each.leader for each in wire.partitions(witness) if each.name == str(STATE))


def _write(cluster: Cluster, batch: bytes, transactional_id: str | None = None) -> None:
    def at_leader() -> None:
        witness = cluster.running[0]
        leader = _leader(witness)
        node = next((each for each in cluster.running if each.id == leader), witness)
        with Admin(node.port) as admin:
            admin.produce(STATE, batch, transactional_id)

    retrying(at_leader)


def _at_coordinator(cluster: Cluster, request: Callable[[Admin], T]) -> T:
    def at_each() -> T:
        for node in cluster.running:
            try:
                with Admin(node.port) as admin:
                    return request(admin)
            except Refused as refused:
                if refused.code != NOT_COORDINATOR:
                    raise
        raise Refused("every node", NOT_COORDINATOR)

    return retrying(at_each)


def from_a_long_metadata_log(context: Context) -> None:
    _catches_up_before_it_is_ready(context, SMALL_REQUESTS)


def from_a_large_snapshot(context: Context) -> None:
    snapshots = {"metadata.log.max.record.bytes.between.snapshots": str(1 << 20)}
    _catches_up_before_it_is_ready(context, {**SMALL_REQUESTS, **snapshots})


def _catches_up_before_it_is_ready(context: Context, settings: Settings) -> None:
    """A voter misses 4 MB of metadata, which is four times what one request may hold."""
    cluster = context.cluster(THREE_NODES, settings)
    absent = cluster.node(3)
    absent.stop()
    client_ids = (str(number).ljust(CLIENT_ID_BYTES, "x") for number in count())
    with Admin(cluster.node(1).port) as admin:
        for _ in range(QUOTA_REQUESTS):
            retrying(partial(admin.set_quotas, list(islice(client_ids, QUOTAS_IN_A_REQUEST))))
    missed = max(_voter_ends(cluster).values())

    absent.launch()
    wait_while_running([absent.process], absent.is_ready, "the voter to be ready", seconds=30)
    # Check the voter's progress with DescribeQuorum. Its broker fetches metadata separately, so
    # being ready does not prove that the voter has caught up. The controller learns of the progress
    # one round trip late.
    what = "the controller to see that the voter, which says it is ready, has caught up"
    wait_until(lambda: _voter_ends(cluster).get(absent.id, -1) >= missed, what, seconds=1)

    cluster.node(2).stop()
    with Admin(absent.port) as admin:
        retrying(partial(admin.set_quotas, ["needs-its-vote"]))
    # Kill the nodes to save time: on SIGTERM each voter would wait seconds for the other to take
    # over.
    cluster.kill()


def _voter_ends(cluster: Cluster) -> dict[int, int]:
    with Admin(cluster.node(1).port) as admin:
        return retrying(admin.voter_ends)


def from_many_deletions(context: Context) -> None:
    """A broker is down while its topic is deleted, and then over a thousand others.

    It must still delete the topic's data, although that deletion is the oldest and the first to be
    forgotten.
    """
    cluster = context.cluster([NodeSpec(), NodeSpec(Roles.BROKER)])
    absent = cluster.node(2)
    doomed, kept = Place("doomed"), Place("kept")
    with Admin(absent.port) as admin:
        for place in (doomed, kept):
            admin.create_topic(place.topic, replicas=[2])
            retrying(partial(admin.produce, place, plain_batch(f"{place} record".encode())))
    absent.stop()
    with Admin(cluster.node(1).port) as admin:
        admin.delete_topic(doomed.topic)
        others = [f"other-{number}" for number in range(DELETIONS)]
        admin.create_topics(others, node_id=1)
        admin.delete_topics(others)
    absent.start()

    def is_gone() -> bool:
        strays = [path.name for path in absent.data.glob("*-stray")]
        expect_equal(strays, [], "the stray folders")
        return not _holds(absent.data, f"{doomed} record".encode())

    wait_until(is_gone, "the deleted topic's record to leave the disk", seconds=30)
    with Admin(absent.port) as admin:
        expect(bool(retrying(partial(admin.fetch, kept, 0))), "a live topic lost its record")


def _holds(folder: Path, text: bytes) -> bool:
    """Whether a segment under `folder` contains `text`.

    If a file vanishes during the search the result is True, because it may only have been renamed.
    """
    with suppress(FileNotFoundError):
        return any(text in data for data in _segments(folder))
    return True


def _segments(folder: Path) -> Iterator[bytes]:
    return (path.read_bytes() for path in folder.rglob("*.log"))
