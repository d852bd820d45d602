"""Nodes keep their disks and get new addresses. The cluster must not mistake them for copies."""

from harness.check import Context
from harness.cluster import Quorum
from harness.suites.cluster.identity.deployment import Deployment


def all_at_once(context: Context, *, after_a_crash: bool) -> None:
    production = Deployment(context)
    production.begin()
    cluster = production.cluster
    if after_a_crash:
        cluster.kill()
    else:
        cluster.stop()
    for node in cluster.members:
        cluster.move(node)
    cluster.start()
    production.wait_until_in_sync()
    # The move is complete only if a node that restarts finds the others again.
    cluster.member(production.controller_id()).restart()
    production.add_topic("after-the-move")
    production.finish()


def one_at_a_time(quorum: Quorum, context: Context) -> None:
    """Moves the nodes one by one.

    The addresses in `controller.quorum.voters` override those that a node learns, so with that
    setting the other nodes are restarted after each move.
    """
    production = Deployment(context, quorum=quorum)
    production.begin()
    cluster = production.cluster
    for node in cluster.members:
        node.stop()
        production.write()
        cluster.move(node)
        node.start()
        if quorum is Quorum.VOTERS:
            for other in cluster.members:
                if other is not node:
                    other.restart()
        production.wait_until_in_sync()
    production.add_topic("after-the-move")
    production.finish()
