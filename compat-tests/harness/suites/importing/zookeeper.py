"""Imports a cluster that began with ZooKeeper, after migrating it with Kafka 3.9 (KIP-866)."""

from harness.broker import free_port, is_free
from harness.check import Context
from harness.cluster import Cluster, KafkaNode, Node, Roles, meta_property
from harness.expect import expect_equal
from harness.paths import KAFKA
from harness.process import Command, wait_while_running
from harness.suites.importing import refusals, source
from harness.suites.importing.migration import Migration
from harness.suites.security.kcat import Kcat

TOPIC = "from-zookeeper"
MIGRATING = {"zookeeper.metadata.migration.enable": "true"}
_ONLY_IN_KRAFT = "process.roles", "node.id", "authorizer.class.name"


def migrated(context: Context) -> None:
    kafka = source.new_kafka(context, source.OLDEST, roles=[Roles.BROKER, Roles.CONTROLLER])
    _leave_zookeeper(context, kafka)
    migration = Migration(context, kafka, source.OLDEST)
    source.stop_cleanly(kafka)
    identity = [meta_property(kafka.node(1).data, key) for key in ("version", "broker.id")]
    expect_equal(identity, ["0", "1"], "what the broker's meta.properties has kept")
    migration.note_source()
    metadata = source.copy_metadata(kafka, context.scratch / "metadata")
    migration.import_nodes(migration.ottla, "--metadata-from", metadata)
    migration.carry_on()
    expect_equal(Kcat(context, migration.ottla, {}).consume(TOPIC), ["old"], "the oldest records")
    migration.finish()


def _leave_zookeeper(context: Context, kafka: Cluster) -> None:
    """Takes the steps of the migration. Until the last one, an import must be refused."""
    broker, controller = kafka.nodes
    in_kraft = [node.settings for node in kafka.nodes]
    port, unused = free_port(), context.scratch / "unused"
    flags = ["--dir", str(context.scratch / "zookeeper"), "--port", str(port)]
    command: Command = [*source.prefix(source.OLDEST), KAFKA, "zookeeper", *flags]
    zookeeper = context.processes.start("zookeeper", command)
    wait_while_running([zookeeper], lambda: not is_free(port), "ZooKeeper to listen")
    connect = {"zookeeper.connect": f"127.0.0.1:{port}"}

    old = {key: value for key, value in broker.settings.items() if key not in _ONLY_IN_KRAFT}
    old |= {"broker.id": str(broker.id), "auto.create.topics.enable": "true", **connect}
    broker.settings = {key: old[key] for key in old if not key.startswith("controller.")}
    _start(broker)
    Kcat(context, broker, {}).produce(TOPIC, "old\n")
    broker.stop()
    refusals.expect_refused(context, broker.data, unused, "ZooKeeper")

    assert isinstance(controller, KafkaNode)
    controller.format_flags = ["--cluster-id", meta_property(broker.data, "cluster.id")]
    controller.settings = controller.settings | connect | MIGRATING
    broker.settings = old | MIGRATING | {"inter.broker.protocol.version": source.OLDEST}
    controller.start()
    _start(broker)
    _wait_for_line(controller, "to DUAL_WRITE")
    broker.stop()
    broker.settings = in_kraft[0]
    broker.start()
    source.stop_cleanly(kafka)
    metadata = "--metadata-from", str(controller.data)
    refusals.expect_refused(context, broker.data, unused, "ZooKeeper", *metadata)

    controller.settings = in_kraft[1]
    zookeeper.kill()


def _start(broker: Node) -> None:
    """A broker in ZooKeeper mode announces its start in other words."""
    broker.launch()
    _wait_for_line(broker, f"[KafkaServer id={broker.id}] started")


def _wait_for_line(node: Node, text: str) -> None:
    wait_while_running([node.process], lambda: text in node.process.stderr, f"{text!r}", 180)
