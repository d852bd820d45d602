"""The clients that write, copy and read during the faults, and their journals."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.check import Context
from harness.faults import history
from harness.faults.programs import java, librdkafka
from harness.faults.repeats import describe_repeats
from harness.faults.testbed import Testbed
from harness.process import Command, Process

COPIER = "java-copier"
FINAL_READER = "final-reader"
REPEATED = "repeated"


class Workload:
    def __init__(self, context: Context, bed: Testbed, choose: random.Random) -> None:
        self._context = context
        self._bed = bed
        self._clients: dict[str, Process] = {}
        self._tallies: dict[str, _Tally] = {}
        self.events = bed.create_topic("events", bed.cluster.nodes * 2)
        self._copies = bed.create_topic("copies", bed.cluster.nodes)
        self._all = [*self.events, *self._copies]
        self._producers: list[str] = []
        self._readers: list[str] = []
        for library, produce, read in (
            ("java", java("Produce"), java("Read")),
            ("librdkafka", librdkafka("produce.py"), librdkafka("read.py")),
        ):
            for mode, success in ("idempotent", "acknowledged"), ("transactional", "end committed"):
                name = f"{library}-{mode}"
                self._start(name, produce, self.events, mode, str(choose.getrandbits(32)))
                self._tallies[name] = _Tally(self._journal(name), success)
                self._producers.append(name)
            self._start(f"{library}-reader", read, self._all)
            self._readers.append(f"{library}-reader")
        seed = str(choose.getrandbits(32))
        self._start(COPIER, java("Copy"), self.events, ",".join(self._copies), seed)
        self._tallies[COPIER] = _Tally(self._journal(COPIER), "end committed")

    def confirmed(self) -> Counter[str]:
        """Counts each transactional writer's commits, and each other writer's acknowledgements."""
        return Counter({name: tally.count() for name, tally in self._tallies.items()})

    def wait_for_progress(self) -> None:
        before = self.confirmed()

        def stuck() -> list[str]:
            return [name for name, count in self.confirmed().items() if count == before[name]]

        self._bed.wait(stuck, "every writer to succeed again")

    def finish(self) -> None:
        """Requires new writes in every partition, stops the writers, and reads to the end."""
        self.wait_for_progress()
        self._bed.wait_for_growth(self._all)
        for name in self._producers:
            self._bed.release(self._clients[name])
        self._bed.release(self._clients[COPIER], self._ends())
        ends = self._ends()
        self._start(FINAL_READER, java("Read"), self._all)
        for name in (*self._readers, FINAL_READER):
            self._bed.release(self._clients[name], ends)
        self._bed.wait(self._record_repeats, "the batches of the values that were read twice")

    def history(self) -> history.History:
        writers = [self._lines(name) for name in self._tallies]
        live = {name: self._lines(name) for name in self._readers}
        final = self._lines(FINAL_READER)
        return history.parse(writers, final, live, self.events, self._lines(REPEATED))

    def count_reads(self) -> int:
        return sum(1 for name in (*self._readers, FINAL_READER) for _ in self._lines(name))

    def _record_repeats(self) -> None:
        lines = describe_repeats(self._bed.cluster, lambda: self._lines(FINAL_READER))
        self._journal(REPEATED).write_text("".join(f"{line}\n" for line in lines))

    def _ends(self) -> str:
        ends = self._bed.stable_ends()
        return "".join(f"{partition} {ends[partition]}\n" for partition in self._all)

    def _start(self, name: str, program: Command, partitions: Sequence[str], *args: str) -> None:
        journal = self._journal(name)
        journal.touch()
        command = [*program, self._bed.cluster.address, name, journal, ",".join(partitions), *args]
        self._clients[name] = self._context.processes.start(name, command)
        self._bed.clients.append(self._clients[name])

    def _journal(self, name: str) -> Path:
        return self._context.scratch / f"{name}.journal"

    def _lines(self, name: str) -> Iterator[str]:
        with self._journal(name).open(errors="replace") as journal:
            yield from journal


class _Tally:
    """Counts the lines of a growing file that begin with `words`. Each line is read only once."""

    def __init__(self, path: Path, words: str) -> None:
        self._path = path
        self._words = words.encode()
        self._position = self._count = 0

    def count(self) -> int:
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._position += len(line)
                self._count += line.startswith(self._words)
        return self._count
