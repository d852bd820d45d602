"""Which directory a new replica goes to, and changes to log.dirs that must keep every replica."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from harness.check import Context
from harness.cluster import Node
from harness.expect import expect, expect_equal
from harness.suites.disks.client import Place
from harness.suites.disks.filesystems import MIB, free_bytes, tmpfs
from harness.suites.disks.server import ending_on_failure
from harness.suites.log_dirs import view
from harness.suites.log_dirs.site import Site, three_directories

MANY = 1000
MANY_TOLERANCE = 10
"""Other programs change the disk's free space while the partitions are being placed."""
SMALL_DISK_BYTES = 256 * MIB


def take_turns(context: Context) -> None:
    site = Site(context)
    places = [place for number in range(6) for place in site.create(f"single{number}")]
    expect_equal(_counts(site, places), [2, 2, 2], "the replicas of topics made one by one")
    places += site.create("wide", 6)
    expect_equal(_counts(site, places), [4, 4, 4], "the replicas after a topic of six partitions")
    site.expect_served(places)
    _expect_restart_to_keep_the_layout(site)


def many_at_once(context: Context) -> None:
    site = Site(context)
    places = site.create("wide", MANY)
    counts = _counts(site, places)
    expect(max(counts) - min(counts) <= MANY_TOLERANCE, f"the directories got {counts} replicas")
    site.write(places[::50])
    _expect_restart_to_keep_the_layout(site)


def nearly_full(context: Context) -> None:
    """The three disks have the same size, so only the free space tells them apart."""
    with (
        tmpfs(context.scratch / "first", SMALL_DISK_BYTES) as first,
        tmpfs(context.scratch / "second", SMALL_DISK_BYTES) as second,
        tmpfs(context.scratch / "third", SMALL_DISK_BYTES) as third,
        ending_on_failure(context),
    ):
        # What is left is more than the reserve of 5%, so the disk does not count as full.
        with (second / "filler").open("wb") as filler:
            while free_bytes(second) > 24 * MIB:
                filler.write(bytes(MIB))
        site = Site(context, directories=lambda _: [it / "data" for it in (first, second, third)])
        places = site.create("wide", 8)
        expect_equal(_counts(site, places), [4, 0, 4], "the replicas in each directory")
        site.expect_served(places)
        site.cluster.stop()


def cordoned(context: Context) -> None:
    site = Site(context)
    node = site.node
    earlier = site.create("earlier", 3)
    site.write(earlier)
    node.settings["cordoned.log.dirs"] = str(site.dirs[node][1])
    node.restart()
    described = view.log_dirs(node)
    flags = [described[log_dir].is_cordoned for log_dir in site.dirs[node]]
    expect_equal(flags, [False, True, False], "which directories are described as cordoned")
    expect_equal(_counts(site, site.create("later", 6)), [3, 0, 3], "the new replicas")
    expect_equal(_counts(site, earlier), [1, 1, 1], "the replicas from before the cordon")
    site.expect_whole()


def extended(context: Context) -> None:
    """A node with one directory gets two more, of which one is listed before its own."""
    site = Site(context, directories=lambda node: [node.data / "own"])
    node = site.node
    (own,) = site.dirs[node]
    earlier = site.create("earlier", 4)
    site.write(earlier)
    site.use(node, [own.with_name("before"), own, own.with_name("after")])
    _expect_restart_to_keep_the_layout(site)
    expect_equal(_metadata_dirs(site.dirs[node]), [own], "the directories with a metadata log")
    later = site.create("later", 6)
    expect_equal(_counts(site, later), [3, 0, 3], "the new replicas")
    site.write(later)
    _expect_restart_to_keep_the_layout(site)


def reordered(context: Context) -> None:
    site = Site(context)
    node = site.node
    first, second, third = site.dirs[node]
    site.write(site.create("wide", 6))
    for order in [third, first, second], [second, third, first]:
        site.use(node, order)
        _expect_restart_to_keep_the_layout(site)
        expect_equal(_metadata_dirs(order), [first], "the directories with a metadata log")


def metadata_log_dir(context: Context) -> None:
    """`metadata.log.dir` names a directory that is in log.dirs, but not the first."""

    def directories(node: Node) -> list[Path]:
        log_dirs = three_directories(node)
        node.settings["metadata.log.dir"] = str(log_dirs[1])
        return log_dirs

    site = Site(context, directories=directories)
    log_dirs = site.dirs[site.node]
    site.write(site.create("wide", 3))
    _expect_restart_to_keep_the_layout(site)
    expect_equal(_metadata_dirs(log_dirs), [log_dirs[1]], "the directories with a metadata log")


def _counts(site: Site, places: Iterable[Place]) -> list[int]:
    """How many of `places` each directory holds, in the order of log.dirs."""
    layout = view.layout(site.node)
    counts = Counter(layout[place] for place in places)
    return [counts[log_dir] for log_dir in site.dirs[site.node]]


def _metadata_dirs(log_dirs: Iterable[Path]) -> list[Path]:
    return [log_dir for log_dir in log_dirs if (log_dir / view.METADATA_LOG).exists()]


def _expect_restart_to_keep_the_layout(site: Site) -> None:
    before = view.layout(site.node)
    site.node.restart()
    site.expect_whole()
    expect_equal(view.layout(site.node), before, "the layout after a restart")
