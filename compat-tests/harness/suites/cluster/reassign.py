"""A fourth broker takes over from the third under load, by Kafka's tools alone."""

import json
import re
import time
from dataclasses import replace

from harness.check import Context
from harness.cluster import PROMPT_GROUPS, Cluster, Node, NodeSpec, Roles
from harness.driver import Driver, make_records
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.matrix import LIBRDKAFKA
from harness.metadata import partitions, wait_for_partitions
from harness.suites.cluster.admin_tools import Reassignment
from harness.suites.cluster.load import Load, expect_log

TOPIC = "moving"
TOPICS = (TOPIC, "__consumer_offsets")
PARTITIONS = 3
VALUE_BYTES = 10_000
BACKLOG_RECORDS = 600
"""Records per partition.

The backlog must be well over 1 MiB per partition, because Kafka lets one fetch of that size through
before it throttles.
"""
BACKLOG_BYTES = PARTITIONS * BACKLOG_RECORDS * VALUE_BYTES
THROTTLE_BYTES_PER_SECOND = 100_000
THROTTLED_SECONDS = 6
"""How long the throttle is observed: several times what the move takes without one."""


def reassign(context: Context) -> None:
    cluster = context.cluster(settings={**PROMPT_GROUPS, "auto.leader.rebalance.enable": "false"})
    backlog = [
        replace(record, value=record.value.ljust(VALUE_BYTES, "x"))
        for record in make_records(PARTITIONS, range(BACKLOG_RECORDS))
    ]
    load = Load(context, cluster, TOPIC, PARTITIONS, backlog=backlog)
    drained, added = cluster.node(3), cluster.add(NodeSpec(Roles.BROKER))

    move = _generate(context, cluster, "1,2,4")
    move.execute("--throttle", str(THROTTLE_BYTES_PER_SECOND))
    _expect_held_back(context, cluster, added, load)
    move.execute("--additional", "--throttle", str(1000 * THROTTLE_BYTES_PER_SECOND))
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 4), "the move to end")
    expect_match("^Clearing broker-level throttles on brokers 1,2,3,4", move.expect_completed())
    load.expect_progress("after the move")

    _retire(context, cluster, drained)
    _restore_preferred_leaders(context, cluster, added)
    load.expect_progress("under the preferred leaders")
    sent = load.finish()
    received = Driver(context, added, LIBRDKAFKA).consume(TOPIC, "afterwards", len(sent))
    expect_log(received, sent, "the moved topic, read from its start")


def _generate(context: Context, cluster: Cluster, brokers: str) -> Reassignment:
    topics = context.scratch / "topics.json"
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": name} for name in TOPICS]}))
    flags = ("--generate", "--topics-to-move-json-file", topics, "--broker-list", brokers)
    output = context.tool(cluster, "reassign-partitions", *flags)
    return Reassignment(context, cluster, expect_match(r"^Proposed .*\n(.+)", output)[1])


def _expect_held_back(context: Context, cluster: Cluster, added: Node, load: Load) -> None:
    def copied_bytes() -> int:
        return sum(path.stat().st_size for path in added.data.glob(f"{TOPIC}-*/*.log"))

    wait_until(lambda: copied_bytes() > 0, "the move to begin")
    end = time.monotonic() + THROTTLED_SECONDS
    while time.monotonic() < end:
        load.expect_progress("during the throttled move")
    copied = copied_bytes()
    expect(copied < BACKLOG_BYTES / 2, f"{copied} of {BACKLOG_BYTES} bytes passed the throttle")
    listed = context.tool(cluster, "reassign-partitions", "--list")
    for index in range(PARTITIONS):
        expect_match(rf"^{TOPIC}-{index}: replicas: [\d,]+\. adding: 4\. removing: 3\.", listed)


def _retire(context: Context, cluster: Cluster, drained: Node) -> None:
    def emptied() -> bool:
        return not any(path.name.startswith(TOPICS) for path in drained.data.iterdir())

    def cluster_tool(*args: str) -> str:
        process = context.start_tool("cluster", *args, "--bootstrap-server", cluster.address)
        process.finish()
        return process.stdout

    def registered() -> dict[int, str]:
        table = cluster_tool("list-endpoints", "--include-fenced-brokers")
        rows = re.findall(r"^(\d+) .* ((?:un)?fenced) ", table, re.MULTILINE)
        return {int(node_id): state for node_id, state in rows}

    wait_until(emptied, f"{drained.name} to delete its partitions")
    drained.stop()
    others = dict.fromkeys((1, 2, 4), "unfenced")
    wait_until(lambda: registered() == {**others, 3: "fenced"}, "broker 3 to be listed as fenced")
    expect_match("^Broker 3 is no longer registered", cluster_tool("unregister", "--id", "3"))
    expect_equal(registered(), others, "registered brokers")


def _restore_preferred_leaders(context: Context, cluster: Cluster, node: Node) -> None:
    """Restarts `node` so that it loses its leaderships, then runs a preferred election."""
    node.restart()
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 4), f"{node.name} to catch up")
    displaced = [each for each in partitions(node) if each.leader != each.replicas[0]]
    expect(
        any(each.topic == TOPIC and each.replicas[0] == node.id for each in displaced),
        f"{node.name} has no leadership of {TOPIC} to get back",
    )
    flags = ("--election-type", "preferred", "--all-topic-partitions")
    output = context.tool(cluster, "leader-election", *flags)
    elected = expect_match(r"^Successfully completed .* for partitions (.+)", output)[1].split(", ")
    expect_equal(sorted(elected), sorted(each.name for each in displaced), "partitions elected")
    wait_for_partitions(cluster, lambda each: each.leader == each.replicas[0], "preferred leaders")
