"""A restore drill: copies of all three nodes run on other ports, configured with only each other.

They must not disturb the original cluster, which is called production here.
"""

import copy

from harness.check import Context
from harness.cluster import Node
from harness.process import wait_while_running
from harness.suites.cluster.identity.deployment import (
    SECONDS,
    Deployment,
    Outlook,
    complaint,
    expect_explained_exit,
    metadata_if_serving,
)

_WHY = r"\bcop(y|ies|ied)\b|another|already|twice"


def beside_production(context: Context) -> None:
    production, copies = _copied(context)
    before = _resume(production)

    _launch(copies)
    _expect_apart(production, before, copies)


def before_production(context: Context) -> None:
    """The copies get ahead, in epochs and in records, while production is down."""
    production, copies = _copied(context)
    _launch(copies)
    wait_while_running([], lambda: _has_settled(copies), "the copies to form or stop", SECONDS)
    formed = _has_formed(copies)
    if formed:
        _diverge(copies)

    before = _resume(production)
    if formed:
        # Restart the copies. They look for the controllers again, and now production is running.
        copies.finish()
        _launch(copies)
        production.watch_until(before, lambda: _has_settled(copies), "the copies to form again")
        if _has_formed(copies):
            copies.finish()
    production.expect_undisturbed(before)
    production.finish()


def around_production(context: Context) -> None:
    """Two copies start before production and the third after it.

    Until then the first two know the third node only by its address in production.
    """
    production, copies = _copied(context)
    *early, late = copies.cluster.nodes
    for node in early:
        node.launch()
    wait_while_running([], lambda: all(map(_has_reacted, early)), "two copies to react", SECONDS)

    before = _resume(production)
    late.launch()
    _expect_apart(production, before, copies)


def _expect_apart(production: Deployment, before: Outlook, copies: Deployment) -> None:
    production.watch_until(before, lambda: _has_settled(copies), "the copies to form or stop")
    if _has_formed(copies):
        _diverge(copies)
        production.expect_undisturbed(before)
        copies.finish()
    production.expect_undisturbed(before)
    production.finish()


def _has_reacted(node: Node) -> bool:
    """Whether the node is ready, has exited, or has logged a warning or an error."""
    process = node.process
    return not process.running or node.is_ready() or complaint(process, "") is not None


def _copied(context: Context) -> tuple[Deployment, Deployment]:
    """Returns production and its copies, all stopped."""
    production = Deployment(context)
    production.begin()
    production.cluster.stop()
    copies = Deployment(context, "copy")
    for original, duplicate in zip(production.cluster.members, copies.cluster.members, strict=True):
        original.copy_disk(duplicate.data)
    copies.ledger.records = copy.deepcopy(production.ledger.records)
    return production, copies


def _resume(production: Deployment) -> Outlook:
    """Starts production, and gives it a topic and records that the copies lack."""
    production.cluster.start()
    production.add_topic("only-in-production")
    production.wait_until_in_sync()
    production.write()
    return production.outlook()


def _launch(copies: Deployment) -> None:
    for node in copies.cluster.nodes:
        node.launch()


def _has_settled(copies: Deployment) -> bool:
    """Whether the copies have all exited, or are all ready and advertise only each other's
    addresses.
    """
    nodes = copies.cluster.nodes
    if not any(node.process.running for node in nodes):
        return True
    addresses = {node.id: node.address for node in nodes}
    reports = map(metadata_if_serving, nodes)
    return all(report is not None and report.addresses == addresses for report in reports)


def _has_formed(copies: Deployment) -> bool:
    """Whether the copies formed a cluster.

    Call it once `_has_settled` holds. If they exited instead, each must have logged why.
    """
    if any(node.process.running for node in copies.cluster.nodes):
        return True
    for node in copies.cluster.nodes:
        expect_explained_exit(node, _WHY)
    return False


def _diverge(copies: Deployment) -> None:
    copies.add_topic("only-in-the-copy")
    copies.wait_until_in_sync()
    copies.write()
