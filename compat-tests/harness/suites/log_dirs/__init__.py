"""Nodes with several log directories. See compat-tests/log-dirs/README.md."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from harness.check import Check, Context
from harness.faults.trial import NEEDS as LOAD_NEEDS
from harness.jvm import tool_options
from harness.suites.disks.filesystems import require_mounts
from harness.suites.log_dirs import failures, kills, moves, placement, refusals, replacing, tools
from harness.suites.log_dirs.disks import FAULTS
from harness.toolchain import kafka_classpath, require

Run = Callable[[Context], None]


def checks() -> list[Check]:
    return [*_placement(), *_moves(), *_failures(), *_changes()]


def _placement() -> list[Check]:
    return [
        _on_both("placement/turns", placement.take_turns),
        _on_both("placement/many", placement.many_at_once),
        _check("placement/cordoned", placement.cordoned),
        _check("placement/nearly-full", placement.nearly_full, require_mounts),
        _check("placement/extended", placement.extended),
        _check("placement/reordered", placement.reordered),
        _check("placement/metadata-log-dir", placement.metadata_log_dir),
    ]


def _moves() -> list[Check]:
    return [
        _on_both("moves/replicas", moves.leader_and_follower),
        _on_both("moves/compacted", moves.compacted, partial(require, "kcat")),
        _on_both("moves/consumer-offsets", moves.consumer_offsets),
        _on_both("moves/many", moves.many_at_once),
        _on_both("moves/cancelled", moves.cancelled),
        _on_both("moves/load", moves.under_load, *LOAD_NEEDS),
        _on_both("tools/throttled", tools.throttled, tool_options, *LOAD_NEEDS),
        _on_both("tools/between-brokers", tools.between_brokers, tool_options, *LOAD_NEEDS),
        _on_both("kills/copying", kills.while_copying),
        _on_both("kills/load", kills.under_load, *LOAD_NEEDS),
        _check("kills/each-step", kills.at_each_step, partial(require, "strace")),
    ]


def _failures() -> list[Check]:
    runs: dict[str, Run] = {
        **{f"one-node/{n}": partial(failures.on_one_node, it) for n, it in FAULTS.items()},
        "one-node/full": failures.full_on_one_node,
        "one-node/move-target": failures.target_of_a_move,
        "one-node/own-disk": failures.own_disk,
        **{f"three-nodes/{n}": partial(failures.on_three_nodes, it) for n, it in FAULTS.items()},
        "three-nodes/full": failures.full_on_three_nodes,
    }
    return [
        *(_check(f"failed/{name}", run, require_mounts) for name, run in runs.items()),
        _check("failed/three-nodes/load", failures.under_load, require_mounts, *LOAD_NEEDS),
    ]


def _changes() -> list[Check]:
    return [
        _check("replaced/marker", replacing.with_a_marker),
        _check("replaced/dropped", replacing.by_dropping_it),
        _check("restored/follower", replacing.restored_while_the_others_run),
        _check("restored/last-leader", replacing.restored_on_the_last_leader),
        _check("refused/dropped", replacing.dropped_while_in_use),
        _check("refused/mistyped", replacing.mistyped),
        _check("refused/other-node", refusals.of_another_node),
        _check("refused/other-cluster", refusals.of_another_cluster),
        _check("refused/twice", refusals.twice),
        _check("refused/nested", refusals.nested),
    ]


def _on_both(name: str, run: Run, *needs: Callable[[], object]) -> Check:
    """A check that Apache Kafka must pass too."""
    # Requests are encoded by the schemas in Kafka's jars.
    return Check(f"log-dirs/{name}", run, (kafka_classpath, *needs), seconds=400)


def _check(name: str, run: Run, *needs: Callable[[], object]) -> Check:
    return replace(_on_both(name, run, *needs), ottla_only=True)
