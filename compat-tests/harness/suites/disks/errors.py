"""Writes and syncs that fail on a single node, whose failed partitions wait for a restart."""

from functools import partial

from harness.broker import Settings
from harness.check import Context
from harness.expect import Failure, expect, expect_equal, wait_until
from harness.suites.disks import filesystems
from harness.suites.disks.client import RETRIABLE, STORAGE_ERROR, Place, error_code, expect_refusal
from harness.suites.disks.filesystems import MIB
from harness.suites.disks.injection import (
    HELD_OFFLINE,
    NO_JOURNAL,
    SYNCS,
    WRITES,
    failing,
    failing_with_the_journal,
    first_segment,
)
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import report, serving
from harness.suites.disks.wire import Closed, Refused

HEALTHY = Place("healthy")
OFFLINE = "ottla_offline_partitions"


def in_partitions(mode: Settings, context: Context) -> None:
    unsynced, unwritten, unlisted = places = [Place("failing", index) for index in range(3)]
    ledger = Ledger()
    settings = {**mode, **HELD_OFFLINE, "offsets.topic.num.partitions": "1"}
    with serving(context, settings) as server:
        with server.client() as client:
            client.create_topic(HEALTHY.topic)
            client.create_topic("failing", len(places))
            ledger.begin(client, HEALTHY, unsynced, unwritten)
            ledger.begin_commits(client, "group")
            for place, calls, path in (
                (unsynced, SYNCS, first_segment(server, unsynced)),
                (unwritten, WRITES, first_segment(server, unwritten)),
                # A partition's first record also needs an fsync of the directory, for the new file.
                (unlisted, SYNCS, server.data / str(unlisted)),
            ):
                write = partial(ledger.write, client, place)
                with failing_with_the_journal(context, server, calls, path) as fault:
                    expect_refusal(write, STORAGE_ERROR, f"a write while {calls} fail on {path}")
                if place == unsynced:
                    expect_equal(fault.has_hit_the_journal(), mode != NO_JOURNAL, "a journal fault")
                expect_refusal(write, STORAGE_ERROR, f"a write to {place} after its failure")
                ledger.write(client, HEALTHY)

            offsets = first_segment(server, "__consumer_offsets-0")
            with failing_with_the_journal(context, server, SYNCS, offsets):
                code = error_code(partial(ledger.commit, client, "group"))
            expect(code in RETRIABLE, f"a commit that was not synced got error code {code}")
            server.wait_for_metric(OFFLINE, len(places) + 1)
            ledger.write(client, HEALTHY)
            expect_equal(ledger.lost_records(client, HEALTHY), [], f"lost offsets of {HEALTHY}")

        server.release().terminate()
        server.start()
        with server.client() as client:
            ledger.verify(client)
            ledger.begin(client, *places)
            ledger.commit(client, "group")
            ledger.verify(client)
        expect_equal(server.metric(OFFLINE), 0, OFFLINE)


def in_the_metadata_log(context: Context) -> None:
    ledger = Ledger()
    with serving(context, {}) as server:
        for number, calls in enumerate((SYNCS, WRITES)):
            with server.client() as client:
                client.create_topic(f"before-{number}")
                ledger.begin(client, Place(f"before-{number}"))
                with failing(context, server, calls, server.data / "ottla-metadata.log"):
                    process = server.release()
                    try:
                        client.create_topic(f"during-{number}")
                    except (Closed, Refused):
                        status = process.exit_status()
                    else:
                        raise Failure(f"a topic was created while {calls} failed")
            expect(status > 0, f"the exit status was {status} after {calls} failed")
            server.start()
            with server.client() as client:
                ledger.verify(client)


def in_write_back(mode: Settings, context: Context) -> None:
    """The device under the filesystem runs out of space, so writes succeed but fsync fails."""
    size, ledger, thin = 64 * MIB, Ledger(), Place("thin")
    disk = context.scratch / "disk"
    settings = {**mode, **HELD_OFFLINE}
    with filesystems.tmpfs(context.scratch / "device", 2 * size) as device:
        image = filesystems.ext4_image(device / "image", size)
        with filesystems.ext4(disk, image), serving(context, settings, disk) as server:
            with server.client() as client:
                client.create_topic(thin.topic)
                ledger.begin(client, thin)
                filesystems.starve(disk, image, 2 * MIB)
                write = partial(ledger.write, client, thin, MIB // 10)
                expect_refusal(write, STORAGE_ERROR, "a lost write", within=200)
                filesystems.resize_tmpfs(device, 2 * size)
                # Linux reports a write-back error only once, so a second fsync would succeed. The
                # broker must refuse further writes all the same.
                expect_refusal(write, STORAGE_ERROR, "a write after a lost one")
            before = ledger.record_count

            # Until the next mount, the lost pages may look written, or may be unreadable. So the
            # broker may refuse the next write, but must not acknowledge a record that lies after a
            # hole in the log.
            server.kill()
            server.start()
            with server.client() as client:
                write = partial(ledger.write, client, thin)
                wait_until(lambda: error_code(write) in (0, STORAGE_ERROR), f"{thin} to be opened")
            server.kill()

        with filesystems.ext4(disk, image), serving(context, mode, disk) as server:
            with server.client() as client:
                ledger.begin(client, thin)
                ledger.verify(client)
            expect_equal(server.metric(OFFLINE), 0, OFFLINE)
    report(f"{before} records were acknowledged before the device failed, and all are there")
