"""Disk errors that pass, after which a single node's partitions return without a restart."""

import time
from functools import partial

from harness.broker import Settings
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.disks import filesystems
from harness.suites.disks.client import (
    RETRIABLE,
    STORAGE_ERROR,
    Place,
    error_code,
    expect_refusal,
    retrying,
)
from harness.suites.disks.filesystems import MIB
from harness.suites.disks.full import FULL, OFFLINE, on_tmpfs
from harness.suites.disks.injection import (
    NO_JOURNAL,
    SOON_REOPENED,
    SYNCS,
    WRITES,
    failing_with_the_journal,
    first_segment,
)
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server, report, serving, wait_for_log

SETTINGS = {**SOON_REOPENED, "offsets.topic.num.partitions": "1"}
WATCHED_SECONDS = 2
"""How long a partition must stay offline: many times the backoff."""


def errors(mode: Settings, context: Context) -> None:
    unsynced, unwritten = places = [Place("failing", index) for index in range(2)]
    ledger = Ledger()
    with serving(context, {**mode, **SETTINGS}) as server:
        with server.client() as client:
            client.create_topic("failing", len(places))
            ledger.begin(client, *places, *places)
            ledger.begin_commits(client, "group")
            for place, calls in (unsynced, SYNCS), (unwritten, WRITES):
                write = partial(ledger.write, client, place)
                segment = first_segment(server, place)
                with failing_with_the_journal(context, server, calls, segment) as fault:
                    expect_refusal(write, STORAGE_ERROR, f"a write while {calls} fail")
                    _await_attempt(server, place)
                    code = error_code(write)
                    expect(code in RETRIABLE, f"a write after an attempt got error code {code}")
                if place == unsynced:
                    expect_equal(fault.has_hit_the_journal(), mode != NO_JOURNAL, "a journal fault")
                ledger.begin(client, place)

            commit = partial(ledger.commit, client, "group")
            offsets = first_segment(server, "__consumer_offsets-0")
            with failing_with_the_journal(context, server, SYNCS, offsets):
                code = error_code(commit)
            expect(code in RETRIABLE, f"a commit that was not synced got error code {code}")
            ledger.verify(client)
            retrying(commit)
        _is_whole_also_after_a_kill(server, ledger)


def full_disk(context: Context) -> None:
    """A sync runs out of space, as it can on a network filesystem, and the disk then stays full."""
    place, ledger = Place("crowded"), Ledger()
    with on_tmpfs(context.scratch) as disk, serving(context, SETTINGS, disk) as server:
        with server.client() as client:
            client.create_topic(place.topic)
            ledger.begin(client, place, place, place)
            write = partial(ledger.write, client, place)
            segment = first_segment(server, place)
            with failing_with_the_journal(context, server, SYNCS, segment, "ENOSPC"):
                expect_refusal(write, STORAGE_ERROR, "a write that found no space")
                filler = filesystems.fill(disk)
                server.wait_for_metric(FULL, 1)
            end = time.monotonic() + WATCHED_SECONDS
            while time.monotonic() < end:
                expect_equal(server.metric(OFFLINE), 1, f"{OFFLINE} while the disk is full")

            filler.unlink()
            began = time.monotonic()
            ledger.begin(client, place)
            report(f"the partition was back {time.monotonic() - began:.2f} s after space returned")
        _is_whole_also_after_a_kill(server, ledger)


def write_back(mode: Settings, context: Context) -> None:
    """The device under the filesystem runs out of space for a while, and later the power is cut.

    The pages that Linux failed to write still look written until the next mount. A broker that
    appended behind them would lose acknowledged records to the hole.
    """
    size, ledger, thin = 64 * MIB, Ledger(), Place("thin")
    disk = context.scratch / "disk"
    with filesystems.tmpfs(context.scratch / "device", 2 * size) as device:
        image = filesystems.ext4_image(device / "image", size)
        with filesystems.ext4(disk, image), serving(context, {**mode, **SETTINGS}, disk) as server:
            with server.client() as client:
                client.create_topic(thin.topic)
                ledger.begin(client, thin)
                filesystems.starve(disk, image, 2 * MIB)
                write = partial(ledger.write, client, thin, MIB // 10)
                expect_refusal(write, STORAGE_ERROR, "a lost write", within=200)
                _await_attempt(server, thin)
                filesystems.resize_tmpfs(device, 2 * size)
                for _ in range(5):
                    retrying(write)
                ledger.verify(client)
            expect_equal(server.metric(OFFLINE), 0, OFFLINE)
            server.kill()
            filesystems.shut_down(disk)

        with filesystems.ext4(disk, image), serving(context, mode, disk) as server:
            with server.client() as client:
                ledger.verify(client)
                ledger.begin(client, thin)
            expect_equal(server.metric(OFFLINE), 0, OFFLINE)


def _await_attempt(server: Server, place: Place) -> None:
    """Waits for an attempt to reopen. It can succeed although the next write will fail."""
    wait_for_log(server, f"{place} (stays offline|was offline)")


def _is_whole_also_after_a_kill(server: Server, ledger: Ledger) -> None:
    server.wait_for_metric(OFFLINE, 0)
    with server.client() as client:
        ledger.verify(client)
    server.kill()
    server.start()
    with server.client() as client:
        ledger.verify(client)
