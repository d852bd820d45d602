"""A lost cluster's tiered topics come back from the store, or from a backup in a store."""

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.process import wait_while_running
from harness.suites.commands.program import expect_soon
from harness.suites.disks.filesystems import MIB
from harness.suites.tiering.ledger import Ledger
from harness.suites.tiering.proxy import HEALTHY, Conditions
from harness.suites.tiering.site import Site, with_store
from harness.suites.tiering.store import Store, is_description

BACKUP = "backups/nightly"
_OWN_SETTING = {"max.message.bytes": "765432"}


def from_the_store(context: Context) -> None:
    with with_store(context) as sites:
        store = sites.store
        lost = sites.three_nodes("lost")
        ledger = _with_history(lost, 8)
        ranges = lost.ranges(ledger.places)
        store.expect_tidy(ranges)
        await_description(store, "events")
        lost.kill()

        store.proxy.reset_traffic()
        restored = sites.one_node("restored")
        sites.ottla.run("restore", "--from", store.url(), "--data-dir", restored.nodes[0].data)
        restored.start()
        expect_equal(restored.ranges(ledger.places), ranges, "the restored offsets")
        expect_equal(store.piece_traffic("GET"), {}, "the segments that were downloaded")
        _expect_usable(restored, ledger)


def from_a_backup(context: Context) -> None:
    """A backup in a store is incremental, survives a kill, and holds the tiered records itself."""
    with with_store(context) as sites:
        store = sites.store
        site = sites.three_nodes("node")
        ledger = _with_history(site, 12)
        url = store.url(BACKUP)
        first = site.ottla.json("backup", "--to", url)["bytes"]
        expect(first >= 12 * MIB, f"the first backup has only {first} bytes")

        ledger.fill(site, 2)
        _kill_a_backup(site, url)
        expect_equal(sites.ottla.json("backup", "--verify", url)["bytes"], first, "after the kill")
        with ledger.transactions(site):
            ledger.fill(site, 2)
        store.proxy.reset_traffic()
        second = site.ottla.json("backup", "--to", url)["bytes"]
        uploaded = _uploaded_to_backup(store)
        expect(uploaded < second - first + MIB, f"{uploaded} bytes took {first} to {second}")
        expect_equal(sites.ottla.json("backup", "--verify", url)["bytes"], second, "the backup")
        stored = sum(store.bucket.sizes(f"{BACKUP}/").values())
        expect(stored < second + MIB, f"a backup of {second} bytes takes {stored} in the store")

        records = ledger.audit(site)
        site.kill()
        for key in store.objects():
            store.bucket.delete(key)
        restored = sites.one_node("restored")
        sites.ottla.run("restore", "--from", url, "--data-dir", restored.nodes[0].data)
        restored.start()
        expect_equal(ledger.read(restored), records, "the restored records")
        _expect_usable(restored, ledger)


def await_description(store: Store, topic: str) -> None:
    """Waits until a cluster's description in the store names `topic`."""

    def is_described() -> bool:
        keys = filter(is_description, store.objects())
        return any(f'"{topic}"'.encode() in store.bucket.request("GET", key).body for key in keys)

    expect_soon(is_described, True, f"the store to describe {topic}")


def _with_history(site: Site, mebibytes: int) -> Ledger:
    site.start()
    ledger = Ledger(site.create_topic("events", 2, _OWN_SETTING))
    with ledger.transactions(site):
        ledger.fill(site, mebibytes)
    site.wait_until_tiered(ledger.places)
    return ledger


def _expect_usable(restored: Site, ledger: Ledger) -> None:
    """The topic has its settings and records, takes more, and goes on moving them to the store."""
    description = restored.ottla.run("topic", "describe", "events")
    for name, value in _OWN_SETTING.items():
        expect_match(rf"{name}\W+{value}", description)
    ledger.audit(restored)
    with ledger.transactions(restored):
        ledger.fill(restored, 4)
    restored.wait_until_tiered(ledger.places)
    restored.restart()
    ledger.audit(restored)


def _kill_a_backup(site: Site, url: str) -> None:
    """Kills a backup that has stored records. The latency keeps it from finishing just then."""
    store = site.store
    store.proxy.reset_traffic()
    store.proxy.impose(Conditions(latency_seconds=0.5))
    backup = site.ottla.start("backup", "--to", url)
    wait_while_running([backup], lambda: _uploaded_to_backup(store) > MIB // 4, "the backup's data")
    backup.kill()
    store.proxy.impose(HEALTHY)


def _uploaded_to_backup(store: Store) -> int:
    counts = store.proxy.traffic().body_bytes.items()
    return sum(size for (method, key), size in counts if method == "PUT" and key.startswith(BACKUP))
