"""Failing and corrupted disks in a cluster, where other replicas take over and repair the log."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.check import Context
from harness.cluster import THREE_NODES, Cluster, Node, new_cluster
from harness.expect import expect, expect_equal
from harness.faults import wire
from harness.process import wait_while_running
from harness.suites.disks.batches import parse
from harness.suites.disks.client import RETRIABLE, Client, Place, error_code, retrying
from harness.suites.disks.damage import (
    RECORD_BYTES,
    RECORDS_FOR_TWO_SEGMENTS,
    SMALL_SEGMENTS,
    damage,
)
from harness.suites.disks.filesystems import MIB, fill, tmpfs
from harness.suites.disks.injection import (
    HELD_OFFLINE,
    SOON_REOPENED,
    SYNCS,
    WRITES,
    failing_with_the_journal,
    first_segment,
)
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import ending_on_failure, wait_for_log

ALL = [1, 2, 3]
SETTINGS = {
    **SMALL_SEGMENTS,
    **HELD_OFFLINE,
    "log.durability": "fsync",
    "log.scrub.initial.delay.ms": "3600000",
    "auto.leader.rebalance.enable": "false",
}


def take_over_and_mend(context: Context) -> None:
    """Runs each disk fault on a topic of its own, which node 1 leads at first."""
    ledger = Ledger()
    cluster = new_cluster(context.ottla, context.processes, context.scratch, THREE_NODES, SETTINGS)
    with tmpfs(context.scratch / "disk", 48 * MIB) as disk, ending_on_failure(context):
        cluster.node(3).data = disk / "data"
        cluster.start()
        failed = [_fail_the_leader(context, cluster, ledger, calls) for calls in (SYNCS, WRITES)]
        # This applies from node 1's next restart, and gets the full follower out of the ISR sooner.
        cluster.node(1).settings["replica.lag.time.max.ms"] = "3000"
        _damage_the_leader(cluster, ledger)
        # Node 1's restart in `_damage_the_leader` also brought its failed replicas back online.
        for place in failed:
            _is_whole_again(cluster, ledger, place)
        _damage_a_follower(cluster, ledger)
        _fill_a_follower(cluster, ledger, disk)
        cluster.stop()


def return_by_themselves(context: Context) -> None:
    """A leader and a follower each fail for a while, and catch up with no restart."""
    ledger = Ledger()
    cluster = context.cluster(settings={**SETTINGS, **SOON_REOPENED})
    for node, calls in (cluster.node(1), SYNCS), (cluster.node(2), WRITES):
        place = _create(cluster, ledger, f"passing-{node.id}", records=3)
        others = [each for each in ALL if each != node.id]
        with failing_with_the_journal(context, node, calls, first_segment(node, place)):
            with Client(cluster.node(1).port) as client:
                error_code(partial(ledger.write, client, place))
            _wait_for(cluster, place, partial(_is_in_sync_on, others), f"do without {node.name}")
            _serves_all(cluster, ledger, place)
        _is_whole_again(cluster, ledger, place)


def _is_in_sync_on(nodes: list[int], partition: wire.Partition) -> bool:
    return sorted(partition.in_sync) == nodes


def _fail_the_leader(context: Context, cluster: Cluster, ledger: Ledger, calls: str) -> Place:
    leader = cluster.node(1)
    place = _create(cluster, ledger, f"failed-{calls.partition(',')[0]}", records=1)
    with (
        Client(leader.port) as client,
        failing_with_the_journal(context, leader, calls, first_segment(leader, place)),
    ):
        code = error_code(partial(ledger.write, client, place))
    expect(code in RETRIABLE, f"a write got error code {code} while the leader's {calls} failed")
    _wait_for(cluster, place, lambda it: it.leader in (2, 3) and 1 not in it.in_sync, "move")
    _serves_all(cluster, ledger, place)
    return place


def _damage_the_leader(cluster: Cluster, ledger: Ledger) -> None:
    """Corrupts a batch on the leader, and expects the leadership to move.

    The node is restarted, because it does not verify batches that it has just written itself.
    """
    leader = cluster.node(1)
    place = _create(cluster, ledger, "damaged-leader", RECORDS_FOR_TWO_SEGMENTS)
    # Recovery reads everything past the recovery point, and would find the damage before a fetch.
    has_checkpoint = partial(_has_checkpoint_past_first_segment, leader.data / str(place))
    wait_while_running([leader.process], has_checkpoint, f"{leader.name} to checkpoint {place}")
    leader.kill()
    found = damage(leader, place, 4)
    leader.start()
    _wait_for(cluster, place, lambda it: sorted(it.in_sync) == ALL, "have all replicas in sync")
    with Client(leader.port) as client:
        retrying(partial(client.elect_preferred_leader, place))
        _wait_for(cluster, place, lambda it: it.leader == 1, "return")
        code = error_code(partial(client.fetch, place, found.batch.offset))
    expect(code in RETRIABLE, f"a fetch of the leader's damaged batch got error code {code}")
    found.wait_for_report(leader)
    _wait_for(cluster, place, lambda it: it.leader in (2, 3), "move")
    _is_whole_again(cluster, ledger, place)


def _has_checkpoint_past_first_segment(directory: Path) -> bool:
    """A checkpoint writes a producer snapshot named for its offset, and then stores that offset."""
    second_segment = max(int(path.stem) for path in directory.glob("*.log"))
    offsets = [int(path.stem) for path in directory.glob("*.snapshot")]
    stored = (directory / "recovery-point").read_bytes()
    return any(0 < second_segment <= it and it.to_bytes(8, "big") in stored for it in offsets)


def _damage_a_follower(cluster: Cluster, ledger: Ledger) -> None:
    """Corrupts a batch on a follower. No client reads it, so the background scan must find it."""
    follower = cluster.node(3)
    place = _create(cluster, ledger, "damaged-follower", RECORDS_FOR_TWO_SEGMENTS)
    follower.stop()
    found = damage(follower, place, 4)
    follower.settings["log.scrub.initial.delay.ms"] = "0"
    follower.start()
    found.wait_for_report(follower)
    _is_whole_again(cluster, ledger, place)


def _fill_a_follower(cluster: Cluster, ledger: Ledger, disk: Path) -> None:
    follower = cluster.node(3)
    place = _create(cluster, ledger, "full-follower", records=1)
    filler = fill(disk)
    wait_for_log(follower, r"log\.disk\.reserve\.bytes")
    with Client(cluster.node(1).port) as client:
        retrying(partial(ledger.write, client, place, RECORD_BYTES))
    _wait_for(cluster, place, lambda it: sorted(it.in_sync) == [1, 2], "do without the full node")
    filler.unlink()
    _is_whole_again(cluster, ledger, place)


def _create(cluster: Cluster, ledger: Ledger, topic: str, records: int) -> Place:
    place = Place(topic)
    with Client(cluster.node(1).port) as client:
        client.create_topic(topic, replicas=ALL)
        _wait_for(cluster, place, lambda it: it.leader == 1 and len(it.in_sync) == 3, "begin")
        ledger.begin(client, place)
        for _ in range(records - 1):
            retrying(partial(ledger.write, client, place, RECORD_BYTES))
    return place


def _is_whole_again(cluster: Cluster, ledger: Ledger, place: Place) -> None:
    """Requires a full ISR, and every acknowledged record in every replica's own files."""
    for node in cluster.nodes:
        holds_all = partial(_holds_all, node, ledger, place)
        wait_while_running([node.process], holds_all, f"{node.name} to copy {place}")
    _wait_for(cluster, place, lambda it: sorted(it.in_sync) == ALL, "have all replicas in sync")
    _serves_all(cluster, ledger, place)


def _holds_all(node: Node, ledger: Ledger, place: Place) -> bool:
    with suppress(FileNotFoundError):
        segments = [path.read_bytes() for path in (node.data / str(place)).glob("*.log")]
        stored = {batch.offset: batch.value for data in segments for batch in parse(data)}
        return ledger.records[place].items() <= stored.items()
    return False


def _serves_all(cluster: Cluster, ledger: Ledger, place: Place) -> None:
    leader = _wait_for(cluster, place, lambda it: it.leader in ALL, "have a leader").leader
    with Client(cluster.node(leader).port) as client:
        ledger.begin(client, place)
        expect_equal(ledger.lost_records(client, place), [], f"lost offsets of {place}")


def _wait_for(
    cluster: Cluster, place: Place, holds: Callable[[wire.Partition], bool], what: str
) -> wire.Partition:
    """Waits until all nodes say the same of the partition, and `holds` is true of it."""
    views: list[wire.Partition] = []

    def agreed() -> bool:
        views.clear()
        with suppress(wire.NoAnswer):
            for node in cluster.nodes:
                views.extend(each for each in wire.partitions(node) if each.name == str(place))
        return len(views) == len(ALL) and all(it == views[0] and holds(it) for it in views)

    wait_while_running([node.process for node in cluster.nodes], agreed, f"{place} to {what}")
    return views[0]
