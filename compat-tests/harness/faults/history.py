"""What the clients did and saw, parsed from their journals."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.expect import Failure


@dataclass(slots=True, eq=False)
class Transaction:
    outcome: str = "unknown"
    """Or committed, or aborted."""
    values: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Write:
    partition: str
    transaction: Transaction | None
    origin: str | None
    """The value that it is a copy of."""
    outcome: str = "unknown"
    """Or acknowledged, or failed."""
    offset: int | None = None
    """A retry can be acknowledged without one."""


class Read(NamedTuple):
    value: str
    partition: str
    offset: int


@dataclass
class History:
    """A value is PRODUCER:SEQUENCE, and is sent once. Reads can be iterated only once."""

    writes: dict[str, Write]
    transactions: list[Transaction]
    final: Iterable[Read]
    """What a new consumer read after the cluster had recovered and the writers had stopped."""
    live: Mapping[str, Iterable[Read]]
    """What each consumer read during the faults, and then on to the same end."""
    copied: frozenset[str]
    """The partitions in which each record must have been copied once."""


def parse(
    writers: Iterable[Iterable[str]],
    final: Iterable[str],
    live: Mapping[str, Iterable[str]],
    copied: Iterable[str],
) -> History:
    readers = {name: _reads(lines) for name, lines in live.items()}
    history = History({}, [], _reads(final), readers, frozenset(copied))
    for lines in writers:
        _add_writer(history, lines)
    return history


def _add_writer(history: History, lines: Iterable[str]) -> None:
    current: Transaction | None = None
    for line in lines:
        match line.split():
            case ["begin"]:
                current = Transaction()
                history.transactions.append(current)
            case ["end", "committed" | "aborted" | "unknown" as outcome] if current:
                current.outcome, current = sys.intern(outcome), None
            case ["send", value, partition, origin] if value not in history.writes:
                copy_of = None if origin == "-" else origin
                history.writes[value] = Write(sys.intern(partition), current, copy_of)
                if current:
                    current.values.append(value)
            case ["acknowledged", value, offset]:
                history.writes[value].outcome = "acknowledged"
                history.writes[value].offset = int(offset) if int(offset) >= 0 else None
            case ["failed" | "unknown" as outcome, value, _]:
                history.writes[value].outcome = sys.intern(outcome)
            case _:
                raise Failure(f"a writer's journal has the unexpected line {line!r}")


def _reads(lines: Iterable[str]) -> Iterator[Read]:
    for line in lines:
        match line.split():
            case ["read", value, partition, offset]:
                yield Read(value, sys.intern(partition), int(offset))
            case _:
                raise Failure(f"a reader's journal has the unexpected line {line!r}")
