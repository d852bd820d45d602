"""Runs ottla's commands."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness.check import Context
from harness.expect import Failure, expect, expect_equal, expect_match, wait_until
from harness.process import Command, Process

T = TypeVar("T")


class Program:
    """Adds `flags`, which say where the broker or its data is, to every command."""

    def __init__(self, context: Context, *flags: str | Path) -> None:
        self._context = context
        self._flags = flags

    def command(self, *args: str | Path) -> Command:
        return [self._context.ottla, *args, *self._flags]

    def start(self, *args: str | Path) -> Process:
        return self._context.processes.start(str(args[0]).lstrip("-"), self.command(*args))

    def finished(self, *args: str | Path, stdin: str = "", status: int = 0) -> Process:
        process = self.start(*args)
        process.finish(stdin, status)
        return process

    def run(self, *args: str | Path, stdin: str = "") -> str:
        """Returns standard output."""
        return self.finished(*args, stdin=stdin).stdout

    def json(self, *args: str | Path, stdin: str = "", status: int = 0) -> Any:
        return json.loads(self.finished(*args, "--json", stdin=stdin, status=status).stdout)

    def succeeds(self, *args: str, stdin: str = "") -> bool:
        """Runs a command that may fail with status 1 but must not crash. True if it succeeded."""
        process = self.start(*args)
        try:
            process.finish(stdin)
        except Failure:
            expect_equal(process.exit_status(), 1, f"the exit status of {process.name}")
        return process.exit_status() == 0

    def expect_refusal(self, *args: str | Path, saying: str, stdin: str = "") -> str:
        """Requires status 1, no output, and an error that matches `saying`, ignoring case."""
        process = self.finished(*args, stdin=stdin, status=1)
        expect_equal(process.stdout, "", "the output of a command that failed")
        expect_match(f"(?is)^ottla: .*{saying}", process.stderr)
        return process.stderr

    def produce(self, topic: str, *values: str, partition: int = 0) -> None:
        self.run("produce", topic, "--partition", str(partition), stdin=as_lines(*values))

    def values(self, topic: str, *flags: str) -> list[str]:
        return self.run("consume", topic, *flags).splitlines()

    def records(self, topic: str, *flags: str) -> list[dict[str, Any]]:
        """Returns the consumed records, sorted by partition and then in the order printed."""
        printed = json_lines(self.run("consume", topic, "--json", *flags))
        return sorted(printed, key=lambda record: record["partition"])


def as_lines(*texts: str) -> str:
    return "".join(f"{text}\n" for text in texts)


def json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.split("\n")[:-1]]


def expect_row(table: str, *cells: object) -> None:
    """Requires a line that has these cells in this order. It may have others."""
    expect_match(".*".join(rf"(?<!\S){re.escape(str(cell))}(?!\S)" for cell in cells), table)


def expect_soon(look: Callable[[], T], expected: T, what: str) -> None:
    """Polls `look` until it returns `expected`.

    A broker may acknowledge a change before its responses show that change.
    """
    found: list[T] = []

    def arrived() -> bool:
        found.append(look())
        return found[-1] == expected

    try:
        wait_until(arrived, what, seconds=60)
    except Failure as failure:
        expect(bool(found), str(failure))
        raise Failure(f"{failure}\nexpected: {expected}\nlast found: {found[-1]}") from failure
