"""Runs tables of commands with Kafka's tools and with ottla's stand-ins, and compares the results.

A table has one command on each line, in the shell's quoting and without the tool's name.

- `--bootstrap-server` is added, unless the line begins with `@`. Such a line must name its own
  server if it connects, because a stand-in would otherwise try localhost:9092.
- A line with `=>` and an `Ending` must exit with an error under Kafka's tool, and any other line
  with 0. So a mistake in a table cannot pass as two tools that fail alike.
- The text after `<<<` is the standard input, with Python's escapes.
- `$server` is the broker's address, and `$name` is any other value of the `Target`.
"""

import difflib
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from string import Template

from harness import jvm, toolchain
from harness.broker import Endpoint
from harness.check import Context
from harness.expect import expect
from harness.process import Process
from harness.suites.stand_ins.intended import as_ottla_prints
from harness.suites.stand_ins.masks import masked

Target = Mapping[str, str]
"""The values of a table's variables, which say what a command acts on."""

_SERVER_CLASSES = {"storage": "kafka.tools.StorageTool", "server-start": "kafka.Kafka"}
_REMARKS = re.compile(r"^Processed a total of .*|^Consumer group .* has no active members\.", re.M)
"""The lines of standard error that scripts search for."""


def target(broker: Endpoint, **values: str | Path) -> Target:
    return {"server": broker.address, **{name: str(value) for name, value in values.items()}}


class Ending(Enum):
    """What follows `=>` in a table."""

    SUCCEEDS = ""
    FAILS = "fails"
    REWORDED = "fails in other words"
    """Both tools fail and give a reason, but the reasons are not compared."""
    LENIENT = "fails only in Kafka"
    """The stand-in accepts this command on purpose."""


@dataclass(frozen=True)
class Case:
    tool: str
    line: str

    @property
    def ending(self) -> Ending:
        return Ending(self.line.partition(" => ")[2])

    @property
    def stdin(self) -> str:
        escaped = self.line.partition(" => ")[0].partition(" <<< ")[2]
        return escaped.encode("latin-1", "backslashreplace").decode("unicode_escape")

    def arguments(self, on: Target) -> list[str]:
        command = self.line.partition(" => ")[0].partition(" <<< ")[0]
        if not command.startswith("@"):
            command = f"--bootstrap-server $server {command}"
        return shlex.split(Template(command.removeprefix("@")).substitute(on))


def cases(tool: str, table: str) -> list[Case]:
    return [Case(tool, line.strip()) for line in table.strip().splitlines()]


class Comparison:
    """Collects every difference, so that one run shows them all."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.differences: list[str] = []

    def reads(self, tool: str, on: Target, table: str) -> None:
        """Runs both tools on one target, so even its ids and addresses must agree."""
        self.changes(tool, (on, on), table)

    def changes(self, tool: str, twins: tuple[Target, Target], table: str) -> None:
        """Runs Kafka's tool on the first of two identical targets, and ours on the second."""
        for case in cases(tool, table):
            theirs = self.start_kafkas(case, twins[0])
            ours = self.start_ours(case, twins[1])
            self.compare(case, twins, theirs, ours)

    def same_state(self, tool: str, twins: tuple[Target, Target], table: str) -> None:
        """Runs Kafka's tool on both targets, to show that the changes had the same effect."""
        for case in cases(tool, table):
            first = self.start_kafkas(case, twins[0])
            second = self.start_kafkas(case, twins[1])
            self.compare(case, twins, first, second)
            expect(bool(first.stdout.strip()), f"{case.line} shows no state to compare")

    def prepare(self, tool: str, targets: tuple[Target, ...], table: str) -> None:
        """Sets the targets up with the stand-in, which is quicker to start than Kafka's tool."""
        for case in cases(tool, table):
            for on in targets:
                self.start_ours(case, on).wait(f"kafka-{tool} {case.line}")

    def start_kafkas(self, case: Case, on: Target) -> Process:
        if case.tool not in _SERVER_CLASSES:
            return _fed(self._context.start_tool(case.tool, *case.arguments(on)), case)
        java = [*jvm.java(toolchain.kafka_classpath()), jvm.LOG4J, _SERVER_CLASSES[case.tool]]
        return self._context.processes.start(case.tool, [*java, *case.arguments(on)])

    def start_ours(self, case: Case, on: Target, suffix: str = ".sh") -> Process:
        link = self._context.scratch / f"kafka-{case.tool}{suffix}"
        if not link.is_symlink():
            link.symlink_to(self._context.ottla)
        command = [str(link), *case.arguments(on)]
        return _fed(self._context.processes.start(f"our-{case.tool}", command), case)

    def compare(
        self, case: Case, twins: tuple[Target, Target], theirs: Process, ours: Process
    ) -> None:
        """Waits for both processes, and notes how they differ."""
        status = theirs.exit_status()
        unplanned = f"Kafka's {case.tool} {case.line} exited with {status}\n{theirs.tail()}"
        expect((status == 0) == (case.ending is Ending.SUCCEEDS), unplanned)
        expected = [f"exit status {0 if case.ending is Ending.LENIENT else status}"]
        found = [f"exit status {ours.exit_status()}"]
        if case.ending in (Ending.SUCCEEDS, Ending.FAILS):
            has_twin = twins[0] != twins[1]
            expected += _printed(case, theirs, twins[0], has_twin)
            found += _printed(case, ours, twins[1], has_twin)
        if ours.exit_status() != 0 and not (ours.stdout + ours.stderr).strip():
            found.append("no reason for the failure")
        if found != expected:
            changed = list(difflib.unified_diff(expected, found, n=0))[2:]
            self.note(case, ours, [line for line in changed if not line.startswith("@@")])

    def note(self, case: Case, ours: Process, lines: list[str]) -> None:
        errors = [f"standard error: {line}" for line in ours.stderr.splitlines()[:2]]
        shown = "".join(f"    {line[:300]}\n" for line in [*lines[:16], *errors])
        self.differences.append(f"kafka-{case.tool} {case.line}\n{shown}")


@contextmanager
def comparing(context: Context) -> Iterator[Comparison]:
    """Fails at the end of the block if anything differed."""
    comparison = Comparison(context)
    yield comparison
    report = "".join(comparison.differences)
    expect(not report, f"these commands differ (- Kafka's tool, + the stand-in):\n{report}")


def _fed(process: Process, case: Case) -> Process:
    # A tool that refuses its arguments may have exited already.
    with suppress(BrokenPipeError):
        process.write(case.stdin)
    process.close_input()
    return process


def _printed(case: Case, process: Process, on: Target, has_twin: bool) -> list[str]:
    """The lines to compare, quoted so that a report shows their tabs and trailing spaces."""
    output = process.stdout
    if not process.name.endswith(f"our-{case.tool}"):
        output = as_ottla_prints(case.tool, output)
    if has_twin:
        for name, value in on.items():
            output = output.replace(value, f"${name}")
    lines = masked(case.tool, output, has_twin).splitlines(keepends=True)
    return [*map(repr, lines), *sorted(_REMARKS.findall(process.stderr))]
