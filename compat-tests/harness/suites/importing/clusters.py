"""Imports of a Kafka cluster, node by node, with three replicas of every topic."""

import re
import shutil

from harness.check import Context
from harness.cluster import Cluster, Quorum, Roles
from harness.expect import expect, expect_equal, wait_until
from harness.metadata import wait_for_partitions
from harness.suites.importing import importer, refusals, source
from harness.suites.importing.migration import Migration


def combined(context: Context) -> None:
    """Imports three combined nodes. They stop together, so every replica is still in the ISR."""
    # Skip controlled shutdown, or the last broker would wait minutes for a quorum that has gone.
    abrupt = {"controlled.shutdown.enable": "false"}
    _migrate(context, source.new_kafka(context, roles=[Roles.BOTH] * 3, settings=abrupt))


def dedicated(context: Context) -> None:
    """Imports three brokers and a controller.

    The brokers stop in turn, so the metadata ends with no leaders and shrunken ISRs.
    """
    roles = [Roles.BROKER] * 3 + [Roles.CONTROLLER]
    _migrate(context, source.new_kafka(context, roles=roles, quorum=Quorum.BOOTSTRAP_SERVERS))


def _migrate(context: Context, kafka: Cluster) -> None:
    migration = Migration(context, kafka)
    ottla, mixed = migration.ottla, importer.successor(context, kafka, "mixed")
    source.stop_cleanly(kafka)
    migration.note_source()
    refusals.expect_refused(context, kafka.nodes[-1].data, ottla.nodes[-1].data, "--metadata-from")
    flags = "--metadata-from", source.copy_metadata(kafka, context.scratch / "metadata")
    reports = migration.import_nodes(ottla, *flags)
    expect_equal(len({str(report["snapshot"]) for report in reports}), 1, "distinct snapshots")
    migration.import_nodes(mixed, *flags)
    migration.carry_on()
    _lose_each_broker(migration)
    migration.restart_and_stop()
    migration.go_back()
    source.stop_cleanly(kafka)
    _expect_stranger_refused(context, kafka, mixed)


def _lose_each_broker(migration: Migration) -> None:
    """Stops each broker in turn, to show that followers' replicas were imported too."""
    ottla = migration.ottla
    everyone = [node.id for node in ottla.brokers]
    before = migration.clients.step("records")
    for node in ottla.brokers:
        wait_for_partitions(ottla, lambda each: each.in_sync_on(*everyone), "full ISRs")
        node.stop()
        expect_equal(migration.clients.step("records"), before, f"the records without {node.name}")
        node.start()


def _expect_stranger_refused(context: Context, kafka: Cluster, mixed: Cluster) -> None:
    """Requires that a node imported from different metadata cannot join the cluster.

    Kafka has run again since the first import, so its metadata has changed.
    """
    stranger = mixed.brokers[-1]
    shutil.rmtree(stranger.data)
    metadata = source.copy_metadata(kafka, context.scratch / "later-metadata")
    importer.run(context, kafka.brokers[-1].data, stranger.data, "--metadata-from", metadata)
    for node in mixed.nodes:
        node.launch()

    def complains() -> bool:
        reason = "imported from (another|the same) metadata snapshot"
        return re.search(reason, stranger.process.stderr) is not None

    wait_until(complains, f"{stranger.name} to say why it cannot join")
    expect(not stranger.is_ready(), "a node from another snapshot joined")
    for node in mixed.nodes:
        node.process.kill()
