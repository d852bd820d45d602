"""The journal and the bulk syncs, through which partitions share their syncs, under faults."""

import itertools
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness.broker import Settings
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.suites.disks import filesystems
from harness.suites.disks.client import RETRIABLE, Client, Place, error_code, retrying
from harness.suites.disks.damage import RECORD_BYTES, damage
from harness.suites.disks.full import OFFLINE
from harness.suites.disks.injection import (
    NO_CHECKPOINTS,
    SOON_REOPENED,
    SYNCS,
    WRITES,
    failing,
    journal_files,
    journal_paths,
    traced,
)
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.power import SIZE, Worker, cut, cut_under_load, powered
from harness.suites.disks.server import Server, report, serving, wait_for_log

SETTINGS = {**NO_CHECKPOINTS, "offsets.topic.num.partitions": "1"}
TINY_JOURNAL = {"log.journal.bytes": str(64 << 10)}
SMALL_JOURNAL = {"log.journal.bytes": str(640 << 10)}
"""Each of its two files takes 80 syncs of 4 KiB, so retiring one can need a bulk sync."""
OFTEN_CHECKPOINTED = {"log.flush.offset.checkpoint.interval.ms": "500"}
FEW, FEWEST_IN_BULK, ENOUGH_FOR_BULK, MANY = 3, 48, 60, 200
"""Numbers of partitions."""
WRITERS = 8
BUSY_JOURNALS = TINY_JOURNAL, SMALL_JOURNAL, SMALL_JOURNAL


def fails_alone(context: Context) -> None:
    """No request fails with the journal, and a power cut shows that each was synced elsewhere."""
    disk = _Disk(context)
    ledger = disk.ledger
    for number, calls in enumerate((SYNCS, WRITES)):
        with disk.powered() as (server, client):
            *used, unused = places = _create(client, f"topic-{number}", FEW)
            _use_the_journal(server, client, ledger, used)
            # This waits for the new partition without writing to it.
            retrying(partial(client.fetch, unused, 0))
            with failing(context, server, calls, *journal_paths(server)):
                for place in places * 2:
                    ledger.write(client, place)
                ledger.commit(client, "group")
            wait_for_log(server, "WARN", "the journal cannot be written")
            expect_equal(server.metric(OFFLINE), 0, OFFLINE)
            cut(server)
    disk.verify()


def is_used_again(context: Context) -> None:
    """A journal that has failed takes records again, with no restart."""
    ledger = Ledger()
    with serving(context, OFTEN_CHECKPOINTED) as server, server.client() as client:
        places = _create(client, "topic", FEW)
        ledger.begin(client, *places)
        write_until = partial(_write_until, client, ledger, places)
        folder = journal_paths(server)[-1]
        # The folder comes first, so there must have been a failed attempt to begin a new file.
        with failing(context, server, SYNCS, folder, *journal_files(server)) as fault:
            write_until(partial(fault.has_fired, f"<{folder.resolve()}>"), "the journal to fail")

        def is_journaled() -> bool:
            offset = ledger.write(client, places[0])
            return _is_in_the_journal(server, ledger.records[places[0]][offset])

        wait_until(is_journaled, "a record to go through the journal")
        server.kill()
        server.start()
        with server.client() as restarted:
            ledger.verify(restarted)


def fails_with_every_partition(context: Context) -> None:
    """Every sync fails but those of the metadata log, whose failure would end the process.

    Only the first request finds the journal in use, so each kind of request is the first once.
    """
    disk = _Disk(context)
    ledger = disk.ledger
    for first in range(3):
        with disk.powered(SOON_REOPENED) as (server, client):
            *used, unused = places = _create(client, f"topic-{first}", FEW)
            _use_the_journal(server, client, ledger, used)
            retrying(partial(client.fetch, unused, 0))
            requests: list[Callable[[], object]] = [
                partial(ledger.write, client, used[0]),
                partial(ledger.write, client, unused),
                partial(ledger.commit, client, "group"),
            ]
            folders = [server.data / str(it) for it in (*places, "__consumer_offsets-0")]
            segments = [folder / f"{0:020}.log" for folder in folders]
            paths = [*journal_paths(server), *folders, *segments, server.data]
            with failing(context, server, SYNCS, *paths):
                for request in requests[first:] + requests:
                    code = error_code(request)
                    expect(code in RETRIABLE, f"a request got error code {code} with no sync")
            ledger.begin(client, *places)
            retrying(partial(ledger.commit, client, "group"))
            server.wait_for_metric(OFFLINE, 0)
            ledger.verify(client)
            cut(server)
    disk.verify()


def when_syncfs_fails(context: Context) -> None:
    """A journal file's retirement, a checkpoint and a shutdown each sync file by file instead.

    An injected failure syncs nothing, so a broker that ignored it would lose records in the cut.
    """
    disk = _Disk(context)
    ledger = disk.ledger
    with disk.powered(SMALL_JOURNAL) as (server, client):
        places = _create(client, "topic", ENOUGH_FOR_BULK)
        ledger.begin(client, *places)
        oldest = journal_files(server)[0]
        with failing(context, server, "syncfs") as fault:
            _write_until(client, ledger, places, fault.has_fired, "a bulk sync")
            wait_until(lambda: not oldest.exists(), "the journal to retire a file")
        _cut_while_all_is_online(server)

    with disk.powered(OFTEN_CHECKPOINTED) as (server, client):
        with failing(context, server, "syncfs") as fault:
            _write_until(client, ledger, places, fault.has_fired, "a bulk sync")
            wait_until(lambda: not journal_files(server), "checkpoints to empty the journal")
        _cut_while_all_is_online(server)

    with disk.powered() as (server, client):
        ledger.begin(client, *places)
        with failing(context, server, "syncfs"):
            server.stop()
        expect_equal(journal_files(server), [], "the journal's files after a clean shutdown")
        filesystems.shut_down(server.data.parent)
    disk.verify()


def _cut_while_all_is_online(server: Server) -> None:
    wait_for_log(server, "WARN", "syncs each file by itself")
    expect_equal(server.metric(OFFLINE), 0, OFFLINE)
    cut(server)


def under_power_cuts(context: Context) -> None:
    """Cuts the power under small writes to many partitions.

    At the first cut no partition has ever synced its own files. The later ones come while journal
    files are retired and used again, and bulk checkpoints run.
    """
    disk, chance = _Disk(context), random.Random(context.seed)
    ledger = disk.ledger

    def write(places: list[Place], client: Client) -> Iterator[None]:
        for place in itertools.cycle(places):
            retrying(partial(ledger.write, client, place))
            yield

    with disk.powered() as (server, client):
        places = _create(client, "topic", MANY)
        workers: list[Worker] = [partial(write, places[at::WRITERS]) for at in range(WRITERS)]
        cut_under_load(server, workers, steps=2 * MANY // WRITERS)
    only_journaled = disk.count_records_in_no_segment()
    expect(only_journaled > 0, "the cut left every record in its segment, so none needed replay")

    for size in BUSY_JOURNALS:
        with disk.powered({**size, **OFTEN_CHECKPOINTED}) as (server, _):
            get_busy = partial(_await_shared_syncs, context, server, chance.uniform(0.1, 0.7))
            cut_under_load(server, workers, steps=1, then=get_busy)
        only_journaled += disk.count_records_in_no_segment()
    disk.verify()
    report(
        f"{1 + len(BUSY_JOURNALS)} cuts lost none of {ledger.record_count} records in {MANY}"
        f" partitions; {only_journaled} were only in the journal"
    )


def _await_shared_syncs(context: Context, server: Server, more_seconds: float) -> None:
    """Waits until a retired journal file has been used again, and a bulk checkpoint has run."""
    with traced(context, server, f"{SYNCS},?rename,?renameat,renameat2") as strace:

        def has_seen_both() -> bool:
            trace = strace.stderr
            stored = re.findall(r'rename.*?"[^"]*/([^/"]+/recovery-point\.tmp)"', trace)
            # A checkpoint of one partition syncs this file before it renames it.
            in_bulk = {name for name in stored if f"/{name}>" not in trace}
            is_reused = re.search(r'/spare", .*"[^"]+"(, \w+)?\) += 0', trace)
            return "syncfs(" in trace and len(in_bulk) >= FEWEST_IN_BULK and bool(is_reused)

        wait_until(has_seen_both, "a journal file to be used again, and a bulk checkpoint")
    time.sleep(more_seconds)


def holds_off_a_repair(context: Context) -> None:
    """After a kill, `ottla log` changes nothing that the journal's replay would write over."""
    ledger = Ledger()
    with serving(context, SETTINGS) as server:
        with server.client() as client:
            (place,) = _create(client, "topic", 1)
            ledger.begin(client, place)
            for _ in range(3):
                ledger.write(client, place, RECORD_BYTES)
        server.kill()

        def log(*arguments: str, status: int) -> str:
            command = [context.ottla, "log", *arguments, "--data-dir", server.data]
            process = context.processes.start("log", [*map(str, command)])
            process.finish(status=status)
            return process.stdout + process.stderr

        before = _contents(server.data)
        expect_match("The journal has records of 1 partition", log("verify", status=0))
        expect(_contents(server.data) == before, "ottla log verify changed the data directory")

        damage(server, place, 2)
        before = _contents(server.data)
        for flags in [], ["--execute"]:
            refusal = log("repair", str(place), *flags, status=1)
            expect_match(f"the journal has records of {place} .* start the node", refusal)
        expect(_contents(server.data) == before, "a refused repair changed the data directory")

        # Do as the refusal says.
        server.start()
        with server.client() as client:
            ledger.verify(client)
        server.stop()
        expect_match("has no damage", log("repair", str(place), "--execute", status=0))


class _Disk:
    """An ext4 image, with a ledger of what the brokers on it have acknowledged."""

    def __init__(self, context: Context) -> None:
        self.ledger = Ledger()
        self._context = context
        self._image = filesystems.ext4_image(context.scratch / "image", SIZE, inodes=20 * MANY)

    @contextmanager
    def powered(self, settings: Settings | None = None) -> Iterator[tuple[Server, Client]]:
        """Mounts the image and starts a broker, which must have lost nothing."""
        with (
            powered(self._context, self._image, {**SETTINGS, **(settings or {})}) as server,
            server.client() as client,
        ):
            self.ledger.verify(client)
            expect_equal(server.metric(OFFLINE), 0, OFFLINE)
            yield server, client

    def verify(self) -> None:
        """Requires that nothing is lost, and that every partition takes a record."""
        with self.powered() as (_, client):
            self.ledger.begin(client, *self.ledger.records)

    def count_records_in_no_segment(self) -> int:
        count = 0
        with filesystems.ext4(self._context.scratch / "disk", self._image) as disk:
            for place, values in self.ledger.records.items():
                stored = b"".join(map(Path.read_bytes, disk.glob(f"data/{place}/*.log")))
                count += sum(value not in stored for value in values.values())
        return count


def _create(client: Client, topic: str, partitions: int) -> list[Place]:
    client.create_topic(topic, partitions)
    return [Place(topic, index) for index in range(partitions)]


def _use_the_journal(server: Server, client: Client, ledger: Ledger, places: list[Place]) -> None:
    """Makes a commit, and gives each of `places` a record that is synced through the journal."""
    if not ledger.commits:
        ledger.begin_commits(client, "group")
    # After a restart, a partition's first sync is one of its own files.
    for _ in range(2):
        retrying(partial(ledger.commit, client, "group"))
    for place in places:
        offset = retrying(partial(ledger.write, client, place))
        is_journaled = _is_in_the_journal(server, ledger.records[place][offset])
        expect(is_journaled, f"a small record of {place} did not go through the journal")


def _is_in_the_journal(server: Server, value: bytes) -> bool:
    try:
        return any(value in path.read_bytes() for path in journal_files(server))
    except FileNotFoundError:
        return False


def _write_until(
    client: Client, ledger: Ledger, places: list[Place], holds: Callable[[], bool], what: str
) -> None:
    """Writes to all of `places` again and again. No write may fail."""

    def holds_after_writes() -> bool:
        for place in places:
            ledger.write(client, place)
        return holds()

    wait_until(holds_after_writes, what)


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
