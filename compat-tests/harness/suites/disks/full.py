"""A filesystem that fills up, through producers or through another program."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_equal, wait_until
from harness.suites.disks import filesystems
from harness.suites.disks.client import STORAGE_ERROR, Place, expect_refusal, retrying
from harness.suites.disks.filesystems import MIB, fill, free_bytes
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server, report, serving, wait_for_log

SIZE = 40 * MIB
KEPT, BULK, SPARE = Place("kept"), Place("bulk"), Place("spare")
FULL, OFFLINE = "ottla_disk_full", "ottla_offline_partitions"

Mount = Callable[[Path], AbstractContextManager[Path]]


def on_ext4(scratch: Path) -> AbstractContextManager[Path]:
    return filesystems.ext4(scratch / "disk", filesystems.ext4_image(scratch / "image", SIZE))


def on_tmpfs(scratch: Path) -> AbstractContextManager[Path]:
    return filesystems.tmpfs(scratch / "disk", SIZE)


def by_producers(mount: Mount, context: Context) -> None:
    with mount(context.scratch) as disk, serving(context, {}, disk) as server:
        ledger = _begin(server)
        with server.client() as client:
            write = partial(ledger.write, client, BULK, MIB // 4)
            expect_refusal(write, STORAGE_ERROR, "a write to a full disk", within=4 * SIZE // MIB)
        left = free_bytes(disk)
        expect(left > 0, "producers filled the disk to its end")
        # Use up a little more space, or a few freed blocks would lift the disk above the reserve.
        (disk / "margin").write_bytes(bytes(MIB))
        _carries_on(server, ledger, lambda: None)

        with server.client() as client:
            ledger.delete_topic(client, BULK.topic)
        seconds = _resumes(server, ledger)
        report(f"refused with {left / MIB:.1f} MiB free; resumed {seconds:.2f} s after a deletion")


def by_another_program(mount: Mount, context: Context) -> None:
    with mount(context.scratch) as disk, serving(context, {}, disk) as server:
        ledger = _begin(server)
        ballast = server.data / "ballast"
        before = ballast.stat().st_size
        filler = fill(disk)
        _carries_on(server, ledger, partial(fill, disk))
        after = ballast.stat().st_size if ballast.exists() else 0

        filler.unlink()
        seconds = _resumes(server, ledger)
        report(
            f"the ballast went from {before / MIB:.1f} to {after / MIB:.1f} MiB;"
            f" resumed {seconds:.2f} s after space returned"
        )


def _begin(server: Server) -> Ledger:
    ledger = Ledger()
    with server.client() as client:
        for place in (KEPT, BULK, SPARE):
            client.create_topic(place.topic)
        ledger.begin(client, KEPT, KEPT, KEPT, BULK, SPARE)
        ledger.begin_commits(client, "early")
    ballast = server.data / "ballast"
    wait_until(lambda: ballast.exists() and ballast.stat().st_blocks * 512 >= MIB, "the ballast")
    expect_equal(server.metric(FULL), 0, FULL)
    return ledger


def _carries_on(server: Server, ledger: Ledger, keep_full: Callable[[], object]) -> None:
    """Requires that all but Produce works on a full disk, also after a restart.

    Before each step, `keep_full` uses up whatever space the broker has freed.
    """
    _serves_all_but_producers(server, ledger)
    with server.client() as client:
        keep_full()
        # This group's partition of the offsets topic has no files yet.
        retrying(partial(ledger.commit, client, "late"))
        keep_full()
        ledger.delete_records(client, KEPT, before=1)
        keep_full()
        ledger.delete_topic(client, SPARE.topic)
    for end in (server.stop, server.kill):
        keep_full()
        end()
        keep_full()
        server.start()
        _serves_all_but_producers(server, ledger)


def _serves_all_but_producers(server: Server, ledger: Ledger) -> None:
    server.wait_for_metric(FULL, 1)
    with server.client() as client:
        ledger.verify(client)
        expect_refusal(partial(ledger.write, client, KEPT), STORAGE_ERROR, "a write to a full disk")
        # Commit more than one disk block's worth, so that the offsets topic needs new space.
        for _ in range(50):
            ledger.commit(client, "early")
    wait_for_log(server, r"log\.disk\.reserve\.bytes")
    expect_equal(server.metric(OFFLINE), 0, OFFLINE)


def _resumes(server: Server, ledger: Ledger) -> float:
    began = time.monotonic()
    with server.client() as client:
        ledger.begin(client, KEPT)
        seconds = time.monotonic() - began
        ledger.begin(client, *ledger.records)
        ledger.verify(client)
    server.wait_for_metric(FULL, 0)
    expect_equal(server.metric(OFFLINE), 0, OFFLINE)
    return seconds
