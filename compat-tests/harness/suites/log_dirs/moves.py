"""Moves between a node's directories, requested with AlterReplicaLogDirs."""

from functools import partial

from harness.check import Context
from harness.cluster import THREE_NODES
from harness.expect import expect, expect_equal
from harness.suites.disks.client import Client, Place, retrying
from harness.suites.log_dirs import view
from harness.suites.log_dirs.backlog import FAST, SLOW, create_backlog, wait_until_partly_copied
from harness.suites.log_dirs.load import audited_load
from harness.suites.log_dirs.site import (
    MOVE_RATE,
    Site,
    request_moves,
    set_dynamically,
    unfinished_moves,
)

MANY = 200
COMPACTED = Place("compacted")
KEYS = 20


def leader_and_follower(context: Context) -> None:
    site = Site(context, THREE_NODES)
    places = site.create("led", 2) + site.create("followed", 2, replicas=[2, 1, 3])
    site.write(places * 3)
    before = site.partitions()
    _move_while_writing(site, places)
    expect_equal(_leaders(site.partitions()), _leaders(before), "the leaders after the moves")
    site.expect_whole()


def under_load(context: Context) -> None:
    """Every replica of every node, internal topics included, goes once around the directories."""
    site = Site(context, THREE_NODES)
    with audited_load(site) as workload:
        before = site.partitions()
        topics = {place.topic for place in before}
        expect({"__consumer_offsets", "__transaction_state"} <= topics, f"the topics are {topics}")
        for _ in site.dirs[site.node]:
            plans = {node: site.next_dirs(node, view.layout(node)) for node in site.cluster.nodes}
            for node, targets in plans.items():
                request_moves(node, targets)
            for node, targets in plans.items():
                site.wait_for_moves(node, targets)
            workload.wait_for_progress()
        expect_equal(_leaders(site.partitions()), _leaders(before), "the leaders after the moves")


def many_at_once(context: Context) -> None:
    site = Site(context)
    places = site.create("wide", MANY)
    site.write(places)
    _move_while_writing(site, places)
    moved = view.layout(site.node)
    site.node.restart()
    site.expect_whole()
    expect_equal(view.layout(site.node), moved, "the layout after a restart")


def cancelled(context: Context) -> None:
    """A move is sent on to a third directory, and then cancelled by asking for the first."""
    site = Site(context)
    node = site.node
    place = create_backlog(site)
    home = view.layout(node)[place]
    set_dynamically(site, node, MOVE_RATE, SLOW)
    for target in (log_dir for log_dir in site.dirs[node] if log_dir != home):
        request_moves(node, {place: target})
        site.write([place])
        copying = [path for path, it in view.log_dirs(node).items() if place in it.future_replicas]
        expect_equal(copying, [target], "the directories with a future replica")
    wait_until_partly_copied(site, node, place)
    site.move(node, {place: home})
    site.expect_whole()
    set_dynamically(site, node, MOVE_RATE, FAST)
    node.restart()
    site.expect_whole()
    expect_equal(unfinished_moves(node, {place: home}), [], "the moves after a restart")


def consumer_offsets(context: Context) -> None:
    site = Site(context)
    node = site.node
    groups = [f"group{number}" for number in range(9)]
    with Client(node.port) as client:
        site.ledger.begin_commits(client, groups[0])

    def commit_all() -> None:
        with Client(node.port) as client:
            for group in groups:
                retrying(partial(site.ledger.commit, client, group))

    commit_all()
    places = [place for place in view.layout(node) if place.topic == "__consumer_offsets"]
    expect_equal(len(places), 3, "the number of partitions of __consumer_offsets")
    targets = site.next_dirs(node, places)
    request_moves(node, targets)
    commit_all()
    site.wait_for_moves(node, targets)
    # Only the restart makes the coordinator read the offsets from the moved files.
    node.restart()
    with Client(node.port) as client:
        site.ledger.verify(client)
    commit_all()
    site.expect_whole()
    expect_equal(unfinished_moves(node, targets), [], "the moves after a restart")


def compacted(context: Context) -> None:
    """A log with gaps in its offsets is moved, and is compacted again in its new directory."""
    site = Site(context)
    node = site.node
    settings = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    with Client(node.port) as client:
        client.create_topic(COMPACTED.topic, settings=settings)
    table = _Table(site)
    for _ in site.dirs[node]:
        table.overwrite_until_compacted()
        targets = site.next_dirs(node, [COMPACTED])
        request_moves(node, targets)
        table.overwrite()
        site.wait_for_moves(node, targets)
        table.read()
    node.restart()
    table.read()
    site.expect_whole()


class _Table:
    """Writes rounds of the same keys to the compacted topic. A value is its expected offset."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._end = 0

    def overwrite(self) -> None:
        """Writes each key again, and one key that is never overwritten."""
        keys = [f"once{self._end}", *(f"key{number}" for number in range(KEYS))]
        lines = [f"{key}:{offset}\n" for offset, key in enumerate(keys, self._end)]
        self._kcat("-P", "-K:", "-Xenable.idempotence=true", stdin="".join(lines))
        self._end += len(keys)

    def overwrite_until_compacted(self) -> None:
        doomed = self._end + 1
        # The second round replaces the first, and the third closes the second's segment.
        for _ in range(3):
            self.overwrite()
        self._site.wait(lambda: doomed in self.read(), f"compaction to remove offset {doomed}")

    def read(self) -> list[int]:
        """Returns the offsets in the log. Each key's last record must be there, at its offset."""
        rows = [line.split() for line in self._kcat("-C", "-e", "-f%o %s\n").splitlines()]
        offsets = [int(offset) for offset, _ in rows]
        expect_equal([int(value) for _, value in rows], offsets, "the values at their offsets")
        needed = {*range(0, self._end, KEYS + 1), *range(self._end - KEYS, self._end)}
        expect_equal(sorted(needed - set(offsets)), [], "the offsets that were lost")
        expect_equal(offsets, sorted(set(offsets)), "the order of the offsets")
        return offsets

    def _kcat(self, *flags: str, stdin: str = "") -> str:
        command = ["kcat", "-b", self._site.node.address, "-t", COMPACTED.topic, "-p0", *flags]
        kcat = self._site.context.processes.start("kcat", command)
        kcat.finish(stdin)
        return kcat.stdout


def _move_while_writing(site: Site, places: list[Place]) -> None:
    targets = site.next_dirs(site.node, places)
    request_moves(site.node, targets)

    def unfinished() -> list[Place]:
        site.write(places)
        return unfinished_moves(site.node, targets)

    site.wait(unfinished, "the moves to finish")


def _leaders(states: dict[Place, view.PartitionState]) -> dict[Place, int]:
    return {place: state.leader for place, state in states.items()}
