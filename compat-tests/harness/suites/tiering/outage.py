"""While the store is down or hangs, the cluster goes on with its disks, and says what is wrong."""

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.commands.program import expect_soon
from harness.suites.disks.client import Client, Place, retrying
from harness.suites.tiering.ledger import Ledger
from harness.suites.tiering.proxy import HEALTHY, Conditions
from harness.suites.tiering.site import Offset, Site, first_local_offset, metric_values, with_store
from harness.suites.tiering.store import expect_none_soon


def of_the_store(conditions: Conditions, context: Context) -> None:
    with with_store(context) as sites:
        site = sites.three_nodes("node")
        site.start()
        [place] = site.create_topic("events", 1, {}, "--replication-factor", "2")
        ledger = Ledger([place])
        ledger.fill(site, 4)
        site.wait_until_tiered([place])
        tiered_end = site.offset(place, Offset.LATEST)
        stored = {piece.key: piece.size for piece in site.store.pieces("events")}
        expect_equal(site.store.piece_traffic("PUT"), stored, "the bytes that were uploaded")

        site.store.proxy.impose(conditions)
        ledger.fill(site, 4)
        tail = ledger.read(site, start=tiered_end)
        _expect_reported(site, place)
        with Client(site.leader(place).port) as client:
            expect_equal(retrying(lambda: client.fetch(place, 0)), [], "a fetch of tiered records")
        newcomer = _add_replica(site, place)
        expect_equal(site.offset(place, Offset.LATEST_TIERED), tiered_end - 1, "the last tiered")
        for node in site.nodes:
            first = first_local_offset(node, place)
            expect(first <= tiered_end, f"{node.name} lacks records from {tiered_end} to {first}")
        expect(first_local_offset(site.node(newcomer), place) > 0, "the new replica copied all")

        # The new replica leads from here on, so it must know the records that it never had.
        for node in site.nodes:
            if node.id != newcomer:
                site.ottla.run("cluster", "drain", str(node.id), "--execute", "--wait")
        expect_equal(site.leader(place).id, newcomer, "the leader")
        site.store.proxy.impose(HEALTHY)
        _expect_recovery(site, place, tiered_end)
        expect_equal(tail, ledger.audit(site)[tiered_end:], "what was read during the outage")


def _expect_reported(site: Site, place: Place) -> None:
    leader = site.leader(place)
    expect_soon(lambda: metric_values(leader, "ottla_remote_store_up"), [0.0], "the store's metric")
    expect_soon(lambda: site.metric("ottla_remote_copy_lag_bytes") > 0, True, "a lag in bytes")
    expect_soon(lambda: site.metric("ottla_remote_copy_lag_seconds") > 0, True, "a lag in seconds")
    expect_soon(lambda: "remote_store_failing" in site.findings(), True, "the check's finding")


def _add_replica(site: Site, place: Place) -> int:
    """Returns the id of the node that has the new replica, once that is in sync."""
    [newcomer] = {node.id for node in site.nodes} - set(site.state(place).replicas)
    site.ottla.run("topic", "alter", place.topic, "--replication-factor", "3", "--execute")
    expect_soon(
        lambda: site.state(place).in_sync_on(1, 2, 3), True, "the new replica to be in sync"
    )
    return newcomer


def _expect_recovery(site: Site, place: Place, tiered_end: int) -> None:
    site.wait_until_tiered([place])

    def laggards() -> list[int]:
        return [node.id for node in site.nodes if first_local_offset(node, place) <= tiered_end]

    expect_none_soon(laggards, "every replica to delete what has been uploaded")
    expect_soon(lambda: site.metric("ottla_remote_store_up"), 3.0, "the nodes that reach the store")
    expect_soon(lambda: site.metric("ottla_remote_copy_lag_bytes"), 0.0, "the lag")
    expect_none_soon(site.findings, "the check's findings to end")
    site.store.expect_tidy(site.ranges([place]))
