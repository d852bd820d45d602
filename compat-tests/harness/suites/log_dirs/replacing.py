"""A directory is replaced, dropped from log.dirs, or put back from an older copy."""

import shutil
from pathlib import Path

from harness.check import Context
from harness.cluster import THREE_NODES, NodeSpec, Roles
from harness.expect import expect, expect_equal
from harness.suites.disks.client import Place
from harness.suites.log_dirs import view
from harness.suites.log_dirs.refusals import expect_no_start
from harness.suites.log_dirs.site import Site

_BROKERS_AND_ONE_CONTROLLER = (*[NodeSpec(Roles.BROKER)] * 3, NodeSpec(Roles.CONTROLLER))
"""The controller is a separate node, so that the quorum stays up while all brokers are down."""


def with_a_marker(context: Context) -> None:
    site = Site(context, THREE_NODES)
    node = site.node
    lost = _lose_a_disk(site)
    lost.mkdir()
    (lost / "replaced").touch()
    node.start()
    site.expect_whole()
    site.write(site.create("later", 6))
    expect(lost in view.layout(node).values(), "the new disk got no replica")
    # The marker must not make the next start discard what the new disk holds by then.
    before = view.layout(node)
    node.restart()
    site.expect_whole()
    expect_equal(view.layout(node), before, "the layout after another restart")


def by_dropping_it(context: Context) -> None:
    site = Site(context, THREE_NODES)
    node = site.node
    lost = _lose_a_disk(site)
    site.use(node, [log_dir for log_dir in site.dirs[node] if log_dir != lost])
    node.start()
    site.expect_whole()
    expect_equal(set(view.log_dirs(node)), set(site.dirs[node]), "the described directories")
    expect_equal(view.findings(context, node, "log_dir_offline"), [], "the offline directories")


def _lose_a_disk(site: Site) -> Path:
    """Kills node 1 and deletes its second directory, while the others take more records."""
    places = _populate(site)
    lost = site.dirs[site.node][1]
    expect(lost in view.layout(site.node).values(), f"{lost} holds no replica")
    site.node.kill()
    shutil.rmtree(lost)
    site.write(places)
    return lost


def dropped_while_in_use(context: Context) -> None:
    """The start is refused until the directory's replicas have been moved off it."""
    site = Site(context)
    node = site.node
    first, second, third = site.dirs[node]
    site.write(site.create("wide", 6))
    node.stop()
    site.use(node, [first, third])
    expect_no_start(node, naming=[second])
    site.use(node, [first, second, third])
    node.start()
    site.expect_whole()
    site.move(node, dict.fromkeys(view.log_dirs(node)[second].replicas, third))
    site.expect_whole()
    site.use(node, [first, third])
    node.restart()
    site.expect_whole()


def mistyped(context: Context) -> None:
    """A disk is mounted at a new path, and log.dirs names another, empty one."""
    site = Site(context)
    node = site.node
    first, second, third = site.dirs[node]
    site.write(site.create("wide", 6))
    node.stop()
    moved = second.rename(second.with_name("moved"))
    site.use(node, [first, second.with_name("typo"), third])
    expect_no_start(node, naming=[second])
    site.use(node, [first, moved, third])
    node.start()
    site.expect_whole()


def restored_while_the_others_run(context: Context) -> None:
    site = Site(context, THREE_NODES)
    copy = _copy_and_move_on(site)
    site.node.stop()
    _restore(site, copy)
    site.node.start()
    site.expect_whole()


def restored_on_the_last_leader(context: Context) -> None:
    """The node stops cleanly as the last member of every ISR, and is the first to come back.

    Its own directory is up to date, so only the restored one shows that it lacks records.
    """
    site = Site(context, _BROKERS_AND_ONE_CONTROLLER)
    node, *others = site.cluster.brokers
    copy = _copy_and_move_on(site)
    for other in others:
        other.stop()
    site.wait_for_partitions(site.ledger.records, lambda it: it.leader == 1, "node 1 to lead")
    node.stop()
    _restore(site, copy)
    node.launch()
    site.wait(lambda: node.id not in view.unfenced_brokers(node), f"{node.name} to be unfenced")
    site.cluster.start()
    site.expect_whole()


def _populate(site: Site) -> list[Place]:
    places = site.create("led", 6) + site.create("followed", 3, replicas=[2, 1, 3])
    site.write(places * 3)
    return places


def _copy_and_move_on(site: Site) -> Path:
    """Copies node 1's second directory, and then makes the copy out of date in three ways.

    Its replicas get more records, one of them moves to another directory, and another moves in.
    """
    node = site.node
    _, second, third = site.dirs[node]
    places = _populate(site)
    copy = site.context.scratch / "copy"
    node.stop()
    shutil.copytree(second, copy, ignore=shutil.ignore_patterns("ballast"))
    node.start()
    site.wait_until_healthy()
    described = view.log_dirs(node)
    leaving = min(described[second].replicas)
    arriving = min(described[third].replicas)
    site.move(node, {leaving: third, arriving: second})
    site.write(places * 3)
    site.expect_whole()
    return copy


def _restore(site: Site, copy: Path) -> None:
    second = site.dirs[site.node][1]
    shutil.rmtree(second)
    shutil.copytree(copy, second)
