"""One of a node's three disks fails, takes only its own replicas offline, and comes back."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.check import Context
from harness.cluster import THREE_NODES, Node
from harness.expect import Failure, expect, expect_equal, expect_match, wait_until
from harness.faults import wire
from harness.suites.commands.program import expect_soon
from harness.suites.disks.client import (
    RETRIABLE,
    STORAGE_ERROR,
    Client,
    Place,
    error_code,
    expect_refusal,
)
from harness.suites.disks.filesystems import MIB, fill
from harness.suites.log_dirs import view
from harness.suites.log_dirs.backlog import FAST, SLOW, create_backlog, wait_until_partly_copied
from harness.suites.log_dirs.disks import Disk, Fault, io_errors, on_disks
from harness.suites.log_dirs.load import audited_load
from harness.suites.log_dirs.site import (
    MOVE_RATE,
    ONE_NODE,
    Site,
    alter_log_dirs,
    request_moves,
    set_dynamically,
    unfinished_moves,
)

OFFLINE = "log_dir_offline"


def _populate(site: Site, disk: Disk) -> tuple[list[Place], list[Place]]:
    """Puts a leader, and in a cluster a follower, on each disk.

    Returns the partitions on `disk`, leader first, and those on the other disks.
    """
    places = site.create("led", 3)
    if len(site.cluster.nodes) > 1:
        places += site.create("followed", 3, replicas=[2, 1, 3])
    site.write(places * 3)
    layout = view.layout(site.node)
    struck = [place for place in places if layout[place] == disk.log_dir]
    expect_equal(len(struck), len(places) // 3, f"the number of replicas in {disk.log_dir}")
    return struck, [place for place in places if place not in struck]


def on_one_node(fault: Fault, context: Context) -> None:
    with on_disks(context, ONE_NODE) as (site, (_, disk, _)):
        node = site.node
        (struck,), spared = _populate(site, disk)
        before = view.layout(node)
        mend = fault(site, disk)
        with Client(node.port) as client:
            code = error_code(partial(site.ledger.write, client, struck))
            expect(code in RETRIABLE, f"a write to the failed disk got error code {code}")
            _expect_reported(site, offline=disk.log_dir)
            code = error_code(partial(client.fetch, struck, 0))
            expect(code in RETRIABLE, f"a fetch from the failed disk got error code {code}")
        site.expect_served(spared)
        _expect_avoided(site, disk, [struck], spared[0])
        _expect_return(site, mend, before)


def on_three_nodes(fault: Fault, context: Context) -> None:
    with on_disks(context, THREE_NODES) as (site, (_, disk, _)):
        struck, spared = _populate(site, disk)
        before = view.layout(site.node)
        mend = fault(site, disk)
        site.write(struck)
        _expect_reported(site, offline=disk.log_dir)
        site.wait_for_partitions(struck, _does_without_node_1, "the other replicas to take over")
        site.wait_for_partitions(spared, lambda it: it.is_healthy, "the other disks to be in sync")
        site.expect_served(struck + spared)
        _expect_avoided(site, disk, struck, spared[0])
        _expect_return(site, mend, before)


def under_load(context: Context) -> None:
    """The disk that fails holds replicas of the clients' topics and of both internal topics."""
    with on_disks(context, THREE_NODES) as (site, (_, disk, _)), audited_load(site) as workload:
        node = site.node
        struck = [place for place in view.layout(node) if place.partition != 1]
        site.move(node, dict.fromkeys(struck, disk.log_dir))
        before = view.layout(node)
        mend = io_errors(site, disk)
        _expect_reported(site, offline=disk.log_dir)
        site.wait_for_partitions(struck, _does_without_node_1, "the other replicas to take over")
        workload.wait_for_progress()
        _expect_return(site, mend, before)


def target_of_a_move(context: Context) -> None:
    """The replica that was being copied to the failed disk goes on serving from its own."""
    with on_disks(context, ONE_NODE) as (site, (own, disk, _)):
        node = site.node
        place = create_backlog(site)
        site.move(node, {place: own.log_dir})
        set_dynamically(site, node, MOVE_RATE, SLOW)
        request_moves(node, {place: disk.log_dir})
        wait_until_partly_copied(site, node, place)
        mend = io_errors(site, disk)
        set_dynamically(site, node, MOVE_RATE, FAST)
        _expect_reported(site, offline=disk.log_dir)
        site.expect_served([place])
        node.stop()
        mend()
        node.start()
        site.move(node, {place: disk.log_dir})
        site.expect_whole()


def own_disk(context: Context) -> None:
    """The node exits when the disk with its metadata log fails, and loses nothing."""
    with on_disks(context, ONE_NODE) as (site, (disk, _, _)):
        node = site.node
        _populate(site, disk)
        mend = io_errors(site, disk)

        def has_exited() -> bool:
            try:
                wire.create_topic(node, "more", [[node.id]])
            except wire.NoAnswer:
                return not node.process.running
            raise Failure("a topic was created without a metadata log")

        wait_until(has_exited, f"{node.name} to exit")
        expect_match(re.escape(str(disk.log_dir)), node.expect_exit())
        mend()
        node.start()
        site.expect_whole()


def full_on_one_node(context: Context) -> None:
    with on_disks(context, ONE_NODE) as (site, (_, disk, _)):
        (struck,), spared = _populate(site, disk)
        filler = _fill(site, disk)
        with Client(site.node.port) as client:
            write = partial(site.ledger.write, client, struck, MIB // 4)
            expect_refusal(write, STORAGE_ERROR, "a write to the full disk", within=64)
            site.ledger.verify(client, struck)
        site.expect_served(spared)
        _expect_reported_full(site, disk)
        filler.unlink()
        site.expect_whole()


def full_on_three_nodes(context: Context) -> None:
    with on_disks(context, THREE_NODES) as (site, (_, disk, _)):
        (_, followed), spared = _populate(site, disk)
        filler = _fill(site, disk)

        def keeps_up() -> bool:
            site.write([followed], MIB // 4)
            return site.node.id in site.partitions()[followed].isr

        site.wait(keeps_up, "the follower on the full disk to leave the ISR")
        site.expect_served([followed, *spared])
        site.wait_for_partitions(spared, lambda it: it.is_healthy, "the other disks to be in sync")
        _expect_reported_full(site, disk)
        filler.unlink()
        site.expect_whole()


def _fill(site: Site, disk: Disk) -> Path:
    filler = fill(disk.folder)

    def sees_room() -> bool:
        return view.log_dirs(site.node)[disk.log_dir].usable_bytes > 8 * MIB

    site.wait(sees_room, "DescribeLogDirs to show the full disk")
    return filler


def _expect_reported_full(site: Site, disk: Disk) -> None:
    """A full disk is not a failed one: it stays online."""
    node = site.node

    def with_little_room() -> list[Path]:
        room = {it: view.metric(node, "available_bytes", it) for it in site.dirs[node]}
        return [log_dir for log_dir, available in room.items() if available <= 8 * MIB]

    expect_soon(with_little_room, [disk.log_dir], "the metrics to show the full disk")
    _expect_reported(site, offline=None)
    named = [it["node"] for it in view.findings(site.context, node, "disk_full")]
    expect(node.id in named, f"`cluster check` finds the disks of nodes {named} full")


def _does_without_node_1(state: view.PartitionState) -> bool:
    return state.leader in (2, 3) and state.isr == [2, 3]


def _expect_reported(site: Site, offline: Path | None) -> None:
    """Requires DescribeLogDirs, the metrics and `cluster check` to name this directory alone."""
    node = site.node
    codes = {it: STORAGE_ERROR if it == offline else 0 for it in site.dirs[node]}
    online = {it: float(it != offline) for it in site.dirs[node]}
    expect_soon(
        lambda: {path: it.error_code for path, it in view.log_dirs(node).items()},
        codes,
        "the error codes of DescribeLogDirs",
    )
    expect_soon(
        lambda: {it: view.metric(node, "online", it) for it in online}, online, "the metrics"
    )
    for log_dir in (it for it in site.dirs[node] if it != offline):
        site.wait(partial(_has_no_size, node, log_dir), f"a metric of the size of {log_dir}")
    findings = view.findings(site.context, node, OFFLINE)
    expect_equal([it["node"] for it in findings], [node.id] if offline else [], OFFLINE)
    for finding in findings:
        expect_equal(finding["severity"], "problem", f"the severity of {OFFLINE}")
        expect_match(re.escape(str(offline)), finding["cause"])


def _has_no_size(node: Node, log_dir: Path) -> bool:
    return view.metric(node, "size_bytes", log_dir) <= 0


def _expect_avoided(site: Site, disk: Disk, struck: list[Place], spared: Place) -> None:
    """Requires that nothing new goes to the failed disk, and that nothing of it is made anew."""
    node = site.node
    site.expect_served(site.create("later", 3))
    codes = alter_log_dirs(node, {spared: disk.log_dir})
    expect_equal(codes, {spared: STORAGE_ERROR}, "the error code of a move to the failed disk")
    for log_dir in site.dirs[node]:
        if log_dir != disk.log_dir:
            found = view.places_on_disk(log_dir) | view.log_dirs(node)[log_dir].replicas.keys()
            expect_equal(found & set(struck), set(), f"the failed disk's replicas in {log_dir}")


def _expect_return(site: Site, mend: Callable[[], None], before: dict[Place, Path]) -> None:
    node = site.node
    node.stop()
    mend()
    node.start()
    site.expect_whole()
    _expect_reported(site, offline=None)
    expect_equal(unfinished_moves(node, before), [], "the replicas that are not where they were")
