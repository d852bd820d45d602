"""Moves that kafka-reassign-partitions makes and kafka-log-dirs shows, under audited load."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from harness.check import Context
from harness.cluster import THREE_NODES, Node, NodeSpec, Roles
from harness.expect import expect, expect_equal, expect_match
from harness.suites.cluster.admin_tools import Reassignment
from harness.suites.disks.client import Place
from harness.suites.disks.filesystems import MIB
from harness.suites.log_dirs import view
from harness.suites.log_dirs.backlog import (
    BACKLOG_BYTES,
    FAST,
    SLOW,
    create_backlog,
    wait_until_partly_copied,
)
from harness.suites.log_dirs.load import audited_load
from harness.suites.log_dirs.site import Site, three_directories

THROTTLE = "--replica-alter-log-dirs-throttle"
BURST_BYTES = 4 * MIB
"""What a move may copy ahead of its rate. Kafka lets whole fetches of 1 MiB through."""

Plan = Mapping[Place, Mapping[Node, Path | None]]
"""Each partition's replicas, preferred leader first, and their directories. None is any."""


class _Moves(Reassignment):
    def __init__(self, site: Site, plan: Plan) -> None:
        entries = [
            {
                "topic": place.topic,
                "partition": place.partition,
                "replicas": [node.id for node in replicas],
                "log_dirs": [str(log_dir or "any") for log_dir in replicas.values()],
            }
            for place, replicas in plan.items()
        ]
        text = json.dumps({"version": 1, "partitions": entries})
        super().__init__(site.context, site.cluster, text)
        self._site = site
        self._targets: dict[Node, dict[Place, Path]] = {}
        for place, replicas in plan.items():
            for node, log_dir in replicas.items():
                if log_dir is not None:
                    self._targets.setdefault(node, {})[place] = log_dir

    def verify(self) -> str:
        return self._run("--verify")

    def finish(self) -> str:
        """Waits for the moves, requires --verify to confirm each, and returns its output."""
        for node, targets in self._targets.items():
            self._site.wait_for_moves(node, targets)
        self._site.wait_until_healthy()
        output = self.expect_completed()
        for node, targets in self._targets.items():
            for place in targets:
                expect_match(f"^Reassignment of replica {place}-{node.id} completed succ", output)
        return output


def throttled(context: Context) -> None:
    site = Site(context)
    node = site.node
    backlog = create_backlog(site)
    with audited_load(site) as workload:
        home = view.layout(node)[backlog]
        targets = site.next_dirs(node, view.layout(node))
        moves = _Moves(site, {place: {node: target} for place, target in targets.items()})
        began = time.monotonic()
        moves.execute(THROTTLE, str(SLOW))
        wait_until_partly_copied(site, node, backlog)
        workload.wait_for_progress()
        expect_match(f"^Reassignment of replica {backlog}-1 is still in progress", moves.verify())
        current, future = _described(site, backlog)
        expect_equal(list(current), [home], "the directories with the current replica")
        expect_equal(list(future), [targets[backlog]], "the directories with a future replica")
        expect(current[home] >= BACKLOG_BYTES, f"the current replica has {current[home]} bytes")
        copied = future[targets[backlog]]
        allowed = SLOW * (time.monotonic() - began) + BURST_BYTES
        expect(copied <= allowed, f"{copied} bytes passed a throttle that allows {allowed:.0f}")

        moves.execute("--additional", THROTTLE, str(FAST))
        expect_match("^Clearing broker-level throttles on broker 1", moves.finish())
        moved = {targets[backlog]: current[home]}
        expect_equal(_described(site, backlog), (moved, {}), "the replicas after the move")


def between_brokers(context: Context) -> None:
    """One plan moves replicas from node 3 to a chosen directory of node 4, and within node 1."""
    site = Site(context, THREE_NODES)
    first, second, drained = site.cluster.nodes
    with audited_load(site):
        added = site.cluster.enrol(NodeSpec(Roles.BROKER))
        site.use(added, three_directories(added))
        added.start()
        targets = site.next_dirs(first, view.layout(first))
        chosen = site.dirs[added][1]
        plan = {place: {first: to, second: None, added: chosen} for place, to in targets.items()}
        moves = _Moves(site, plan)
        moves.execute("--timeout", "60000")
        site.wait_for_partitions(plan, lambda it: it.isr == it.replicas == [1, 2, 4], "the move")
        moves.finish()
        site.wait(lambda: view.layout(drained), f"{drained.name} to give up its replicas")


def _described(site: Site, place: Place) -> tuple[dict[Path, int], dict[Path, int]]:
    """The sizes that kafka-log-dirs prints for the current and the future replica, by directory."""
    output = site.context.tool(site.cluster, "log-dirs", "--describe", "--topic-list", place.topic)
    (broker,) = json.loads(expect_match(r"^\{.*", output)[0])["brokers"]
    errors = {Path(it["logDir"]): it["error"] for it in broker["logDirs"]}
    expect_equal(errors, dict.fromkeys(site.dirs[site.node]), "the directories and their errors")
    current: dict[Path, int] = {}
    future: dict[Path, int] = {}
    for log_dir in broker["logDirs"]:
        for replica in log_dir["partitions"]:
            sizes = future if replica["isFuture"] else current
            sizes[Path(log_dir["logDir"])] = replica["size"]
    return current, future
