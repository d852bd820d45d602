"""Disks that fill up, return errors, lose power and corrupt data."""

from collections.abc import Callable
from functools import partial

from harness.broker import Settings
from harness.check import Check, Context
from harness.suites.disks import (
    damage,
    errors,
    full,
    handles,
    journal,
    passing,
    power,
    replicas,
    slow_follower,
)
from harness.suites.disks.filesystems import require_mounts
from harness.suites.disks.injection import NO_JOURNAL
from harness.toolchain import require


def checks() -> list[Check]:
    strace, prlimit, kcat = (partial(require, name) for name in ("strace", "prlimit", "kcat"))
    in_the_tail = damage.in_the_tail_after_a_kill
    return [
        _check("full/producers", partial(full.by_producers, full.on_ext4), require_mounts),
        _check("full/ext4", partial(full.by_another_program, full.on_ext4), require_mounts),
        _check("full/tmpfs", partial(full.by_another_program, full.on_tmpfs), require_mounts),
        *_in_both_modes("errors/partitions", errors.in_partitions, strace),
        _check("errors/metadata", errors.in_the_metadata_log, strace),
        *_in_both_modes("errors/write-back", errors.in_write_back, require_mounts),
        *_in_both_modes("passing/errors", passing.errors, strace),
        _check("passing/full", passing.full_disk, strace, require_mounts),
        *_in_both_modes("passing/write-back", passing.write_back, require_mounts),
        _check("passing/cluster", replicas.return_by_themselves, strace),
        *_in_both_modes("power-cut/synced", power.loses_nothing, require_mounts, kcat),
        _check("power-cut/many-partitions", journal.under_power_cuts, strace, require_mounts),
        _check("power-cut/buffered", power.buffered_loses_records, require_mounts),
        _check("damage/old-segment", damage.in_an_old_segment),
        _check("damage/tail/no-journal", partial(in_the_tail, NO_JOURNAL, damage.RECORD_BYTES)),
        _check("damage/tail/large", partial(in_the_tail, {}, damage.UNJOURNALED_BYTES)),
        _check("damage/tail/journal", damage.that_the_journal_mends),
        _check("damage/evicted", damage.after_an_eviction, require_mounts),
        _check("damage/scan", damage.that_nobody_reads),
        _check("journal/failing", journal.fails_alone, strace, require_mounts),
        _check("journal/resuming", journal.is_used_again, strace),
        _check("journal/every-sync", journal.fails_with_every_partition, strace, require_mounts),
        _check("journal/syncfs", journal.when_syncfs_fails, strace, require_mounts),
        _check("journal/repair", journal.holds_off_a_repair),
        _check("cluster", replicas.take_over_and_mend, strace, require_mounts),
        _check("slow-follower", slow_follower.delays_no_other_partition, strace),
        _check("handles/low-limit", handles.under_a_low_limit, prlimit),
        _check("handles/lowered", handles.when_the_limit_drops, prlimit),
    ]


def _in_both_modes(
    name: str, run: Callable[[Settings, Context], None], *needs: Callable[[], object]
) -> list[Check]:
    return [
        _check(f"{name}/journal", partial(run, {}), *needs),
        _check(f"{name}/no-journal", partial(run, NO_JOURNAL), *needs),
    ]


def _check(name: str, run: Callable[[Context], None], *needs: Callable[[], object]) -> Check:
    return Check(f"disks/{name}", run, needs, ottla_only=True)
