"""Share groups (KIP-932) and their dead letters (KIP-1191), judged with real clients."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.cluster import THREE_NODES, NodeSpec
from harness.faults.programs import build_python
from harness.suites.queues import (
    acknowledging,
    administration,
    consuming,
    dead_letters,
    group_commands,
    guide,
    kills,
    other_clients,
    planted,
    restarts,
    scale,
    window,
)
from harness.suites.queues.programs import JAVA_NEEDS, build_crowd
from harness.suites.queues.remote import Remote
from harness.suites.queues.site import SETTINGS, Site
from harness.toolchain import kafka_classpath, require

Scenario = Callable[[Site], None]

LAYOUTS = {"one-node": (NodeSpec(),), "three-nodes": THREE_NODES}
COMMANDS: dict[str, Scenario] = {
    "commands/consume/two-workers": consuming.two_workers,
    "commands/consume/count": consuming.counted,
    "commands/consume/formats": consuming.formats,
    "commands/consume/new-group": consuming.new_group,
    "commands/consume/reject": consuming.rejecting,
    "commands/consume/read-committed": partial(consuming.transactions, "read_committed"),
    "commands/consume/read-uncommitted": partial(consuming.transactions, "read_uncommitted"),
    "commands/consume/compacted": consuming.compacted,
    "commands/consume/other-type": consuming.other_type,
    "commands/group/share": group_commands.share_group,
    "commands/group/streams": group_commands.streams_group,
    "commands/group/dead-letter-cause": group_commands.dead_letter_cause,
}
"""These run ottla's own commands, so `--broker kafka` leaves them out. `queues/kafka` has them."""
SCENARIOS: dict[str, Scenario] = {
    "java/implicit": acknowledging.implicit,
    "java/explicit": acknowledging.explicit,
    "java/latest": acknowledging.latest,
    "java/delivery-limit": acknowledging.delivery_limit,
    "java/lock-expiry": acknowledging.lock_expiry,
    "java/renew": acknowledging.renew,
    "java/renew-disabled": acknowledging.renew_disabled,
    "java/acquire-modes": acknowledging.acquire_modes,
    "java/read-committed": acknowledging.read_committed,
    "java/read-uncommitted": acknowledging.read_uncommitted,
    "java/lag": administration.lag,
    "java/admin": administration.admin,
    "window/limit": window.limit,
    "window/compaction": window.compaction,
    "window/retention": window.retention,
    "window/delete-records": window.delete_records,
    "dead-letters/references": dead_letters.references,
    "dead-letters/copies": dead_letters.copies,
    "dead-letters/missing-topic": dead_letters.missing_topic,
    "dead-letters/no-topic": dead_letters.no_topic,
    "confluent-kafka": other_clients.confluent_kafka,
    "tools/console": other_clients.console_consumer,
    "tools/perf-test": other_clients.perf_test,
    "tools/verifiable": other_clients.verifiable_consumer,
    "tools/groups": other_clients.group_tools,
    **COMMANDS,
    # These come last, because they leave the shared cluster large.
    "scale/workers": scale.workers,
    "scale/groups": scale.groups,
    "scale/partitions": scale.partitions,
}
OTTLA_ONLY = {dead_letters.missing_topic, dead_letters.no_topic, *COMMANDS.values()}
FURTHER_NEEDS: dict[str, list[Callable[[], object]]] = {
    "confluent-kafka": [build_python],
    "scale": [build_crowd],
}


def checks() -> list[Check]:
    on_shared_clusters = [
        Check(
            f"queues/{layout}/{name}",
            partial(_run, layout, scenario),
            [*JAVA_NEEDS, *FURTHER_NEEDS.get(name.partition("/")[0], [])],
            ottla_only=scenario in OTTLA_ONLY,
        )
        for layout in LAYOUTS
        for name, scenario in SCENARIOS.items()
    ]
    on_kafka = [
        Check(f"queues/kafka/{name}", partial(_run_on_kafka, scenario), JAVA_NEEDS, ottla_only=True)
        for name, scenario in COMMANDS.items()
        # Kafka drops a dead letter that it cannot write, so nothing lags.
        if scenario is not group_commands.dead_letter_cause
    ]
    return [
        *on_shared_clusters,
        Check("queues/guide", guide.follow, [kafka_classpath], ottla_only=True),
        *on_kafka,
        Check("queues/killed-leader", consuming.killed_leader, JAVA_NEEDS, ottla_only=True),
        Check("queues/restarts/lost-tail", restarts.lost_tail, ottla_only=True),
        Check("queues/restarts/waiting-letters", restarts.waiting_letters, ottla_only=True),
        Check("queues/restarts/added-partitions", restarts.added_partitions, ottla_only=True),
        Check("queues/checker", planted.small_histories),
        Check("queues/kills", kills.kills, [*JAVA_NEEDS, partial(require, "kcat")], seconds=600),
    ]


def _run(layout: str, scenario: Scenario, context: Context) -> None:
    cluster = context.any_cluster(LAYOUTS[layout], SETTINGS, lambda _: None)
    scenario(Site(context, cluster, Remote(context, cluster)))
    cluster.expect_running()


def _run_on_kafka(scenario: Scenario, context: Context) -> None:
    cluster = context.any_kafka_cluster(LAYOUTS["one-node"], SETTINGS, lambda _: None)
    scenario(Site(context, cluster, Remote(context, cluster)))
    cluster.expect_running()
