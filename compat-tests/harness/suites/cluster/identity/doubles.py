"""A second node starts with the id of a running node, and with the same list of voters."""

from harness.check import Context
from harness.cluster import THREE_NODES, NodeSpec, Roles
from harness.suites.cluster.identity.deployment import Deployment, complaint, expect_explained_exit
from harness.suites.cluster.movable import MovableNode

_DOUBLED = r"\bcop(y|ied)\b|twice|duplicate|already|another (broker|node|process)"
_ID_IN_USE = rf"(?=.*node\.id)(?=.*({_DOUBLED}|in use|same|share))"
_SILENCE_SECONDS = 8
"""How long a node may wait for its id to be free before it must log why.

This is more than two broker session timeouts.
"""


def copied_at_a_stop(context: Context) -> None:
    """A copy taken after a clean shutdown must exit.

    Its broker epoch is older than the original's.
    """
    production = Deployment(context)
    production.begin()
    original = _follower(production)
    double = production.cluster.second_node(original.id, NodeSpec())
    original.stop()
    original.copy_disk(double.data)
    original.start()
    _expect_turned_away(production, double)


def copied_while_running(context: Context) -> None:
    """A copy of the running active controller must exit, though it has the original's epochs."""
    production = Deployment(context)
    production.begin()
    original = production.cluster.member(production.controller_id())
    double = production.cluster.second_node(original.id, NodeSpec())
    original.copy_disk(double.data)
    _expect_turned_away(production, double)


def blank(roles: Roles, context: Context) -> None:
    """A node with an empty disk claims an id that is in use.

    It may exit or wait for the id to be free, but it must log why, and must not replace the
    original as a voter.
    """
    # A broker-only node rejects settings that list its id as a voter, so use a fourth, non-voter
    # id.
    specs = [*THREE_NODES, NodeSpec(roles)] if roles == Roles.BROKER else THREE_NODES
    production = Deployment(context, specs=specs)
    production.begin()
    original = production.cluster.member(4) if roles == Roles.BROKER else _follower(production)
    newcomer = production.cluster.second_node(original.id, NodeSpec(roles))
    before = production.outlook()
    newcomer.launch()
    process = newcomer.process

    def has_spoken() -> bool:
        return not process.running or complaint(process, _ID_IN_USE) is not None

    what = f"{newcomer.name} to say that its id is in use"
    production.watch_until(before, has_spoken, what, _SILENCE_SECONDS)
    if not process.running:
        expect_explained_exit(newcomer, _ID_IN_USE)
    process.kill()
    production.expect_undisturbed(before)
    production.finish()


def _follower(production: Deployment) -> MovableNode:
    controller_id = production.controller_id()
    return next(node for node in production.cluster.members if node.id != controller_id)


def _expect_turned_away(production: Deployment, double: MovableNode) -> None:
    production.wait_until_in_sync()
    production.write()
    before = production.outlook()
    double.launch()
    production.watch_until(before, lambda: not double.process.running, f"{double.name} to exit")
    expect_explained_exit(double, _DOUBLED)
    production.finish()
