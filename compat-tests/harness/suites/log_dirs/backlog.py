"""A partition large enough that a throttle holds its move open for as long as a check needs."""

from collections.abc import Sequence

from harness.cluster import Node
from harness.suites.disks.client import Place
from harness.suites.disks.filesystems import MIB
from harness.suites.log_dirs import view
from harness.suites.log_dirs.site import Site

BACKLOG_BYTES = 16 * MIB
SLOW = 100_000
"""Bytes a second, at which the backlog takes almost three minutes to move."""
FAST = 1000 * MIB
_RECORD_BYTES = MIB // 4


def create_backlog(site: Site, replicas: Sequence[int] = ()) -> Place:
    (place,) = site.create("backlog", replicas=replicas)
    site.write([place] * (BACKLOG_BYTES // _RECORD_BYTES), _RECORD_BYTES)
    return place


def wait_until_partly_copied(site: Site, node: Node, place: Place) -> None:
    def is_not_copying() -> bool:
        return not view.future_replicas(node).get(place)

    site.wait(is_not_copying, f"a future replica of {place} with records in it")
