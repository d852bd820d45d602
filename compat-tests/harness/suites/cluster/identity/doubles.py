"""A second node with the id of one that is running, and with the same list of voters."""

from harness.check import Context
from harness.cluster import THREE_NODES, NodeSpec, Roles
from harness.suites.cluster.identity.deployment import Deployment, complaint, expect_explained_exit
from harness.suites.cluster.movable import MovableNode

_DOUBLED = r"\bcop(y|ied)\b|twice|duplicate|already|another (broker|node|process)"
_ID_IN_USE = rf"(?=.*node\.id)(?=.*({_DOUBLED}|in use|same|share))"
_SILENCE_SECONDS = 8
"""How long a node may wait for its id without a word. That is over two broker sessions."""


def copied_at_a_stop(context: Context) -> None:
    """The copy has the mark of a clean stop, and an older broker epoch than the original."""
    production = Deployment(context)
    production.begin()
    original = _follower(production)
    double = production.cluster.second_node(original.id, NodeSpec())
    original.stop()
    original.copy_disk(double.data)
    original.start()
    _expect_turned_away(production, double)


def copied_while_running(context: Context) -> None:
    """The copy is of the active controller, and has the same epochs as the original."""
    production = Deployment(context)
    production.begin()
    original = production.cluster.member(production.controller_id())
    double = production.cluster.second_node(original.id, NodeSpec())
    original.copy_disk(double.data)
    _expect_turned_away(production, double)


def blank(roles: Roles, context: Context) -> None:
    """It may exit or wait for the id to be free, but must say why, and must not take the vote."""
    # A node that is only a broker is refused by its own settings if they list it as a voter.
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
