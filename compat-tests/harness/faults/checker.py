"""Finds the anomalies in a history of writes and reads. It does no I/O, and takes linear time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from harness.faults.history import History, Read, Write
from harness.faults.resends import Resends, resends

Kind = Literal["lost", "doubled", "reordered", "aborted", "partial", "disputed", "invented"]

Log = dict[str, Read]
"""The first read of each value by one consumer, keyed by value, in the order of reading."""


class Anomaly(NamedTuple):
    kind: Kind
    detail: str


def anomalies(history: History) -> Iterator[Anomaly]:
    places = _Places()
    log: Log = {}
    resent = resends(history)
    for value, write in history.writes.items():
        if write.offset is not None:
            yield from places.claim(
                "an acknowledgement", Read(value, write.partition, write.offset)
            )
    yield from _check_reader("the final reader", history.final, history, resent, places, log)
    yield from _check_writes(history, log)
    yield from _check_producer_order(history, log)
    yield from _check_transactions(history, log)
    yield from _check_copies(history, resent, log)
    for name, reads in history.live.items():
        seen: Log = {}
        yield from _check_reader(name, reads, history, resent, places, seen)
        yield from _compare(name, seen, log)


class _Places:
    """Checks that all reads and acknowledgements of an offset agree on the value stored there."""

    def __init__(self) -> None:
        self._values: defaultdict[str, dict[int, str]] = defaultdict(dict)

    def claim(self, witness: str, read: Read) -> Iterator[Anomaly]:
        known = self._values[read.partition].setdefault(read.offset, read.value)
        if known != read.value:
            yield Anomaly("disputed", f"{witness} has {_show(read)}, where {known} was too")


def _check_reader(
    name: str, reads: Iterable[Read], history: History, resent: Resends, places: _Places, seen: Log
) -> Iterator[Anomaly]:
    """Checks one consumer's reads, and fills `seen` with its first read of each value.

    If the producer itself stored a value more than once, the consumer must read each copy exactly
    once.
    """
    due = {(value, offset) for value, offsets in resent.items() for offset in offsets[1:]}
    last: dict[str, int] = {}
    for read in reads:
        yield from places.claim(name, read)
        yield from _check_read(name, read, history.writes.get(read.value), resent)
        first = seen.setdefault(read.value, read)
        is_due = (read.value, read.offset) in due
        due.discard((read.value, read.offset))
        if first is not read and not is_due:
            yield Anomaly("doubled", f"{name} read {_show(first)}, and again at {read.offset}")
        elif read.offset < last.get(read.partition, -1):
            yield Anomaly("reordered", f"{name} read {_show(read)} after {last[read.partition]}")
        last[read.partition] = read.offset
    for value, offset in sorted(due):
        yield Anomaly("lost", f"{name} was never given the copy of {value} at {offset}")


def _check_read(name: str, read: Read, write: Write | None, resent: Resends) -> Iterator[Anomaly]:
    # If the producer resent the record, the acknowledgement carries the offset of the last copy.
    offset = resent[read.value][-1] if read.value in resent else read.offset
    if write is None or write.partition != read.partition:
        yield Anomaly("invented", f"{name} read {_show(read)}, which nobody sent there")
    elif write.outcome == "failed":
        yield Anomaly("aborted", f"{name} read {_show(read)}, whose send failed")
    elif write.transaction and write.transaction.outcome == "aborted":
        yield Anomaly("aborted", f"{name} read {_show(read)}, whose transaction was aborted")
    elif write.offset not in (None, offset):
        yield Anomaly("disputed", f"{name} read {_show(read)}, acknowledged at {write.offset}")


def _check_writes(history: History, log: Log) -> Iterator[Anomaly]:
    for value, write in history.writes.items():
        outcome = (write.transaction or write).outcome
        if outcome in ("acknowledged", "committed") and value not in log:
            place = f"{write.partition}@{write.offset}"
            yield Anomaly("lost", f"{value} was {outcome} at {place}, and is not in the log")


def _check_producer_order(history: History, log: Log) -> Iterator[Anomaly]:
    last: dict[tuple[str, str], int] = {}
    for read in log.values():
        if read.value in history.writes:
            producer, _, sequence = read.value.rpartition(":")
            previous = last.get((producer, read.partition), -1)
            if int(sequence) < previous:
                yield Anomaly("reordered", f"{_show(read)} lies after {producer}:{previous}")
            last[producer, read.partition] = int(sequence)


def _check_transactions(history: History, log: Log) -> Iterator[Anomaly]:
    for transaction in history.transactions:
        missing = [value for value in transaction.values if value not in log]
        if 0 < len(missing) < len(transaction.values):
            which = f"the transaction of {transaction.values[0]} ({transaction.outcome})"
            yield Anomaly("partial", f"{which} is in the log without {', '.join(missing[:5])}")


def _check_copies(history: History, resent: Resends, log: Log) -> Iterator[Anomaly]:
    """Checks that the copier copied each stored record exactly once.

    A copy is lost or doubled if a transaction commits its offsets without its records, or the
    reverse.
    """
    writes = (history.writes.get(value) for value in log)
    copies = Counter(write.origin for write in writes if write and write.origin)
    for origin, count in copies.items():
        stored = len(resent[origin]) if origin in resent else 1
        if origin not in log:
            yield Anomaly("invented", f"{origin} was copied, and is not in the log itself")
        elif count > stored:
            yield Anomaly("doubled", f"{_show(log[origin])} was copied {count} times")
        elif count < stored:
            yield Anomaly("lost", f"only {count} of the {stored} copies of {origin} were copied")
    for read in log.values():
        if read.partition in history.copied and read.value not in copies:
            yield Anomaly("lost", f"{_show(read)} was never copied")


def _compare(name: str, seen: Log, log: Log) -> Iterator[Anomaly]:
    for read in seen.values():
        final = log.get(read.value)
        if final is None:
            yield Anomaly("lost", f"{name} read {_show(read)}, which is not in the log")
        elif final != read:
            yield Anomaly("disputed", f"{name} read {_show(read)}, which is now at {final.offset}")
    for read in log.values():
        if read.value not in seen:
            yield Anomaly("lost", f"{name} was never given {_show(read)}")


def _show(read: Read) -> str:
    return f"{read.value} at {read.partition}@{read.offset}"
