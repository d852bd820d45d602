"""The Apache Kafka that is imported: its nodes, its settings and what is written to it."""

import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from harness.broker import Settings, stop_together
from harness.check import Context
from harness.cluster import Cluster, KafkaCluster, NodeSpec, Quorum, Roles
from harness.expect import expect, wait_until
from harness.login import SCRAM_256, SCRAM_512, jaas
from harness.paths import KAFKA
from harness.segments import read_batches
from harness.suites.importing.clients import Clients
from harness.toolchain import call

NEWEST, OLDEST = "4.4", "3.9"
EARLIER = OLDEST, "4.0", "4.1", "4.2", "4.3"
METADATA = "__cluster_metadata-0"

_PROTOCOLS = "PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
SHARED_SETTINGS = {
    "listener.security.protocol.map": _PROTOCOLS,
    "inter.broker.listener.name": "PLAINTEXT",
    "sasl.enabled.mechanisms": f"{SCRAM_256},{SCRAM_512}",
    "listener.name.sasl.scram-sha-256.sasl.jaas.config": jaas(SCRAM_256),
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": jaas(SCRAM_512),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "auto.create.topics.enable": "false",
    "broker.heartbeat.interval.ms": "200",
    "group.initial.rebalance.delay.ms": "0",
    "group.consumer.min.heartbeat.interval.ms": "200",
    "group.consumer.heartbeat.interval.ms": "200",
    "log.cleaner.backoff.ms": "200",
}
"""The settings that both Kafka and ottla are started with."""

KAFKA_SETTINGS = {
    # ottla is not given these partition counts. It must take them from the imported topics, since
    # they decide which partition holds each group and transactional id.
    "offsets.topic.num.partitions": "5",
    "transaction.state.log.num.partitions": "3",
    "metadata.log.max.record.bytes.between.snapshots": "20000",
}


def new_kafka(
    context: Context,
    release: str = NEWEST,
    roles: Sequence[Roles] = (Roles.BOTH,),
    quorum: Quorum = Quorum.VOTERS,
    settings: Settings | None = None,
) -> Cluster:
    specs = [NodeSpec(r, prefix=prefix(release), listeners=("PLAINTEXT", "SASL")) for r in roles]
    settings = {**SHARED_SETTINGS, **KAFKA_SETTINGS, **(settings or {})}
    return KafkaCluster(context.processes, context.scratch / "kafka", specs, settings, quorum)


@cache
def fetch(release: str) -> None:
    call([*prefix(release), KAFKA, "classpath"])


def prefix(release: str) -> list[str]:
    return ["env", f"KAFKA_RELEASE={'' if release == NEWEST else release}"]


def populate(context: Context, kafka: Cluster, release: str = NEWEST) -> Clients:
    """Fills Kafka, with metadata before and after a snapshot, open transactions and live groups."""
    clients = Clients(context, kafka, release)
    clients.step("write-early")
    controller = kafka.controllers[0].data
    wait_until(lambda: b"3999:1" in _last_snapshot(controller), "a snapshot of the metadata")
    clients.step("write-late")
    clients.step("start-survivors")
    clients.java("init", "begin", "send java committed", "offset java events 1", "commit")
    clients.java("begin", "send java open", "offset java events 2")
    expect(b"doomed" in _last_snapshot(controller), "a later snapshot left nothing to replay")
    return clients


def stop_cleanly(kafka: Cluster) -> None:
    """Stops brokers one by one, so that each hands over its partitions and leaves the ISR."""
    for node in kafka.running:
        if node.roles == Roles.BROKER:
            node.stop()
    stop_together(kafka.running)


def copy_metadata(kafka: Cluster, folder: Path) -> Path:
    """Copies the metadata as docs/migration.md says, from the controller with the longest log."""
    data = max(
        (node.data for node in kafka.controllers),
        key=lambda data: read_batches(data / METADATA)[-1].last_offset,
    )
    shutil.copytree(data / METADATA, folder / METADATA)
    shutil.copy(data / "meta.properties", folder)
    return folder


def _last_snapshot(data: Path) -> bytes:
    snapshots = sorted((data / METADATA).glob("*.checkpoint"))
    return snapshots[-1].read_bytes() if snapshots else b""
