"""The audited load of a tiered topic. The journals and their checker are those of `faults`."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.expect import expect, expect_equal
from harness.faults import history, programs
from harness.faults.checker import anomalies
from harness.faults.history import History, Read
from harness.paths import COMPAT
from harness.process import Command, Process, wait_while_running
from harness.suites.disks.client import Place
from harness.suites.disks.filesystems import MIB
from harness.suites.tiering.site import Offset, Site

RECORD_BYTES = 32 << 10
COMMITTED, UNCOMMITTED = "read_committed", "read_uncommitted"

_client_numbers = itertools.count(1)


class Reader(NamedTuple):
    process: Process
    journal: Path

    def finish(self) -> list[Read]:
        """Waits for the reader to end. Returns its records, partition by partition."""
        self.process.wait("a reader to reach the end")
        reads = history.parse_reads(self.journal.read_text().splitlines())
        return sorted(reads, key=lambda read: read.partition)


class Ledger:
    """Knows all that was sent to some partitions, and can hold any cluster to it."""

    def __init__(self, places: Sequence[Place], journals: Sequence[Path] = ()) -> None:
        self.places = places
        self._journals = list(journals)

    def fork(self) -> "Ledger":
        """Returns the ledger of a copy of the cluster, which does not get the later records."""
        return Ledger(self.places, self._journals)

    def start_filling(
        self, site: Site, mebibytes: float, per_second: float = 100, size: int = RECORD_BYTES
    ) -> Process:
        """Starts an idempotent producer, which exits when all its records are acknowledged."""
        arguments = (round(mebibytes * MIB / size), size, per_second * MIB / size)
        process, journal = self._start(site, "filler", _padded("write"), *map(str, arguments))
        self._journals.append(journal)
        return process

    def fill(self, site: Site, mebibytes: float, size: int = RECORD_BYTES) -> None:
        self.start_filling(site, mebibytes, size=size).wait("the records to be acknowledged")

    @contextmanager
    def transactions(self, site: Site, *, with_java: bool = False) -> Iterator[None]:
        """Runs transactional producers. Each commits and aborts before and after the block."""
        commands = {"librdkafka": programs.librdkafka("produce.py")}
        if with_java:
            commands["java"] = programs.java("Produce")
        seed = str(site.context.seed)
        writers = [self._start(site, *each, "transactional", seed) for each in commands.items()]
        self._journals += [journal for _, journal in writers]
        _await_both_outcomes(writers)
        yield
        _await_both_outcomes(writers)
        for process, _ in writers:
            process.finish()

    def start_reading(self, site: Site, isolation: str = COMMITTED, start: int = 0) -> Reader:
        return Reader(*self._start(site, "reader", _padded("read"), isolation, str(start)))

    def read(self, site: Site, isolation: str = COMMITTED, start: int = 0) -> list[Read]:
        return self.start_reading(site, isolation, start).finish()

    def read_with_java(self, site: Site) -> list[Read]:
        """Reads the committed records."""
        reader = Reader(*self._start(site, "java-reader", programs.java("Read")))
        ends = (f"{place} {site.offset(place, Offset.LATEST)}\n" for place in self.places)
        reader.process.finish("".join(ends))
        return reader.finish()

    def audit(self, site: Site) -> list[Read]:
        """Reads from offset 0 in both isolation levels, and returns the committed records."""
        committed = self.read(site)
        self.judge(committed)
        self.judge(self.read(site, UNCOMMITTED), UNCOMMITTED)
        return committed

    def judge(self, reads: Sequence[Read], isolation: str = COMMITTED) -> None:
        """Requires each acknowledged record once, in order and at its acknowledged offset."""
        written = self._history(reads)
        expect(bool(written.writes), "nothing was written, so the audit would prove nothing")
        if isolation == UNCOMMITTED:
            # This reader must get the acknowledged records of aborted transactions too.
            written.transactions.clear()
            for write in written.writes.values():
                write.transaction = None
        found = [f"{kind}: {detail}" for kind, detail in anomalies(written)]
        expect_equal(found[:10], [], f"the first of {len(found)} anomalies with {isolation}")

    def summary(self) -> str:
        written = self._history([])
        acknowledged = sum(write.outcome == "acknowledged" for write in written.writes.values())
        ends = Counter(transaction.outcome for transaction in written.transactions)
        return (
            f"{acknowledged} records acknowledged; transactions: {ends['committed']} committed, "
            f"{ends['aborted']} aborted, {ends['unknown']} unknown"
        )

    def _history(self, reads: Sequence[Read]) -> History:
        writers = [journal.read_text().splitlines() for journal in self._journals]
        parsed = history.parse(writers, [], {}, [], [])
        parsed.final = reads
        return parsed

    def _start(self, site: Site, kind: str, program: Command, *args: str) -> tuple[Process, Path]:
        name = f"{kind}-{next(_client_numbers)}"
        journal = site.context.scratch / f"{name}.journal"
        journal.touch()
        command = [*program, site.address, name, journal, ",".join(map(str, self.places)), *args]
        environment = {"PYTHONPATH": str(programs.SOURCES)}
        return site.context.processes.start(name, command, environment), journal


def _padded(command: str) -> Command:
    return [programs.build_python(), COMPAT / "tiering" / "padded.py", command]


def _await_both_outcomes(writers: Sequence[tuple[Process, Path]]) -> None:
    starts = {journal: journal.stat().st_size for _, journal in writers}

    def has_both() -> bool:
        news = [journal.read_bytes()[start:] for journal, start in starts.items()]
        return all(b"end committed" in text and b"end aborted" in text for text in news)

    processes = [process for process, _ in writers]
    wait_while_running(processes, has_both, "each transactional producer to commit and to abort")
