"""A node is put back from an old snapshot of its disk, on its own address."""

import struct
from functools import partial
from pathlib import Path

from harness.check import Context
from harness.cluster import NodeSpec, Roles
from harness.expect import expect_equal
from harness.suites.cluster.identity import view
from harness.suites.cluster.identity.deployment import (
    SECONDS,
    Deployment,
    complaint,
    metadata_if_serving,
)
from harness.suites.cluster.movable import MovableNode
from harness.suites.disks.client import Client, Place
from harness.suites.disks.wire import Api, Closed

_BROKERS_AND_ONE_CONTROLLER = (*[NodeSpec(Roles.BROKER)] * 3, NodeSpec(Roles.CONTROLLER))
"""The controller is a separate node, so that the quorum stays up while all brokers are down."""


def taken_while_running(context: Context) -> None:
    production = Deployment(context)
    production.begin()
    node = production.cluster.member(production.controller_id())
    snapshot = context.scratch / "snapshot"
    node.copy_disk(snapshot)
    _move_on(production)
    node.kill()
    node.restore_disk(snapshot)
    node.start()
    production.finish()


def taken_at_a_stop(context: Context) -> None:
    production = Deployment(context)
    production.begin()
    node = production.cluster.member(production.controller_id())
    snapshot = _snapshot_at_a_stop(context, node)
    _move_on(production)
    node.stop()
    node.restore_disk(snapshot)
    node.start()
    production.finish()


def only_candidate(min_insync_replicas: int, context: Context) -> None:
    """The restored broker was the last member of every ISR, and is the first to come back.

    It must not become leader, because it lacks acknowledged records. With `min.insync.replicas=1`
    it might have been the only one to hold some records. Its partitions may then wait for an
    unclean election, as after the loss of its disk, and that election must choose the longest log.
    """
    settings = {"min.insync.replicas": str(min_insync_replicas)}
    production = Deployment(context, settings=settings, specs=_BROKERS_AND_ONE_CONTROLLER)
    production.begin()
    node, *others = production.cluster.members[:3]
    snapshot = _snapshot_at_a_stop(context, node)
    _move_on(production)
    for other in others:
        other.stop()
        production.wait_until_in_sync()
    node.stop()
    node.restore_disk(snapshot)

    node.launch()
    production.wait(lambda: _unfenced(node) == [node.id], f"{node.name} to be unfenced")
    leaders = {topic: state.leader for topic, state in view.metadata(node).topics.items()}
    expect_equal(leaders, dict.fromkeys(leaders, -1), f"the leaders while {node.name} is alone")
    for other in others:
        other.launch()
    production.wait(lambda: _unfenced(node) == [1, 2, 3], "all brokers to be unfenced")
    if min_insync_replicas == 1:
        production.wait(partial(_elect_uncleanly, node), "an unclean election")
    production.cluster.start()
    production.finish()


def deciding_vote(context: Context) -> None:
    """The restored voter and a lagging voter are a majority, but both lack a committed topic.

    The topic must survive. The lagging voter saw the restored node register after the snapshot was
    taken, so it can detect the restore.
    """
    production = Deployment(context)
    production.begin()
    node, complete, lagging = production.cluster.members
    snapshot = _snapshot_at_a_stop(context, node)
    production.wait_until_in_sync()
    lagging.stop()
    _move_on(production)
    production.cluster.stop()
    node.restore_disk(snapshot)

    node.launch()
    lagging.launch()

    def has_decided() -> bool:
        waits = complaint(lagging.process, "no controller is active") is not None
        return waits or metadata_if_serving(lagging) is not None

    production.wait(has_decided, "the two voters to elect a controller, or to say that they wait")
    complete.launch()
    production.cluster.start()
    production.finish()


def _snapshot_at_a_stop(context: Context, node: MovableNode) -> Path:
    snapshot = context.scratch / "snapshot"
    node.stop()
    node.copy_disk(snapshot)
    node.start()
    return snapshot


def _move_on(production: Deployment) -> None:
    """Commits a topic and records that no snapshot so far has."""
    production.add_topic("after-the-snapshot")
    production.wait_until_in_sync()
    production.write()


def _unfenced(node: MovableNode) -> list[int]:
    try:
        return sorted(view.metadata(node).addresses)
    except Closed:
        return []


def _elect_uncleanly(node: MovableNode) -> bool:
    """Requests an unclean election for each leaderless partition.

    Returns True if there was none.
    """
    leaderless = [topic for topic, state in view.metadata(node).topics.items() if state.leader < 0]
    with Client(node.port) as client:
        for topic in leaderless:
            body = b"\1" + Place(topic).encode() + struct.pack(">i", 1000 * SECONDS)
            client.ask(Api.ELECT_LEADERS, 1, body)
    return not leaderless
