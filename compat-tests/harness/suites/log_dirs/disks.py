"""A node on three small filesystems, and the ways in which one of them fails."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.check import Context
from harness.cluster import Node, NodeSpec
from harness.expect import expect_equal
from harness.suites.disks.filesystems import MIB, ext4, ext4_image, shut_down
from harness.suites.disks.server import ending_on_failure
from harness.suites.log_dirs import view
from harness.suites.log_dirs.site import (
    Site,
    three_directories,
)

DISK_BYTES = 256 * MIB


class Disk:
    """An ext4 filesystem of its own, with a log directory in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log_dir = folder / "data"
        self._image = ext4_image(folder.with_suffix(".image"), DISK_BYTES)
        self._mount = ExitStack()

    def mount(self) -> None:
        self._mount.enter_context(ext4(self.folder, self._image))

    def unmount(self) -> None:
        self._mount.close()


Fault = Callable[[Site, Disk], Callable[[], None]]
"""Breaks the disk, and returns a function that mends it while the node is stopped."""


def io_errors(_: Site, disk: Disk) -> Callable[[], None]:
    """Every call on the filesystem fails with EIO, and what was not synced is gone."""
    shut_down(disk.folder)

    def mend() -> None:
        disk.unmount()
        disk.mount()

    return mend


def removed(_: Site, disk: Disk) -> Callable[[], None]:
    """The path vanishes, while the files that the node has open would still work."""
    return _take_away(disk.log_dir)


def missing_at_start(site: Site, disk: Disk) -> Callable[[], None]:
    site.node.stop()
    mend = _take_away(disk.log_dir)
    _start_degraded(site)
    return mend


def empty_at_start(site: Site, disk: Disk) -> Callable[[], None]:
    """The directory is as a mount point looks when its disk was not mounted."""
    site.node.stop()
    mend = _take_away(disk.log_dir)
    disk.log_dir.mkdir()
    _start_degraded(site)
    return mend


FAULTS: dict[str, Fault] = {
    "io-errors": io_errors,
    "removed": removed,
    "missing": missing_at_start,
    "empty": empty_at_start,
}


def _take_away(log_dir: Path) -> Callable[[], None]:
    aside = log_dir.rename(log_dir.with_name("aside"))

    def mend() -> None:
        written = sorted(path.name for path in log_dir.glob("*"))
        expect_equal(written, [], "what the node wrote in place of the absent directory")
        aside.rename(log_dir)

    return mend


def _start_degraded(site: Site) -> None:
    """Starts node 1, and waits only until it is a broker again: it need not report ready."""
    site.node.launch()
    site.wait(lambda: not view.layout(site.node), f"{site.node.name} to serve its other replicas")


@contextmanager
def on_disks(context: Context, specs: Sequence[NodeSpec]) -> Iterator[tuple[Site, list[Disk]]]:
    """Starts a cluster in which node 1 has three equal disks. The first is the node's own."""
    disks = [Disk(context.scratch / name) for name in ("first", "second", "third")]

    def directories(node: Node) -> list[Path]:
        return [disk.log_dir for disk in disks] if node.id == 1 else three_directories(node)

    with ExitStack() as mounts:
        for disk in disks:
            disk.mount()
            mounts.callback(disk.unmount)
        with ending_on_failure(context):
            site = Site(context, specs, directories)
            yield site, disks
            site.cluster.stop()
