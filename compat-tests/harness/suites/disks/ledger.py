"""What the broker has acknowledged, and whether it still has all of it."""

import itertools
import re
from collections import defaultdict
from functools import partial

from harness.expect import expect
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import Client, Place, retrying

_COMMITTED_PLACE = Place("committed")
_WRITTEN = re.compile(rb"\d+ \.*")


class Ledger:
    """The acknowledged records and commits.

    Threads may share a ledger if each keeps to its own partitions and groups.
    """

    def __init__(self) -> None:
        self.records: dict[Place, dict[int, bytes]] = defaultdict(dict)
        """The acknowledged values, by offset."""
        self.commits: dict[str, int] = {}
        self._numbers = itertools.count(1)

    @property
    def record_count(self) -> int:
        return sum(map(len, self.records.values()))

    def write(self, client: Client, place: Place, size: int = 100) -> int:
        """Produces one record with a unique value, and returns its offset."""
        value = f"{next(self._numbers)} ".encode().ljust(size, b".")
        offset = client.produce(place, plain_batch(value))
        expect(offset not in self.records[place], f"{place} acknowledged offset {offset} twice")
        self.records[place][offset] = value
        return offset

    def begin(self, client: Client, *places: Place) -> None:
        """Writes one record to each of `places`, and retries until the partition accepts it."""
        for place in places:
            retrying(partial(self.write, client, place))

    def commit(self, client: Client, group: str) -> None:
        """Commits an offset that is higher than any before."""
        offset = next(self._numbers)
        client.commit(group, _COMMITTED_PLACE, offset)
        self.commits[group] = offset

    def begin_commits(self, client: Client, group: str) -> None:
        """Creates the topic for commits, and makes the first commit. Call it once per ledger."""
        client.create_topic(_COMMITTED_PLACE.topic)
        retrying(partial(client.find_coordinator, group))
        retrying(partial(self.commit, client, group))

    def delete_records(self, client: Client, place: Place, before: int) -> None:
        client.delete_records(place, before)
        self.records[place] = {at: it for at, it in self.records[place].items() if at >= before}

    def delete_topic(self, client: Client, topic: str) -> None:
        client.delete_topic(topic)
        for place in [place for place in self.records if place.topic == topic]:
            del self.records[place]

    def lost_records(self, client: Client, place: Place) -> list[int]:
        """Returns the acknowledged offsets that are missing or changed.

        Extra records are allowed.
        """
        expected = self.records[place]
        found: dict[int, bytes] = {}
        offset = min(expected, default=0)
        while batches := retrying(partial(client.fetch, place, offset)):
            found |= {batch.offset: batch.value for batch in batches}
            offset = batches[-1].offset + 1
        garbled = [offset for offset, value in found.items() if not _WRITTEN.fullmatch(value)]
        expect(not garbled, f"{place} serves values that nobody wrote, at {garbled[:10]}")
        return [offset for offset, value in expected.items() if found.get(offset) != value]

    def verify(self, client: Client, *places: Place) -> None:
        """Requires that no commit is lost, nor any record of `places` (default: everywhere)."""
        for place in places or list(self.records):
            lost = self.lost_records(client, place)
            expect(not lost, f"{place} lost {len(lost)} acknowledged records, at {lost[:10]}")
        for group, offset in self.commits.items():
            found = retrying(partial(client.committed, group, _COMMITTED_PLACE))
            expect(found >= offset, f"group {group} committed {offset}, and now has {found}")
