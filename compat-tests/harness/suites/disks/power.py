"""Power cuts under load: all that the kernel had not written to the device is lost."""

import itertools
import random
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from harness.broker import Settings
from harness.check import Context
from harness.expect import Failure, expect, expect_equal, wait_until
from harness.suites.disks import filesystems
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import Client, Place, retrying
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server, report, serving
from harness.suites.disks.wire import Closed
from harness.toolchain import call

ROUNDS = 5
SIZE = 512 * filesystems.MIB
SETTINGS = {
    # Roll and checkpoint often, so that power cuts also interrupt those operations.
    "log.segment.bytes": str(filesystems.MIB),
    "log.flush.offset.checkpoint.interval.ms": "200",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
}
RECORD_SIZES = {Place("records", 0): 100, Place("records", 1): 5000, Place("records", 2): 100_000}
PAIR = Place("pairs", 0), Place("pairs", 1)

Worker = Callable[[Client], Iterator[None]]
"""A generator that sends requests, and yields after each acknowledgement."""


def loses_nothing(mode: Settings, context: Context) -> None:
    image = filesystems.ext4_image(context.scratch / "image", SIZE)
    ledger, pairs, chance = Ledger(), _Pairs(), random.Random(context.seed)
    workers: list[Worker] = [*_writers(ledger), partial(_commit, ledger), pairs.write]
    for cuts in range(ROUNDS + 1):
        with powered(context, image, {**mode, **SETTINGS}) as server:
            with server.client() as client:
                if cuts == 0:
                    client.create_topic("records", len(RECORD_SIZES))
                    client.create_topic("pairs", len(PAIR))
                    ledger.begin_commits(client, "group")
                ledger.verify(client)
                pairs.verify(server, client)
            expect_equal(server.metric("ottla_offline_partitions"), 0, "offline partitions")
            if cuts < ROUNDS:
                cut_under_load(server, workers, steps=chance.randint(5, 25))
    counts = f"{ledger.record_count} records and {len(pairs.committed)} transactions"
    report(f"{ROUNDS} cuts lost none of {counts}, and no commit")


def buffered_loses_records(context: Context) -> None:
    """Shows that the simulated power cut really loses unsynced data.

    It may take several rounds, because the kernel may have just written its pages back.
    """
    image = filesystems.ext4_image(context.scratch / "image", SIZE)
    settings = {"log.durability": "buffered"}
    ledger = Ledger()
    for cuts in range(ROUNDS + 1):
        with powered(context, image, settings) as server:
            with server.client() as client:
                if cuts == 0:
                    client.create_topic("records", len(RECORD_SIZES))
                lost = sum(len(ledger.lost_records(client, place)) for place in RECORD_SIZES)
            if lost:
                report(f"log.durability=buffered lost {lost} of {ledger.record_count} records")
                return
            cut_under_load(server, _writers(ledger), steps=20)
    raise Failure("records that were never synced survived every cut")


@contextmanager
def powered(context: Context, image: Path, settings: Settings) -> Iterator[Server]:
    with (
        filesystems.ext4(context.scratch / "disk", image) as disk,
        serving(context, settings, disk) as server,
    ):
        yield server


def cut(server: Server) -> None:
    # Freeze the broker first. In a real power cut it would never see its disk fail.
    server.process.send_signal(signal.SIGSTOP)
    wait_until(partial(_is_stopped, server.pid), "the broker to stand still")
    filesystems.shut_down(server.data.parent)
    server.kill()


def cut_under_load(
    server: Server, workers: list[Worker], steps: int, then: Callable[[], None] = lambda: None
) -> None:
    """Runs the workers, and cuts the power once each has had `steps` acknowledgements.

    `then` runs just before the cut, with the load still on.
    """
    progress = [0] * len(workers)

    def work(index: int, client: Client) -> None:
        with client, suppress(Closed):
            for _ in workers[index](client):
                progress[index] += 1

    with ThreadPoolExecutor(len(workers)) as pool:
        running = [pool.submit(work, index, server.client()) for index in range(len(workers))]
        try:
            wait_until(
                lambda: all(
                    done >= steps or each.done()
                    for done, each in zip(progress, running, strict=True)
                ),
                "the load",
            )
            then()
            cut(server)
        finally:
            if server.started:
                server.kill()
    for each in running:
        each.result()
    expect(min(progress) >= steps, f"the broker closed a connection early, after {progress} steps")


def _is_stopped(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        threads = Path(f"/proc/{pid}/task").glob("*/status")
        return all("State:\tT" in thread.read_text() for thread in threads)
    return False


def _writers(ledger: Ledger) -> list[Worker]:
    def write(place: Place, size: int, client: Client) -> Iterator[None]:
        # The bound keeps a fast machine from filling the disk.
        for _ in range(SIZE // (4 * ROUNDS * max(size, 1000))):
            retrying(partial(ledger.write, client, place, size))
            yield

    return [partial(write, place, size) for place, size in RECORD_SIZES.items()]


def _commit(ledger: Ledger, client: Client) -> Iterator[None]:
    while True:
        ledger.commit(client, "group")
        yield


class _Pairs:
    """Transactions that each write the same number to two partitions."""

    ID = "pairs"

    def __init__(self) -> None:
        self.committed: set[int] = set()
        self._in_doubt: set[int] = set()
        """The transactions whose commit was requested, whether or not it was acknowledged."""
        self._numbers = itertools.count()

    def write(self, client: Client) -> Iterator[None]:
        producer = retrying(partial(client.init_producer, self.ID))
        for sequence, number in enumerate(self._numbers):
            for place in PAIR:
                retrying(partial(client.add_to_transaction, producer, place))
                client.produce(place, plain_batch(b"%d" % number, producer, sequence), self.ID)
            self._in_doubt.add(number)
            client.commit_transaction(producer)
            self.committed.add(number)
            yield

    def verify(self, server: Server, client: Client) -> None:
        """Requires that transactions are atomic, and that no committed one is lost.

        InitProducerId first ends any transaction that the power cut left open.
        """
        retrying(partial(client.find_coordinator, self.ID, transactional=True))
        retrying(partial(client.init_producer, self.ID))
        first, second = (self._read_committed(server, place) for place in PAIR)
        expect_equal(first, second, "the transactions in the two partitions")
        expect_equal(first, sorted(set(first)), "the order of the transactions")
        expect_equal(self.committed - set(first), set(), "committed transactions that are lost")
        expect_equal(set(first) - self._in_doubt, set(), "visible transactions never committed")

    @staticmethod
    def _read_committed(server: Server, place: Place) -> list[int]:
        where = ["-b", server.address, "-t", place.topic, "-p", str(place.partition)]
        how = ["-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=1"]
        return [int(line) for line in call(["kcat", "-C", "-e", "-q", *where, *how]).split()]
