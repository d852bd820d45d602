"""Prometheus scrapes brokers under load."""

import time
from dataclasses import replace
from pathlib import Path

from harness.broker import Endpoint
from harness.check import Context
from harness.cluster import Cluster, OttlaNode
from harness.driver import Driver, make_records, wait_for
from harness.expect import expect, expect_equal, expect_match
from harness.matrix import LIBRDKAFKA
from harness.metadata import partitions
from harness.process import Process, wait_while_running
from harness.suites.commands.program import Program
from harness.suites.monitoring.prometheus import Prometheus
from harness.suites.monitoring.queues import QUEUE, check_queue, expect_settled
from harness.suites.monitoring.readers import check_alerts, check_dashboard, check_exposition
from harness.suites.queues.remote import Queue

SETTINGS = {
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
}
ODD_GROUP = 'say "hi"\\n \\\\ \\"\nottla_partitions{a="é"} 1\n\\'
"""A group name that tests label escaping.

It has backslashes that look like escapes, a backslash at the end, and a line that looks like a
sample.
"""
RECORDS = 50
"""How many records each partition of `orders` has. Their timestamps are a minute apart."""


def one_node(context: Context) -> None:
    """A broker with no quorum settings, as in compose.yaml."""
    broker = context.broker(_settings(context))
    route = r"http://(\S+)/metrics"
    wait_while_running([broker.process], lambda: "/metrics" in broker.process.stdout, "the banner")
    prometheus = Prometheus(context, [expect_match(route, broker.process.stdout)[1]])
    check_queue(context, broker, prometheus)
    load = _start_load(context, broker)
    check_dashboard(prometheus, {})
    check_alerts(prometheus)
    _finish(load)
    prometheus.stop()


def three_nodes(context: Context) -> None:
    cluster = context.cluster(settings=_settings(context))
    targets = [_target(cluster, node.id) for node in cluster.nodes]
    prometheus = Prometheus(context, targets)
    queue = check_queue(context, cluster, prometheus)
    load = _start_load(context, cluster)
    _check_lag(context, cluster, prometheus)
    check_dashboard(prometheus, {})
    check_dashboard(prometheus, {"topic": f"(busy|{QUEUE})", "group": f"(readers|{QUEUE})"})
    check_alerts(prometheus)
    check_exposition(context, prometheus, targets)
    _finish(load)
    _check_catching_up(context, cluster, prometheus)
    _check_deletions(context, cluster, prometheus)
    _check_lost_coordinator(context, cluster, prometheus, queue)
    queue.admin("delete-group")
    prometheus.wait_for_values(f'{{__name__=~"ottla_.*", group="{QUEUE}"}}')
    prometheus.stop()


def _settings(context: Context) -> dict[str, str]:
    """Adds tiered storage, without which a broker lacks its metrics."""
    return {
        **SETTINGS,
        "remote.log.storage.system.enable": "true",
        "remote.storage.url": f"file://{context.scratch / 'store'}",
        "remote.log.manager.task.interval.ms": "200",
    }


def _start_load(context: Context, broker: Endpoint) -> list[Process]:
    """Starts a producer and a consumer.

    It also tiers their topic, and causes fsyncs and a request error. Without those, some of the
    dashboard's panels would be empty.
    """
    driver = Driver(context, broker, LIBRDKAFKA)
    _run(context, broker, "create-synced", "busy", "3")
    ottla = Program(context, "--bootstrap-server", broker.address)
    ottla.run("config", "set", "--topic", "busy", "remote.storage.enable=true", "--execute")
    _run(context, broker, "cause-error")
    producer, member = driver.load("busy", 3), driver.join("busy", "readers")
    wait_for([producer, member], lambda: member.count() > 0, "the first commit")
    return [producer.process, member.process]


def _finish(processes: list[Process]) -> None:
    for process in processes:
        process.close_input()
    for process in processes:
        process.wait(f"{process.name} to end")


def _check_lag(context: Context, cluster: Cluster, prometheus: Prometheus) -> None:
    """Checks the lag metrics.

    Each node leads one partition, so the group's coordinator must get two of the three end offsets
    from other nodes.
    """
    driver = Driver(context, cluster, LIBRDKAFKA)
    driver.create("orders", 3)
    first = int(time.time()) - 60 * RECORDS
    records = make_records(3, range(RECORDS))
    driver.produce(
        "orders", (replace(r, timestamp=1000 * (first + 60 * r.offset)) for r in records)
    )
    leaders = [each.leader for each in partitions(cluster) if each.topic == "orders"]
    expect_equal(sorted(leaders), [1, 2, 3], "the leaders of orders")

    offsets = [0, 20, RECORDS - 1]
    coordinator = int(_run(context, cluster, "commit", ODD_GROUP, "orders", *map(str, offsets)))
    unread = [RECORDS - offset for offset in offsets]
    for sample in prometheus.wait_for_values(_lag("records"), *unread):
        expect_equal(sample.labels["group"], ODD_GROUP, "the group's name")
        expect_equal(sample.labels["instance"], _target(cluster, coordinator), "who reports lag")
        expect_equal(sample.value, unread[int(sample.labels["partition"])], f"lag in {sample}")

    written = f"timestamp({_lag('seconds')}) - {_lag('seconds')}"
    for sample in prometheus.wait_for(written, lambda found: len(found) == 3, "lag in seconds"):
        error = sample.value - (first + 60 * offsets[int(sample.labels["partition"])])
        expect(abs(error) < 10, f"lag is {error:.1f} s too low in {sample}")


def _check_catching_up(context: Context, cluster: Cluster, prometheus: Prometheus) -> None:
    def commit(offset: int) -> None:
        _run(context, cluster, "commit", ODD_GROUP, "orders", *[str(offset)] * 3)

    commit(RECORDS)
    prometheus.wait_for_values(_lag("records"), 0, 0, 0)
    prometheus.wait_for_values(_lag("seconds"), 0, 0, 0)

    transaction = _start(context, cluster, "transact", "orders", "3")
    prometheus.wait_for_values("ottla_open_transactions", 0, 0, 1)
    prometheus.wait_for_values("ottla_oldest_transaction_age_seconds > bool 0", 0, 0, 1)
    transaction.finish()
    prometheus.wait_for_values('ottla_partition_high_watermark{topic="orders"}', *[RECORDS + 2] * 9)
    prometheus.wait_for_values(f"{_lag('records')} > bool 0", 1, 1, 1)
    # A consumer that has read the last record commits the offset of the transaction marker, and
    # gets no further. That must count as no lag.
    commit(RECORDS + 1)
    prometheus.wait_for_values(_lag("records"), 0, 0, 0)
    prometheus.wait_for_values(_lag("seconds"), 0, 0, 0)
    prometheus.wait_for_values("ottla_open_transactions", 0, 0, 0)
    prometheus.wait_for_values("ottla_oldest_transaction_age_seconds", 0, 0, 0)


def _check_deletions(context: Context, cluster: Cluster, prometheus: Prometheus) -> None:
    """The series of a deleted group and of a deleted topic must disappear.

    The group did not read that topic, so each deletion is tested on its own.
    """
    gone = '{group="readers"}', '{topic="orders"}'
    for selector in gone:
        expect(bool(prometheus.query(selector)), f"no series has {selector}")
    _run(context, cluster, "delete-group", "readers")
    _run(context, cluster, "delete-topic", "orders")
    for selector in gone:
        prometheus.wait_for_values(selector)
    # Require that no scrape failed, since that would also have made the series disappear.
    expect_equal([each.value for each in prometheus.query("min_over_time(up[5m])")], [1] * 3, "up")
    prometheus.wait_for_values('sum(ottla_partition_leader{topic="busy"})', 3)


def _check_lost_coordinator(
    context: Context, cluster: Cluster, prometheus: Prometheus, queue: Queue
) -> None:
    """Kills the coordinator of a consumer group and of the queue, whose names hash alike.

    Another node must report the lag and the queue's counters, and the gauges that the alerts watch
    must show the lost node.
    """
    coordinator = int(_run(context, cluster, "commit", "idle", "busy", "0", "0", "0"))
    expect_equal(queue.admin("describe")["coordinator"], coordinator, "the queue's coordinator")
    ends = prometheus.query('max by (partition) (ottla_partition_high_watermark{topic="busy"})')
    prometheus.wait_for_values("ottla_under_replicated_partitions", 0, 0, 0)
    count = len(partitions(cluster))
    cluster.node(coordinator).kill()
    prometheus.wait_for_values("up", 0, 1, 1)
    prometheus.wait_for_values('ottla_brokers{state="fenced"}', 1, 1)
    prometheus.wait_for_values("sum(ottla_under_replicated_partitions)", count)
    prometheus.wait_for_values("ottla_quorum_voters - ottla_quorum_answering_voters", 1)
    prometheus.wait_for_values("ottla_under_min_isr_partitions + ottla_leaderless_partitions", 0, 0)
    lag = 'ottla_consumer_lag_records{group="idle"}'
    prometheus.wait_for_values(lag, *(end.value for end in ends))
    expect_settled(prometheus)


def _lag(unit: str) -> str:
    """Returns the lag query for `orders`, with the group matcher of the dashboard's "All"."""
    return f'ottla_consumer_lag_{unit}{{topic="orders", group=~"(?s:.*)"}}'


def _target(cluster: Cluster, node_id: int) -> str:
    node = cluster.node(node_id)
    assert isinstance(node, OttlaNode)
    return f"{node.host}:{node.http_port}"


def _start(context: Context, broker: Endpoint, verb: str, *args: str) -> Process:
    python, client = LIBRDKAFKA.build().command[0], Path(__file__).with_name("client.py")
    return context.processes.start(verb, [python, client, broker.address, verb, *args])


def _run(context: Context, broker: Endpoint, verb: str, *args: str) -> str:
    process = _start(context, broker, verb, *args)
    process.finish()
    return process.stdout
