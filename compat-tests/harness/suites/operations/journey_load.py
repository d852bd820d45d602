"""The application that runs all through the journey, and the audit of its records.

An idempotent producer writes to SOURCE, and exits if a send fails. A transactional copier reads
SOURCE and writes to TARGET, and the next copier goes on from its group's offsets. So TARGET equals
SOURCE only if the records, the offsets and the transactions have all survived.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from harness.broker import Settings
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.faults.programs import build_python
from harness.process import Process, wait_while_running

SOURCE, TARGET = "shop.orders", "shop.invoices"
COPIER = "shop.copier"
"""The copier's group, and its transactional id."""
PARTITIONS = 6


class Application:
    """Each `client` argument is the settings with which librdkafka connects."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._writers: list[Process] = []
        self._copiers: list[Process] = []

    def start_writer(self, client: Settings) -> None:
        """Starts a writer, and ends the one before it once the new one has written."""
        name = f"writer{len(self._writers)}"
        writer = self._start("rolling", client, "write", SOURCE, name)
        self._writers.append(writer)
        _await_more_lines(writer, PARTITIONS, "at its start")
        for earlier in self._writers[-2:-1]:
            earlier.finish()

    def start_copier(self, client: Settings) -> None:
        self._copiers.append(self._start("copier", client, SOURCE, TARGET, COPIER))

    def stop_copier(self) -> None:
        self._copiers[-1].finish()

    def stop_writer(self) -> None:
        self._writers[-1].finish()

    def expect_progress(self, when: str) -> None:
        _await_more_lines(self._writers[-1], 3 * PARTITIONS, when)
        _await_more_lines(self._copiers[-1], 1, when)

    def expect_no_failure(self) -> None:
        self._writers[-1].expect_running()
        outcomes = {line for copier in self._copiers for line in copier.lines()}
        expect_equal(outcomes, {"committed"}, "the outcomes of the transactions")

    def acknowledged(self) -> list[str]:
        """Each record's partition and value: by partition, then by writer, and then as sent."""
        return sorted(line.rpartition(" ")[0] for each in self._writers for line in each.lines())

    def longest_send(self) -> float:
        """The most seconds that an acknowledgement has taken."""
        return max(float(line.split()[-1]) for each in self._writers for line in each.lines())

    def stored(self, client: Settings) -> list[str]:
        """Returns the records of SOURCE, by partition and then by offset.

        Nothing may be writing to it. A copier must be running, and is required to end up with the
        same records in TARGET.
        """
        source = self.read(client, SOURCE)
        target: list[str] = []

        def has_copied_all() -> bool:
            target[:] = self.read(client, TARGET)
            return len(target) >= len(source)

        wait_while_running(self._copiers[-1:], has_copied_all, "the copier to catch up")
        expect_equal(target, source, "the copies")
        return source

    def read(self, client: Settings, topic: str) -> list[str]:
        """Returns the committed records, by partition and then by offset."""
        reader = self._start("rolling", client, "read", topic)
        reader.finish()
        return sorted(reader.lines(), key=lambda record: record.partition(" ")[0])

    def _start(self, name: str, client: Settings, *args: str) -> Process:
        program = Path(__file__).with_name(f"{name}_program.py")
        # Without -P, the modules in this directory would shadow those of the standard library.
        command = [build_python(), "-P", str(program), json.dumps(client), *args]
        return self._context.processes.start(args[0] if name == "rolling" else name, command)


def by_writer(stored: Sequence[str]) -> list[str]:
    """Separates the writers of each partition. Each writer's records stay in their stored order."""
    return sorted(stored, key=lambda record: record.partition("-")[0])


def expect_prefix(earlier: Sequence[str], later: Sequence[str], what: str) -> None:
    """Requires that each partition of `later` begins with that partition of `earlier`."""
    for index in range(PARTITIONS):
        start, whole = ([r for r in it if r.startswith(f"{index} ")] for it in (earlier, later))
        expect(bool(start), f"{what}: partition {index} is empty")
        expect_equal(start, whole[: len(start)], f"{what}, partition {index}")


def _await_more_lines(process: Process, count: int, when: str) -> None:
    goal = len(process.lines()) + count
    what = f"{process.name} to go on {when}"
    wait_while_running([process], lambda: len(process.lines()) >= goal, what, seconds=60)
