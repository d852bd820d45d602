"""Rolls three nodes under load to the new program, back and forward, then raises the level."""

import hashlib
from pathlib import Path

from harness.check import Context
from harness.cluster import PROMPT_GROUPS
from harness.expect import expect_equal, expect_match
from harness.metadata import wait_for_partitions
from harness.suites.cluster.movable import MovableCluster, MovableNode
from harness.suites.upgrade.levels import NEWEST, Levels
from harness.suites.upgrade.releases import Release
from harness.suites.upgrade.traffic import Changes, Traffic

SETTINGS = {
    **PROMPT_GROUPS,
    "offsets.topic.num.partitions": "6",
    "transaction.state.log.num.partitions": "6",
    # Snapshot often, so that each program must load and receive the other's snapshots.
    "metadata.log.max.record.bytes.between.snapshots": "4000",
    # Restore preferred leaders quickly, or a restarted node would lead nothing and serve few
    # clients.
    "leader.imbalance.check.interval.seconds": "1",
}


def roll(release: Release, context: Context) -> None:
    upgrade = _Upgrade(release, context)
    for program in context.ottla, release.program(), context.ottla:
        for node in upgrade.cluster.members:
            upgrade.restart(node, program)
    if release.format < NEWEST:
        upgrade.raise_level()
        for node in upgrade.cluster.members:
            upgrade.expect_no_way_back(node)
    upgrade.finish()


class _Upgrade:
    def __init__(self, release: Release, context: Context) -> None:
        self._release = release
        self._new_program = context.ottla
        self.cluster = MovableCluster(context, "cluster", SETTINGS, program=release.program())
        self.cluster.start()
        self._levels = Levels(context, self.cluster)
        self._traffic = Traffic(context, self.cluster)
        self._changes = Changes(context, self.cluster)
        self._changes.make()
        self._expect_old_level()

    def restart(self, node: MovableNode, program: Path) -> None:
        node.stop()
        self._traffic.expect_progress(f"without {node.name}")
        if node.program != self._new_program:
            # A stopped node must still block the upgrade, since it may come back with the old
            # release.
            self._expect_old_level()
        self._start(node, program)
        self._expect_old_level()

    def raise_level(self) -> None:
        self._levels.raise_to_newest()
        self._levels.expect_nothing_to_do()
        self._changes.make()
        self._traffic.expect_progress("at the new level")

    def expect_no_way_back(self, node: MovableNode) -> None:
        node.stop()
        before = _checksums(node.data)
        node.program = self._release.program()
        node.launch()
        expect_match(rf"(?i)\b(format|version)\b.*\b{NEWEST}\b", node.expect_exit())
        expect_equal(_checksums(node.data), before, f"{node.name}'s files after the refusal")
        self._traffic.expect_progress(f"after {node.name} refused the release")
        self._start(node, self._new_program)
        self._levels.expect_status(NEWEST, behind=[])

    def finish(self) -> None:
        self._traffic.finish()
        self._changes.expect_all_there()
        self.cluster.stop()

    def _start(self, node: MovableNode, program: Path) -> None:
        node.program = program
        node.start()
        wait_for_partitions(
            self.cluster,
            lambda each: each.in_sync_on(1, 2, 3) and each.leader == each.replicas[0],
            f"{node.name} to catch up and lead",
        )
        self._changes.make()
        self._traffic.expect_progress(f"after {node.name} came back")

    def _expect_old_level(self) -> None:
        level = self._release.format
        behind = [node.id for node in self.cluster.members if node.program != self._new_program]
        if behind and level < NEWEST:
            self._levels.expect_held_back(level, behind)
        else:
            self._levels.expect_status(level, behind=[])


def _checksums(data: Path) -> list[tuple[str, str]]:
    return [
        (str(path.relative_to(data)), hashlib.sha256(path.read_bytes()).hexdigest())
        if path.is_file()
        else (str(path.relative_to(data)), "folder")
        for path in sorted(data.rglob("*"))
    ]
