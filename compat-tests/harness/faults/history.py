"""What the clients did and saw, parsed from their journals."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.expect import Failure


@dataclass(slots=True, eq=False)
class Transaction:
    outcome: str = "unknown"
    """One of unknown, committed and aborted."""
    values: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Write:
    partition: str
    transaction: Transaction | None
    origin: str | None
    """For a record that the copier wrote, the value of the record that it copied."""
    outcome: str = "unknown"
    """One of unknown, acknowledged and failed."""
    offset: int | None = None
    """The acknowledged offset.

    It can be None even then, as a retry may be acknowledged without one.
    """
    expiries_ahead: int = 0
    """How many of its producer's earlier sends to its partition expired while it had no outcome."""


class Read(NamedTuple):
    value: str
    partition: str
    offset: int


class Stored(NamedTuple):
    """A record in the log, with its producer id, producer epoch and sequence number."""

    value: str
    partition: str
    offset: int
    producer_id: int
    epoch: int
    sequence: int


@dataclass
class History:
    """All that the clients wrote and read in one run.

    Each record's value is PRODUCER:SEQUENCE, and is sent only once. The reads can be iterated only
    once.
    """

    writes: dict[str, Write]
    transactions: list[Transaction]
    final: Iterable[Read]
    """What a new consumer read after the cluster had recovered and the writers had stopped."""
    live: Mapping[str, Iterable[Read]]
    """What each long-running consumer read, during the faults and then up to the end offsets."""
    copied: frozenset[str]
    """The copier's source partitions, each of whose records must have been copied once."""
    repeated: list[Stored]
    """Every stored copy of each value that the final consumer read more than once."""


def parse(
    writers: Iterable[Iterable[str]],
    final: Iterable[str],
    live: Mapping[str, Iterable[str]],
    copied: Iterable[str],
    repeated: Iterable[str],
) -> History:
    readers = {name: parse_reads(lines) for name, lines in live.items()}
    history = History({}, [], parse_reads(final), readers, frozenset(copied), _stored(repeated))
    for lines in writers:
        _add_writer(history, lines)
    return history


def _add_writer(history: History, lines: Iterable[str]) -> None:
    current: Transaction | None = None
    unanswered = _Unanswered()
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
                unanswered.add(value, history.writes[value])
                if current:
                    current.values.append(value)
            case ["acknowledged", value, offset]:
                history.writes[value].outcome = "acknowledged"
                history.writes[value].offset = int(offset) if int(offset) >= 0 else None
                unanswered.remove(value, history.writes[value])
            case ["failed" | "unknown" as outcome, value, _]:
                history.writes[value].outcome = sys.intern(outcome)
                unanswered.remove(value, history.writes[value])
            case ["expired", value, _]:
                unanswered.expire(value, history.writes[value])
            case _:
                raise Failure(f"a writer's journal has the unexpected line {line!r}")


class _Unanswered:
    """The sends that have no outcome yet, for each producer and partition, oldest first."""

    def __init__(self) -> None:
        self._queues: defaultdict[tuple[str, str], dict[str, Write]] = defaultdict(dict)

    def add(self, value: str, write: Write) -> None:
        self._queue(value, write)[value] = write

    def remove(self, value: str, write: Write) -> None:
        self._queue(value, write).pop(value, None)

    def expire(self, value: str, write: Write) -> None:
        is_behind = False
        for other_value, other in self._queue(value, write).items():
            other.expiries_ahead += is_behind
            is_behind |= other_value == value
        self.remove(value, write)

    def _queue(self, value: str, write: Write) -> dict[str, Write]:
        return self._queues[value.rpartition(":")[0], write.partition]


def _stored(lines: Iterable[str]) -> list[Stored]:
    rows = map(str.split, lines)
    return [Stored(value, partition, *map(int, numbers)) for _, value, partition, *numbers in rows]


def parse_reads(lines: Iterable[str]) -> Iterator[Read]:
    for line in lines:
        match line.split():
            case ["read", value, partition, offset]:
                yield Read(value, sys.intern(partition), int(offset))
            case _:
                raise Failure(f"a reader's journal has the unexpected line {line!r}")
