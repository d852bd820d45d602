"""Consumers with `client.rack` read from the follower in their rack (KIP-392).

A node's count of the bytes that it has sent to consumers shows where they read.
"""

import http.client
import re
import time
from contextlib import closing
from functools import partial

from harness.check import Context
from harness.cluster import PROMPT_GROUPS, Node, NodeSpec, OttlaNode
from harness.driver import Driver, wait_for
from harness.expect import Failure, expect, expect_equal, wait_until
from harness.matrix import JAVA, LIBRDKAFKA, MATRIX
from harness.metadata import partitions, wait_for_partitions
from harness.suites.cluster.admin_tools import Reassignment
from harness.suites.disks.client import Client, retrying
from harness.toolchain import call

CLIENTS = (JAVA, LIBRDKAFKA, *(client for client in MATRIX if client.name == "franz-go"))
SELECTOR = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
TOPIC = "racks"
UNCOMMITTED_SECONDS = 2
"""How long the consumers get to read a record that they must not see. It is several fetches."""


def follower_reads(context: Context) -> None:
    scene = _Scene(context)
    leader, follower, other = scene.leader, scene.follower, scene.other

    scene.deliver("first")
    expect_equal(_sent_bytes(leader), 0, "the bytes that the leader has sent to consumers")

    # Below min.insync.replicas the follower copies a record, and the high watermark stays put.
    scene.set_min_isr(3)
    other.stop()
    scene.produce("uncommitted", acks="1")
    wait_until(lambda: _has_value(follower, "uncommitted"), "the follower to copy the record")
    time.sleep(UNCOMMITTED_SECONDS)
    scene.expect_read(["first"])
    other.start()
    scene.await_read(["first", "uncommitted"])
    expect_equal(_sent_bytes(leader), 0, "the bytes that the leader has sent to consumers")
    scene.set_min_isr(2)

    follower.kill()
    scene.deliver("without-the-follower")
    sent_by_leader = _sent_bytes(leader)
    expect(sent_by_leader > 0, "the leader did not take over")

    follower.start()
    wait_for_partitions(scene.cluster, lambda each: each.in_sync_on(1, 2, 3), "a full ISR")
    scene.deliver("follower-is-back")
    expect_equal(_sent_bytes(leader), sent_by_leader, "what the leader sent once it had a follower")

    # The follower keeps running, and must send the consumers back itself.
    scene.remove_follower()
    scene.deliver("replica-is-gone")
    expect_equal(_sent_bytes(other), 0, "the bytes sent from the other rack")
    for consumer in scene.consumers:
        consumer.leave()


class _Scene:
    """Three nodes in three racks, one partition, and each client in the rack of one follower."""

    def __init__(self, context: Context) -> None:
        self._context = context
        specs = [NodeSpec(settings={"broker.rack": f"rack-{number}"}) for number in (1, 2, 3)]
        self.cluster = context.cluster(specs, {**SELECTOR, **PROMPT_GROUPS})
        Driver(context, self.cluster, LIBRDKAFKA).create(TOPIC, 1)
        wait_for_partitions(self.cluster, lambda each: each.in_sync_on(1, 2, 3), "the topic")
        (self._partition,) = (each for each in partitions(self.cluster) if each.topic == TOPIC)
        self.leader, self.follower, self.other = map(self.cluster.node, self._partition.replicas)
        rack = f"rack-{self.follower.id}"
        drivers = (Driver(context, self.leader, client, rack=rack) for client in CLIENTS)
        self.consumers = [driver.join(TOPIC, self._group_on_leader(driver)) for driver in drivers]
        self._produced: list[str] = []

    def _group_on_leader(self, driver: Driver) -> str:
        """Names a group that the leader coordinates, so that no stop of a node ends its session."""
        names = (f"{driver.client.name}-{number}" for number in range(100))
        with Client(self.leader.port) as client:
            for name in names:
                if retrying(partial(client.find_coordinator, name)) == self.leader.id:
                    return name
        raise Failure("the leader coordinates none of 100 groups")

    def produce(self, value: str, acks: str = "all") -> None:
        command = ["kcat", "-b", self.leader.address, "-P", "-t", TOPIC, "-X", f"acks={acks}"]
        process = self._context.processes.start("kcat", [*command, "-k", "key", "-H", "codec=none"])
        process.finish(f"{value}\n")
        self._produced.append(value)

    def deliver(self, value: str) -> None:
        """Produces a record, and requires that every consumer has then read each record once."""
        self.produce(value)
        self.await_read(self._produced)

    def await_read(self, values: list[str]) -> None:
        consumers = self.consumers
        wait_for(consumers, lambda: all(c.count() >= len(values) for c in consumers), values[-1])
        self.expect_read(values)

    def expect_read(self, values: list[str]) -> None:
        for client, consumer in zip(CLIENTS, self.consumers, strict=True):
            read = [record.value for record in consumer.records()]
            expect_equal(read, values, f"what {client.name} has read")

    def set_min_isr(self, count: int) -> None:
        change = ["topic", "alter", TOPIC, "--config", f"min.insync.replicas={count}"]
        call([self._context.ottla, *change, "--bootstrap-server", self.leader.address])

    def remove_follower(self) -> None:
        plan = Reassignment.plan([self._partition], [self.leader.id, self.other.id])
        Reassignment(self._context, self.cluster, plan).execute()
        wait_until(lambda: not _has_value(self.follower, "first"), "the replica to be deleted")


def _sent_bytes(node: Node) -> int:
    assert isinstance(node, OttlaNode)
    with closing(http.client.HTTPConnection(node.host, node.http_port, timeout=30)) as server:
        server.request("GET", "/metrics")
        metrics = server.getresponse().read().decode()
    series = re.search(rf'^ottla_topic_sent_bytes_total{{topic="{TOPIC}"}} (\d+)$', metrics, re.M)
    return int(series[1]) if series else 0


def _has_value(node: Node, value: str) -> bool:
    """Whether the value is in a segment of the node's replica, committed or not."""
    try:
        segments = (node.data / f"{TOPIC}-0").glob("*.log")
        return any(value.encode() in segment.read_bytes() for segment in segments)
    except FileNotFoundError:
        return False
