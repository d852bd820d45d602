"""Real clients push their own metrics (KIP-714), as kafka-client-metrics subscribes to them.

ottla shows the metrics on /metrics. Kafka gives them to kafka/TelemetrySink.java to print.
"""

import re
from pathlib import Path
from typing import NamedTuple

from harness.broker import Settings
from harness.check import Check, Context
from harness.cluster import Cluster, KafkaNode, Node, NodeSpec, OttlaNode
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.jvm import tool_options
from harness.matrix import LIBRDKAFKA
from harness.process import Process, wait_while_running
from harness.suites.monitoring.prometheus import get

TOPIC = "t"
JAVA, CONFLUENT, UNMATCHED = "pushing-java", "pushing-confluent", "unmatched"
"""Client ids. The subscription matches the first two."""
PREFIX = "org.apache.kafka.producer."
"""Both clients have metrics with this prefix, and the Java producer also has others."""
COMMON_METRIC = f"{PREFIX}connection.creation.total"
MAX_SERIES = 5


class Series(NamedTuple):
    client_id: str
    client_instance_id: str
    name: str


def checks() -> list[Check]:
    needs = (tool_options, LIBRDKAFKA.build)
    return [
        Check("monitoring/telemetry/subscription", subscription, needs),
        Check("monitoring/telemetry/bound", bound, needs, ottla_only=True),
    ]


def subscription(context: Context) -> None:
    node = _start_node(context, {})
    for client in (_start_java(context, node, JAVA), _start_confluent(context, node, CONFLUENT)):
        client.finish()
    expect_equal(_series(node), [], "the series before a subscription")

    _subscribe(context, node)
    unmatched = _start_confluent(context, node, UNMATCHED)
    clients = [_start_java(context, node, JAVA), _start_confluent(context, node, CONFLUENT)]

    def reporting() -> set[str]:
        return {each.client_id for each in _series(node) if each.name == COMMON_METRIC}

    wait_while_running(clients, lambda: reporting() >= {JAVA, CONFLUENT}, "both clients' metrics")
    series = _series(node)
    instances = {(each.client_id, each.client_instance_id) for each in series}
    expect_equal(sorted(client for client, _ in instances), [CONFLUENT, JAVA], "the clients")
    expect_equal(len({instance for _, instance in instances}), 2, "the number of instance ids")
    unrequested = [each.name for each in series if not each.name.startswith(PREFIX)]
    expect_equal(unrequested, [], "metrics outside the subscription")
    of_java = {each.name for each in series if each.client_id == JAVA}
    expect(len(of_java) > MAX_SERIES, f"the Java producer pushed only {of_java}")
    for client in (*clients, unmatched):
        client.finish()

    context.tool(node, "client-metrics", "--delete", "--name", "producers")
    wait_until(
        lambda: "producers" not in context.tool(node, "client-metrics", "--list"),
        "the subscription to be deleted",
    )


def bound(context: Context) -> None:
    """The Java producer alone pushes more than the bound, as `subscription` shows."""
    node = _start_node(context, {"max.telemetry.series": str(MAX_SERIES)})
    _subscribe(context, node)
    java = _start_java(context, node, JAVA)
    wait_while_running([java], lambda: bool(_series(node)), "the Java producer's metrics")
    confluent = _start_confluent(context, node, CONFLUENT)

    def has_both_records() -> bool:
        count = len(_series(node))
        expect(count <= MAX_SERIES, f"/metrics has {count} series of client telemetry")
        return f"{TOPIC}:0:2" in context.tool(node, "get-offsets", "--topic", TOPIC)

    wait_while_running([java, confluent], has_both_records, "each client's record")
    java.finish()
    confluent.finish()


def _start_node(context: Context, settings: Settings) -> Node:
    def add_sink(cluster: Cluster) -> None:
        if isinstance(cluster.node(1), KafkaNode):
            cluster.node(1).settings["metric.reporters"] = "TelemetrySink"

    return context.cluster([NodeSpec()], settings, prepare=add_sink).node(1)


def _subscribe(context: Context, node: Node) -> None:
    name = ("--name", "producers")
    flags = ("--metrics", PREFIX, "--interval", "200", "--match", "client_id=pushing-.*")
    context.tool(node, "client-metrics", "--alter", *name, *flags)
    wait_until(
        lambda: "producers" in context.tool(node, "client-metrics", "--list"),
        "the subscription to be listed",
    )
    described = context.tool(node, "client-metrics", "--describe", *name)
    for setting in (f"metrics={PREFIX}", "interval.ms=200", "match=client_id=pushing-.*"):
        expect_match(rf"^ +{re.escape(setting)}$", described)


def _start_java(context: Context, node: Node, client_id: str) -> Process:
    flags = ("--topic", TOPIC, "--sync", "--command-property", f"client.id={client_id}")
    producer = context.start_tool("console-producer", "--bootstrap-server", node.address, *flags)
    producer.write("record\n")
    return producer


def _start_confluent(context: Context, node: Node, client_id: str) -> Process:
    python, client = LIBRDKAFKA.build().command[0], Path(__file__).with_name("telemetry_client.py")
    return context.processes.start(client_id, [python, client, node.address, client_id, TOPIC])


def _series(node: Node) -> list[Series]:
    if not isinstance(node, OttlaNode):
        printed = (line.split() for line in node.process.lines() if line.startswith("telemetry "))
        return [Series(*words[1:]) for words in printed]
    text = get(f"{node.host}:{node.http_port}", "/metrics")[1]
    samples = re.findall(r"^ottla_client_telemetry\{(.*)\} \S+$", text, re.MULTILINE)
    labels = (dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', sample)) for sample in samples)
    return [Series(each["client_id"], each["client_instance_id"], each["name"]) for each in labels]
