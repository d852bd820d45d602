"""Judges what the workers of one share group have journaled.

All times are nanoseconds of the machine's monotonic clock.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from harness.suites.queues.remote import ACCEPT, REJECT

Place = tuple[int, int]
"""A record's partition and offset."""

LOST, RETURNED, HELD_TWICE = "lost", "came back", "held twice"


@dataclass(frozen=True)
class Delivery:
    worker: str
    place: Place
    verdict: str
    confirmed: bool
    """Whether the broker confirmed the verdict. One that it did not may still have counted."""
    asked: int
    """The record was acquired no earlier than this."""
    received: int
    sent: int
    """The verdict left the worker no earlier than this."""
    answered: int

    @classmethod
    def parse(cls, worker: str, line: str) -> "Delivery":
        """Reads a line of queues/JournalingWorker.java."""
        partition, offset, verdict, confirmed, *times = line.split()
        place = int(partition), int(offset)
        return cls(worker, place, verdict, confirmed == "true", *map(int, times))

    @property
    def is_confirmed_accept(self) -> bool:
        return self.confirmed and self.verdict == ACCEPT


@dataclass(frozen=True)
class LeaderChange:
    """A partition got a new leader between these times. A new leader knows of no earlier lock."""

    partition: int
    earliest: int
    latest: int


@dataclass(frozen=True)
class Violation:
    kind: str
    place: Place
    evidence: Sequence[Delivery]


@dataclass(frozen=True)
class History:
    written: frozenset[Place]
    deliveries: Sequence[Delivery]
    dead_letters: frozenset[Place]
    leader_changes: Sequence[LeaderChange]
    lock: int
    """How long a lock lasts."""

    def violations(self) -> list[Violation]:
        by_place: dict[Place, list[Delivery]] = defaultdict(list)
        for delivery in self.deliveries:
            by_place[delivery.place].append(delivery)
        places = sorted(self.written | by_place.keys())
        return [found for place in places for found in self._judge(place, by_place[place])]

    def _judge(self, place: Place, deliveries: list[Delivery]) -> Iterator[Violation]:
        if place in self.dead_letters:
            if any(each.is_confirmed_accept for each in deliveries):
                yield Violation(RETURNED, place, deliveries)
        elif not any(each.verdict == ACCEPT for each in deliveries):
            yield Violation(LOST, place, deliveries)
        for pair in combinations(deliveries, 2):
            if _came_back(*pair) or _came_back(*reversed(pair)):
                yield Violation(RETURNED, place, pair)
            if self._held_at_once(*pair):
                yield Violation(HELD_TWICE, place, pair)

    def _held_at_once(self, one: Delivery, other: Delivery) -> bool:
        """Whether both workers had the record at a time when neither lock can have ended."""
        both_have_it = max(one.received, other.received)
        first_asked = min(one.asked, other.asked)
        return (
            one.worker != other.worker
            and both_have_it < min(one.sent, other.sent, first_asked + self.lock)
            and self.had_one_leader(one.place[0], first_asked, both_have_it)
        )

    def had_one_leader(self, partition: int, start: int, end: int) -> bool:
        return not any(
            change.partition == partition and change.earliest <= end and start <= change.latest
            for change in self.leader_changes
        )


def _came_back(first: Delivery, second: Delivery) -> bool:
    """Whether `second` was acquired, or finished the record again, although `first` accepted it."""
    finished_again = second.confirmed and second.verdict in (ACCEPT, REJECT)
    return first.is_confirmed_accept and (second.asked > first.answered or finished_again)
