"""Clusters that share a prefix never delete objects that the other one needs."""

from collections.abc import Callable

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.commands.program import expect_soon
from harness.suites.tiering.ledger import Ledger
from harness.suites.tiering.restore import await_description
from harness.suites.tiering.site import Site, Sites, with_store
from harness.suites.tiering.store import expect_none_soon

MakeCopy = Callable[[Sites, Site, Site], None]
"""Fills the data directory of the last cluster from the one before it, which is running."""


def unrelated(context: Context) -> None:
    """Two clusters have the same prefix, and topics of the same name."""
    with with_store(context) as sites:
        store = sites.store
        staying, leaving = sites.one_node("staying"), sites.one_node("leaving")
        staying.start()
        ledger = _tiered_topic(staying, "events")
        store.expect_tidy(staying.ranges(ledger.places))
        kept = store.keys_of("events")
        leaving.start()
        _tiered_topic(leaving, "events").audit(leaving)
        expect_equal(len(_clusters(sites)), 2, "the number of clusters in the store")
        for site in staying, leaving:
            expect_equal(site.findings(), [], "the findings about the store")

        leaving.ottla.run("topic", "delete", "events")
        expect_soon(lambda: store.keys_of("events"), kept, "the objects that are left")
        _let_sweep(leaving)
        expect_equal(store.keys_of("events"), kept, "the objects that are left")
        ledger.audit(staying)


def by_restoring(sites: Sites, original: Site, copy: Site) -> None:
    sites.ottla.run("restore", "--from", sites.store.url(), "--data-dir", copy.nodes[0].data)


def by_copying_the_disk(sites: Sites, original: Site, copy: Site) -> None:
    original.nodes[0].copy_disk(copy.nodes[0].data)


def related(make_copy: MakeCopy, survivor_name: str, context: Context) -> None:
    """A copy runs beside its original. One of them deletes its topics, and is then forgotten."""
    with with_store(context) as sites:
        store = sites.store
        original, copy = sites.one_node("original"), sites.one_node("copy")
        original.start()
        ledger = _tiered_topic(original, "events")
        spare = _tiered_topic(original, "spare")
        store.expect_tidy(original.ranges([*ledger.places, *spare.places]))
        await_description(store, "spare")
        common = {*store.pieces("events"), *store.pieces("spare")}
        make_copy(sites, original, copy)
        copy.start()
        for site in original, copy:
            _await_sharing(site, True)

        survivor, leaving = (original, copy) if survivor_name == "original" else (copy, original)
        leaving_id = _write_on(leaving, ledger.fork())
        survivor_id = _write_on(survivor, ledger)
        owners = {leaving_id, survivor_id, *(piece.owner for piece in common)}
        expect_equal(len(owners), 3, f"the number of different owners among {owners}")
        expect_equal(_clusters(sites), sorted([leaving_id, survivor_id]), "the store's clusters")

        needed = common | {piece for piece in store.pieces("events") if piece.owner == survivor_id}
        leaving.ottla.run("topic", "delete", "events", "spare")
        survivor.ottla.run("topic", "delete", "spare")
        for site in leaving, survivor:
            _let_sweep(site)
        expect_soon(
            lambda: {*store.pieces("events"), *store.pieces("spare")}, needed, "the pieces left"
        )
        ledger.audit(survivor)

        leaving.stop()
        forget = ("store", "forget", store.url(), leaving_id, "--execute")
        refusal = sites.ottla.finished(*forget, status=1).stderr
        expect("--force" in refusal, f"the refusal does not name --force: {refusal}")
        sites.ottla.run(*forget, "--force")
        _await_sharing(survivor, False)
        expect_none_soon(lambda: store.keys_of("spare"), "the objects that neither needs to go")
        survivor.restart()
        ledger.audit(survivor)
        survivor.ottla.run("topic", "delete", "events")
        store.expect_tidy({})


def _tiered_topic(site: Site, topic: str) -> Ledger:
    ledger = Ledger(site.create_topic(topic))
    ledger.fill(site, 2.5)
    site.wait_until_tiered(ledger.places)
    return ledger


def _write_on(site: Site, ledger: Ledger) -> str:
    """Adds records to `events`, and returns the owner id under which `site` has uploaded them."""
    before = set(site.store.pieces("events"))
    ledger.fill(site, 2.5)
    site.wait_until_tiered(ledger.places)
    owners = {piece.owner for piece in set(site.store.pieces("events")) - before}
    expect_equal(len(owners), 1, f"the number of owners among {owners}")
    ledger.audit(site)
    return owners.pop()


def _let_sweep(site: Site) -> None:
    """Gives a cluster its chances to delete too much: a restart, and a whole sweep after it."""
    site.restart()
    _tiered_topic(site, "canary")
    site.ottla.run("topic", "delete", "canary")
    expect_none_soon(lambda: site.store.keys_of("canary"), "the objects of a deleted topic to go")


def _await_sharing(site: Site, is_shared: bool) -> None:
    expect_soon(lambda: site.metric("ottla_remote_store_shared"), float(is_shared), "the metric")
    expect_soon(lambda: "remote_store_shared" in site.findings(), is_shared, "the check's finding")


def _clusters(sites: Sites) -> list[str]:
    listing = sites.ottla.json("store", "list", sites.store.url())
    return sorted(cluster["id"] for cluster in listing["clusters"])
