"""Corruption of data that was already synced to disk, and what a single node does about it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.broker import Broker, Settings
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.disks.batches import Stored, parse
from harness.suites.disks.client import STORAGE_ERROR, Client, Place, expect_refusal
from harness.suites.disks.full import on_ext4
from harness.suites.disks.injection import NO_CHECKPOINTS, first_segment
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server, serving, wait_for_log
from harness.suites.disks.wire import Refused

HEALTHY = Place("healthy")
SMALL_SEGMENTS = {"log.segment.bytes": str(1 << 20)}
RECORD_BYTES = 100_000
UNJOURNALED_BYTES = 140_000
"""A record of this size is synced in its segment, and not through the journal."""
RECORDS_FOR_TWO_SEGMENTS = 13
RECORDS_FOR_SEVERAL_CHECKS = 100

Harm = Callable[[bytes], bytes]
"""Changes the bytes of one batch."""


def _flip(index: int, batch: bytes) -> bytes:
    return batch[:index] + bytes([batch[index] ^ 0x10]) + batch[index + 1 :]


IN_THE_VALUE: Harm = partial(_flip, 1000)
HARMS: dict[str, Harm] = {
    "value": IN_THE_VALUE,
    # A batch's checksum covers neither its base offset nor its length.
    "offset": partial(_flip, 6),
    "length": partial(_flip, 9),
    "zeroed": lambda batch: bytes(len(batch)),
}


@dataclass(frozen=True)
class Damage:
    place: Place
    segment: Path
    batch: Stored

    def wait_for_report(self, broker: Broker) -> None:
        position, offset = self.batch.position, self.batch.offset
        numbers = rf"(byte|position)\W+{position}\b", rf"offset\W+{offset}\b"
        wait_for_log(broker, "ERROR", re.escape(str(self.segment)), *numbers)


def damage(broker: Broker, place: Place, index: int, harm: Harm = IN_THE_VALUE) -> Damage:
    """Corrupts the batch with this index in the partition's first segment."""
    segment = first_segment(broker, place)
    data = segment.read_bytes()
    batch = list(parse(data))[index]
    with segment.open("r+b") as file:
        file.seek(batch.position)
        file.write(harm(data[batch.position : batch.position + batch.size]))
    return Damage(place, segment, batch)


def in_an_old_segment(context: Context) -> None:
    with serving(context, SMALL_SEGMENTS) as server:
        ledger = _write(server, [*HARMS], RECORDS_FOR_TWO_SEGMENTS)
        server.stop()
        damages = [damage(server, Place(name), 4, harm) for name, harm in HARMS.items()]
        _is_reported_and_left_alone(server, ledger, damages)


def in_the_tail_after_a_kill(mode: Settings, size: int, context: Context) -> None:
    """Corrupts synced batches past the recovery point.

    They must be reported and not truncated, although the last one looks just like a torn write.
    `mode` or `size` must keep them out of the journal, whose replay would mend them.
    """
    with serving(context, {**mode, **NO_CHECKPOINTS}) as server:
        ledger = _write(server, [*HARMS, "last"], 5, size)
        server.kill()
        damages = [damage(server, Place(name), 2, harm) for name, harm in HARMS.items()]
        _is_reported_and_left_alone(server, ledger, [*damages, damage(server, Place("last"), -1)])


def that_the_journal_mends(context: Context) -> None:
    """Corrupts batches that were synced only through the journal, which has their good copy."""
    with serving(context, NO_CHECKPOINTS) as server:
        ledger = _write(server, [*HARMS, "last"], 5)
        server.kill()
        intact = {path: path.read_bytes() for path in server.data.glob("*/*.log")}
        damages = [damage(server, Place(name), 2, harm) for name, harm in HARMS.items()]
        damages.append(damage(server, Place("last"), -1))
        server.start()
        with server.client() as client:
            ledger.verify(client)
            changed = [path for path, data in _segments(damages).items() if data != intact[path]]
            expect_equal(changed, [], "segments that were not mended")
            ledger.begin(client, *ledger.records)
        expect_equal(server.metric("ottla_damaged_partitions"), 0, "damaged partitions")


def after_an_eviction(context: Context) -> None:
    """Corrupts a batch that the running broker has already read from the disk and verified."""
    with on_ext4(context.scratch) as disk, serving(context, {}, disk) as server:
        place = Place("evicted")
        ledger = _write(server, [place.topic], RECORDS_FOR_SEVERAL_CHECKS)
        with server.client() as client:
            _evict(first_segment(server, place))
            ledger.verify(client, place)
            found = damage(server, place, RECORDS_FOR_SEVERAL_CHECKS * 2 // 3)
            _evict(found.segment)
            _is_never_served(client, ledger, found)
        found.wait_for_report(server)


def _evict(segment: Path) -> None:
    """Drops a file from the page cache. Only clean pages can be dropped, so it is synced first."""
    with segment.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def that_nobody_reads(context: Context) -> None:
    with serving(context, SMALL_SEGMENTS) as server:
        _write(server, ["unread"], RECORDS_FOR_TWO_SEGMENTS)
        server.stop()
        found = damage(server, Place("unread"), 4)
        server.settings["log.scrub.initial.delay.ms"] = "0"
        server.start()
        found.wait_for_report(server)


def _write(server: Server, topics: list[str], records: int, size: int = RECORD_BYTES) -> Ledger:
    ledger = Ledger()
    with server.client() as client:
        for topic in (HEALTHY.topic, *topics):
            client.create_topic(topic)
            ledger.begin(client, Place(topic))
            for _ in range(records - 1):
                ledger.write(client, Place(topic), size)
    return ledger


def _is_reported_and_left_alone(server: Server, ledger: Ledger, damages: list[Damage]) -> None:
    """Requires that the damage is logged, never served, and left unchanged on disk.

    The broker is started twice, because the first run must not make the damage look like a torn
    write.
    """
    before = _segments(damages)
    for _ in range(2):
        server.start()
        with server.client() as client:
            ledger.begin(client, HEALTHY)
            for each in damages:
                _is_never_served(client, ledger, each)
                each.wait_for_report(server)
            ledger.write(client, HEALTHY)
            ledger.verify(client, HEALTHY)
        server.stop()
        after = _segments(damages)
        changed = [path for path in before | after if before.get(path) != after.get(path)]
        expect_equal(changed, [], "segments of damaged partitions that were changed")


def _is_never_served(client: Client, ledger: Ledger, found: Damage) -> None:
    """Requires that batches before the damage are served intact or refused, and none after.

    A fetch of the damaged batch itself must get KAFKA_STORAGE_ERROR.
    """
    place, offset = found.place, 0
    try:
        while batches := client.fetch(place, offset):
            for batch in batches:
                intact = (batch.offset, batch.value) == (offset, ledger.records[place].get(offset))
                expect(intact and offset < found.batch.offset, f"{place} served offset {offset}")
                offset += 1
    except Refused as refused:
        expect_equal(refused.code, STORAGE_ERROR, f"the error of reading {place}")
    fetch = partial(client.fetch, place, found.batch.offset)
    expect_refusal(fetch, STORAGE_ERROR, f"a fetch of the damaged batch of {place}")


def _segments(damages: list[Damage]) -> dict[Path, bytes]:
    folders = [each.segment.parent for each in damages]
    return {path: path.read_bytes() for folder in folders for path in folder.glob("*.log")}
