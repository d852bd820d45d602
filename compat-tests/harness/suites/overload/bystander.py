"""An ordinary client, which must be served without one error while others misbehave."""

import itertools
import statistics
import time

from harness.expect import expect_equal
from harness.suites.disks.client import Client, Place
from harness.suites.disks.ledger import Ledger

PLACE = Place("ordinary")
RECORD_SIZES = (100, 10_000, 500_000)


class Bystander:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._ledger = Ledger()
        self._sizes = itertools.cycle(RECORD_SIZES)
        self._seconds: list[float] = []
        client.create_topic(PLACE.topic)
        self._ledger.begin(client, PLACE)
        self._ledger.begin_commits(client, "ordinary")

    def round_trip(self) -> None:
        """Produces a record, reads it back and commits."""
        began = time.monotonic()
        offset = self._ledger.write(self._client, PLACE, next(self._sizes))
        read = [batch.value for batch in self._client.fetch(PLACE, offset)]
        self._ledger.commit(self._client, "ordinary")
        self._seconds.append(time.monotonic() - began)
        expect_equal(read, [self._ledger.records[PLACE][offset]], f"the record at {offset}")

    def summary(self) -> str:
        median, longest = statistics.median(self._seconds) * 1000, max(self._seconds) * 1000
        return f"{len(self._seconds)} round trips, median {median:.0f} ms, longest {longest:.0f} ms"
