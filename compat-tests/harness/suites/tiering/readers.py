"""Consumers notice nothing but latency when their records are in the store."""

from harness.broker import Settings
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.suites.commands.program import expect_soon
from harness.suites.disks.client import STORAGE_ERROR, Client, Place, error_code, retrying
from harness.suites.disks.filesystems import MIB
from harness.suites.queues.site import SHARE_SETTINGS
from harness.suites.tiering.ledger import COMMITTED, RECORD_BYTES, UNCOMMITTED, Ledger
from harness.suites.tiering.proxy import Conditions
from harness.suites.tiering.site import Offset, Site, Sites, with_store
from harness.suites.tiering.store import expect_none_soon
from harness.toolchain import call

OFFSET_OUT_OF_RANGE = 1
LATE_UPLOADS = {"remote.storage.upload.delay.ms": "3600000"}
"""Leaves the active segment on the disk alone, so that a log has records in both tiers."""
RECORDS_PER_MIB = MIB // RECORD_BYTES


def consumers(context: Context) -> None:
    """Java and librdkafka consumers read transactions that lie in both tiers."""
    with with_store(context) as sites:
        site, ledger = _one_topic(sites, LATE_UPLOADS, partitions=2)
        with ledger.transactions(site):
            ledger.fill(site, 7)
        for place in ledger.places:
            _await_local_start(site, place, 2 * RECORDS_PER_MIB)
        committed = ledger.audit(site)
        expect(bool(site.store.piece_traffic("GET")), "nothing was read from the store")
        site.restart()
        expect_equal(ledger.read_with_java(site), committed, "what the Java consumer read")
        for isolation in COMMITTED, UNCOMMITTED:
            expected = [read for read in ledger.read(site, isolation) if read.offset >= 25]
            expect_equal(ledger.read(site, isolation, 25), expected, f"{isolation} from offset 25")


def times(context: Context) -> None:
    """librdkafka's offsets-for-times finds the first record at or after a time, in either tier."""
    with with_store(context) as sites:
        site, ledger = _one_topic(sites, LATE_UPLOADS)
        ledger.start_filling(site, 4.5, per_second=10).wait("the records to be acknowledged")
        [place] = ledger.places
        _await_local_start(site, place, 3 * RECORDS_PER_MIB)
        kcat = ["kcat", "-b", site.address]
        listing = call([*kcat, "-C", "-t", place.topic, "-e", "-q", "-f", r"%T\n"])
        stamps = [int(line) for line in listing.splitlines()]
        expect_equal(len(stamps), site.offset(place, Offset.LATEST), "the number of timestamps")
        site.restart()
        samples = [stamp + shift for stamp in (*stamps[::13], stamps[-1]) for shift in (0, 1)]
        for time in 1, *samples:
            expected = next((offset for offset, at in enumerate(stamps) if at >= time), -1)
            answer = call([*kcat, "-Q", "-t", f"{place.topic}:0:{time}"])
            found = int(expect_match(r"offset (-?\d+)", answer)[1])
            expect_equal(found, expected, f"the offset for the time {time}")


def share_group(context: Context) -> None:
    with with_store(context) as sites:
        site, ledger = _one_topic(sites, {**LATE_UPLOADS, **SHARE_SETTINGS})
        with ledger.transactions(site):
            ledger.fill(site, 3.5)
        _await_local_start(site, ledger.places[0], 2 * RECORDS_PER_MIB)
        values = [read.value for read in ledger.audit(site)]
        site.restart()
        settings = "share.auto.offset.reset=earliest", "share.isolation.level=read_committed"
        site.ottla.run("config", "set", "--group", "workers", *settings, "--execute")
        flags = "--share", "workers", "--follow", "--count", str(len(values))
        expect_equal(sorted(site.ottla.values("events", *flags)), sorted(values), "the deliveries")


def retention(context: Context) -> None:
    """DeleteRecords and both kinds of retention move the log start, and delete objects."""
    with with_store(context) as sites:
        site, ledger = _one_topic(sites)
        [place] = ledger.places
        ledger.fill(site, 8)
        site.wait_until_tiered([place])
        records = ledger.audit(site)

        def expect_start(start: int) -> None:
            expect_equal(site.offset(place, Offset.EARLIEST), start, "the log start offset")
            with Client(site.leader(place).port) as client:
                code = error_code(lambda: retrying(lambda: client.fetch(place, start - 1)))
            expect_equal(code, OFFSET_OUT_OF_RANGE, "the error of a fetch below the log start")
            expect_equal(ledger.read(site, start=start), records[start:], "the records left")
            site.store.expect_tidy({str(place): range(start, len(records))})

        inside_a_segment = site.store.pieces("events")[2].base_offset + 3
        with Client(site.leader(place).port) as client:
            client.delete_records(place, inside_a_segment)
        expect_start(inside_a_segment)
        site.kill()
        site.start()
        expect_start(inside_a_segment)

        # Retention deletes a segment only if what remains is at least as large as the limit.
        pieces = site.store.pieces("events")
        limit = sum(piece.size for piece in pieces[-3:]) - RECORD_BYTES // 2
        site.ottla.run("topic", "alter", "events", "--config", f"retention.bytes={limit}")
        _await_log_start(site, place, pieces[-3].base_offset)
        expect_start(pieces[-3].base_offset)

        site.ottla.run("topic", "alter", "events", "--config", "retention.ms=1")
        _await_log_start(site, place, len(records))
        expect_none_soon(lambda: site.store.pieces("events"), "the expired segments to be deleted")


def quiet_partition(context: Context) -> None:
    """Records that fill no segment are uploaded after `remote.storage.upload.delay.ms`."""
    with with_store(context) as sites:
        site, ledger = _one_topic(sites)
        [place] = ledger.places
        for end in 1, 2:
            ledger.fill(site, RECORD_BYTES / MIB)
            expect_soon(lambda: site.offset(place, Offset.LATEST_TIERED), end - 1, "the upload")
            site.store.expect_tidy({str(place): range(end)})
        ledger.audit(site)
        site.ottla.run("topic", "delete", "events")
        site.store.expect_tidy({})


def slow_store(context: Context) -> None:
    """Each download outlasts many fetches, and is still made only once."""
    with with_store(context) as sites:
        site, ledger = _one_topic(sites, {"remote.fetch.max.wait.ms": "100"})
        ledger.fill(site, 4)
        site.wait_until_tiered(ledger.places)
        site.store.proxy.impose(Conditions(latency_seconds=0.7))
        ledger.judge(ledger.read(site))
        downloaded = site.store.piece_traffic("GET")
        expect(bool(downloaded), "nothing was read from the store")
        for piece in site.store.pieces("events"):
            size = downloaded.get(piece.key, 0)
            expect(size <= piece.size, f"{size} bytes were downloaded of {piece}")


def many_partitions(context: Context) -> None:
    """One consumer reads 200 partitions, which together are six times the size of the cache."""
    cache_bytes = 4 * MIB
    with with_store(context) as sites:
        site = sites.one_node("node", {"remote.storage.cache.bytes": str(cache_bytes)})
        site.start()
        ledger = Ledger(site.create_topic("events", 200, {"local.retention.ms": "1"}))
        ledger.fill(site, 25)
        site.wait_until_tiered(ledger.places)
        reader = ledger.start_reading(site)

        def has_finished() -> bool:
            cached = site.metric("ottla_remote_cache_bytes")
            expect(cached <= cache_bytes, f"the cache holds {cached} bytes")
            return not reader.process.running

        wait_until(has_finished, "the reader to reach the end")
        ledger.judge(reader.finish())
        stored = sum(piece.size for piece in site.store.pieces("events"))
        downloaded = sum(site.store.piece_traffic("GET").values())
        expect(0 < downloaded <= 3 * stored, f"{downloaded} bytes were downloaded of {stored}")


def many_objects(context: Context) -> None:
    """`store forget` deletes more objects than one listing returns."""
    with with_store(context) as sites:
        site = sites.one_node("node")
        site.start()
        ledger = Ledger(site.create_topic("events", 800, {"local.retention.ms": "1"}))
        ledger.fill(site, 800 // RECORDS_PER_MIB)
        site.wait_until_tiered(ledger.places)
        site.stop()
        [cluster] = sites.ottla.json("store", "list", sites.store.url())["clusters"]
        flags = "--force", "--delete-objects", "--execute"
        sites.ottla.run("store", "forget", sites.store.url(), cluster["id"], *flags)
        expect_equal(sites.store.objects(), {}, "the objects that are left")


def damaged_object(context: Context) -> None:
    """A changed or missing object gives an error, until the right object is back."""
    with with_store(context) as sites:
        site, ledger = _one_topic(sites)
        [place] = ledger.places
        ledger.fill(site, 4)
        site.wait_until_tiered([place])
        bucket = site.store.bucket
        changed, missing = site.store.pieces("events")[:2]
        originals = {piece.key: bucket.get(piece.key) for piece in (changed, missing)}
        # No batch's CRC covers its base offset, whose last byte this changes.
        content = bytearray(originals[changed.key])
        content[7] ^= 1
        bucket.put(changed.key, bytes(content))
        bucket.delete(missing.key)
        for piece in changed, missing:
            _expect_storage_error(site, place, piece.base_offset)
        expect(site.metric("ottla_remote_damaged_reads_total") > 0, "no damage is counted")
        for key, original in originals.items():
            bucket.put(key, original)
        ledger.audit(site)


def _expect_storage_error(site: Site, place: Place, offset: int) -> None:
    with Client(site.leader(place).port) as client:

        def fetch() -> None:
            expect(not client.fetch(place, offset), f"the damaged offset {offset} was served")

        expect_soon(lambda: error_code(fetch), STORAGE_ERROR, f"the error at offset {offset}")


def _one_topic(
    sites: Sites, settings: Settings | None = None, partitions: int = 1
) -> tuple[Site, Ledger]:
    site = sites.one_node("node", settings)
    site.start()
    return site, Ledger(site.create_topic("events", partitions))


def _await_local_start(site: Site, place: Place, least: int) -> None:
    what = f"the first {least} offsets of {place} to leave the disk"
    expect_soon(lambda: site.offset(place, Offset.EARLIEST_LOCAL) >= least, True, what)


def _await_log_start(site: Site, place: Place, start: int) -> None:
    expect_soon(lambda: site.offset(place, Offset.EARLIEST), start, "the log start offset")
