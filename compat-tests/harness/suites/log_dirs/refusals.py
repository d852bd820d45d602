"""Lists of directories with which a node must not start."""

from collections.abc import Sequence
from pathlib import Path

from harness.check import Context
from harness.cluster import THREE_NODES, Node
from harness.expect import expect, expect_equal, wait_until
from harness.suites.importing.importer import fingerprint
from harness.suites.log_dirs.site import Site, set_log_dirs


def of_another_node(context: Context) -> None:
    """The other node is stopped, so no lock protects its directories."""
    site = Site(context, THREE_NODES)
    site.write(site.create("wide", 3))
    site.cluster.stop()
    for foreign in site.dirs[site.cluster.node(2)][:2]:
        _expect_foreign_refused(site, foreign)
    site.cluster.start()
    site.expect_whole()


def of_another_cluster(context: Context) -> None:
    """The two nodes have the same id, and topics of the same name."""
    site = Site(context)
    other = Site(context)
    for each in site, other:
        each.write(each.create("wide", 3))
        each.cluster.stop()
    for foreign in other.dirs[other.node][:2]:
        _expect_foreign_refused(site, foreign)
    site.cluster.start()
    site.expect_whole()


def twice(context: Context) -> None:
    site = _stopped_node(context)
    _, second, _ = site.dirs[site.node]
    link = context.scratch / "link"
    link.symlink_to(second)
    # An entry that is repeated to the letter counts once, as in every list of Kafka's settings.
    for again in second / ".." / second.name, link:
        _expect_refused(site, again, naming=[again, again.resolve()])
    site.node.start()
    site.expect_whole()


def nested(context: Context) -> None:
    site = _stopped_node(context)
    first, second, _ = site.dirs[site.node]
    for added in first / "inner", second / "inner", first.parent:
        _expect_refused(site, added, naming=[added])
    site.node.start()
    site.expect_whole()


def expect_no_start(node: Node, naming: Sequence[Path]) -> None:
    """Requires an exit with an error, whose last line names one of these paths."""
    node.launch()
    wait_until(lambda: not node.process.running or node.is_ready(), f"{node.name} to give up")
    expect(not node.process.running, f"{node.name} started on {node.data}")
    reason = node.expect_exit().splitlines()[-1]
    expect(any(str(path) in reason for path in naming), f"{reason!r} does not name {naming[0]}")


def _stopped_node(context: Context) -> Site:
    site = Site(context)
    site.write(site.create("wide", 3))
    site.node.stop()
    return site


def _expect_refused(site: Site, added: Path, naming: Sequence[Path]) -> None:
    log_dirs = site.dirs[site.node]
    set_log_dirs(site.node, [*log_dirs, added])
    expect_no_start(site.node, naming)
    set_log_dirs(site.node, log_dirs)


def _expect_foreign_refused(site: Site, foreign: Path) -> None:
    def contents() -> list[tuple[str, str]]:
        # Taking a directory's lock may touch the lock file, which is harmless.
        return [(name, checksum) for name, _, checksum in fingerprint(foreign) if name != ".lock"]

    before = contents()
    _expect_refused(site, foreign, naming=[foreign])
    expect_equal(contents(), before, f"the files in {foreign}")
