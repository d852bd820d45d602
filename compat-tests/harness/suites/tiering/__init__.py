"""Tiered storage against a real S3 server. See compat-tests/tiering/README.md."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.faults.programs import build_java, build_python
from harness.suites.disks.filesystems import require_mounts
from harness.suites.tiering import (
    config,
    faults,
    outage,
    proxy_check,
    readers,
    restore,
    seaweed,
    sharing,
)
from harness.toolchain import require


def checks() -> list[Check]:
    """The quick checks, which `compat-tests/run` has."""
    isolation = [partial(require, program) for program in ("unshare", "ip", "strace")]
    return [
        _check("config/working", config.working),
        _check("config/no-keys", config.no_keys, *isolation),
        _check("readers/consumers", readers.consumers, build_java),
        _check("readers/retention", readers.retention),
        _check("outage/down", partial(outage.of_the_store, faults.DOWN)),
        _check("restore", restore.from_the_store),
    ]


def slow_checks() -> list[Check]:
    copies = {"restored": sharing.by_restoring, "copied": sharing.by_copying_the_disk}
    return [
        _check("proxy", proxy_check.causes_its_faults),
        _check("config/broken", config.broken),
        _check("readers/times", readers.times),
        _check("readers/share-group", readers.share_group),
        _check("readers/quiet-partition", readers.quiet_partition),
        _check("readers/slow-store", readers.slow_store),
        _check("readers/many-partitions", readers.many_partitions),
        _check("readers/many-objects", readers.many_objects),
        _check("readers/damaged-object", readers.damaged_object),
        _check("outage/hanging", partial(outage.of_the_store, faults.HANGING)),
        _check("backup", restore.from_a_backup),
        _check("sharing/unrelated", sharing.unrelated),
        *(
            _check(f"sharing/{how}/{who}-survives", partial(sharing.related, make_copy, who))
            for how, make_copy in copies.items()
            for who in ("original", "copy")
        ),
        _check("faults", faults.on_small_disks, require_mounts, build_java, seconds=900),
    ]


def _check(
    name: str, run: Callable[[Context], None], *needs: Callable[[], object], seconds: int = 240
) -> Check:
    common = seaweed.program, build_python, partial(require, "kcat")
    return Check(f"tiering/{name}", run, [*common, *needs], seconds, ottla_only=True)
