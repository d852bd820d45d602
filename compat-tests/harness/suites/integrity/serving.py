"""Fetches where the kernel lacks a system call that the usual path relies on."""

import os
from functools import partial
from pathlib import Path

from harness.check import Context
from harness.expect import expect
from harness.suites.disks.client import STORAGE_ERROR, Place, expect_refusal
from harness.suites.disks.damage import RECORD_BYTES, damage
from harness.suites.disks.filesystems import overlay
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import serving

SIZES = {Place("copied"): 2000, Place("sent-from-the-file"): RECORD_BYTES}
"""A small response is read into memory, and a large one goes through sendfile."""
RECORDS = 5


def no_changed_byte_from_overlayfs(context: Context) -> None:
    """Corrupted data must not be served from overlayfs either.

    That filesystem lacks RWF_NOWAIT, the broker's usual way to learn that a read comes from disk
    and must be verified.
    """
    ledger = Ledger()
    with (
        overlay(context.scratch / "overlay") as disk,
        serving(context, {}, disk) as server,
        server.client() as client,
    ):
        for place, size in SIZES.items():
            client.create_topic(place.topic)
            ledger.begin(client, place)
            for _ in range(RECORDS):
                ledger.write(client, place, size)
            ledger.verify(client, place)
            found = damage(server, place, 2)
            _evict(found.segment)
            fetch = partial(client.fetch, place, found.batch.offset)
            expect_refusal(fetch, STORAGE_ERROR, f"a fetch of the changed batch of {place}")
            found.wait_for_report(server)


def without_sendfile(context: Context) -> None:
    """Fetches must still work when sendfile fails with EINVAL, as it does on some filesystems."""
    trace = context.scratch / "trace"
    rules = ["-e", "trace=sendfile", "-e", "inject=sendfile:error=EINVAL"]
    # With -D the broker keeps the process id that the harness knows, and strace runs beside it.
    strace = ["strace", "-D", "-f", "-qq", "--seccomp-bpf", *rules, "-o", str(trace)]
    ledger, place = Ledger(), Place("large")
    with serving(context, {}, prefix=strace) as server, server.client() as client:
        client.create_topic(place.topic)
        ledger.begin(client, place)
        for _ in range(RECORDS):
            ledger.write(client, place, RECORD_BYTES)
        ledger.verify(client)
    expect("(INJECTED)" in trace.read_text(), "the broker never tried sendfile")


def _evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
