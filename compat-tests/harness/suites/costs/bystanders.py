"""An ordinary client and a health probe, which must get prompt responses under any load."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Self

from harness.expect import Failure, expect, expect_equal, wait_until
from harness.suites.costs.messages import Request
from harness.suites.costs.subject import Subject, cpu_seconds
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import Place, retrying
from harness.suites.disks.server import report
from harness.suites.overload.capped import megabytes

PLACE = Place("bystander")
GROUP = "bystander"
MOST_WAIT_SECONDS = 2.0
GIVE_UP_SECONDS = 10.0
_PACE_SECONDS = 0.02
"""The pause between two rounds, which keeps the bystanders from being a load themselves."""


class Bystanders:
    """The client and the probe. Each sends requests from its own thread during the `with` block."""

    def __init__(self, subject: Subject, record_bytes: int = 10_000) -> None:
        self.longest_wait = 0.0
        self.slowest = "nothing"
        self.cpu_meanwhile = 0.0
        """The broker's CPU time during the longest wait. If small, it was blocked and not busy."""
        self.errors: list[str] = []
        self._subject = subject
        self._records = plain_batch(bytes(record_bytes))
        self._pid = subject.pid
        self._rounds = {"client": 0, "probe": 0}
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=("client", self._round_trip)),
            threading.Thread(target=self._repeat, args=("probe", self._probe)),
        ]
        self._peer = subject.client()
        lookup = Request("Metadata", 4, {"Topics": [{"Name": PLACE.topic}]})
        self._peer.call_patiently(lookup)
        retrying(lambda: self._peer.find_coordinator(GROUP))
        retrying(lambda: self._peer.produce(PLACE, plain_batch(b"first")))
        retrying(lambda: self._peer.commit(GROUP, PLACE, 0))
        self._lookup = lookup
        self._peer.socket.settimeout(GIVE_UP_SECONDS)

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self._peer.socket.close()

    def wait_for_rounds(self, count: int) -> None:
        """Waits for `count` more rounds of each bystander, or until one gets an error."""
        goals = {name: done + count for name, done in self._rounds.items()}

        def reached() -> bool:
            return bool(self.errors) or all(self._rounds[name] >= goals[name] for name in goals)

        wait_until(reached, f"{count} rounds of the bystanders")

    def problems(self) -> list[str]:
        if self.errors or self.longest_wait <= MOST_WAIT_SECONDS:
            return self.errors[:1]
        return [f"a bystander's {self.slowest} waited {self.longest_wait:.1f} s"]

    def _repeat(self, name: str, one_round: Callable[[], None]) -> None:
        while not self.errors and not self._stopping.wait(_PACE_SECONDS):
            one_round()
            self._rounds[name] += 1

    def _round_trip(self) -> None:
        offset = 0
        with self._timed("Metadata"):
            self._peer.call(self._lookup)
        with self._timed("Produce"):
            offset = self._peer.produce(PLACE, self._records)
        if self.errors:
            return
        with self._timed("Fetch"):
            read = [batch.value for batch in self._peer.fetch(PLACE, offset)]
            expect_equal(len(read), 1, "the count of records")
        with self._timed("OffsetCommit"):
            self._peer.commit(GROUP, PLACE, offset)

    def _probe(self) -> None:
        with self._timed("/healthz"):
            self._subject.expect_healthy(GIVE_UP_SECONDS)

    @contextmanager
    def _timed(self, what: str) -> Iterator[None]:
        began = time.monotonic()
        cpu_before = self._cpu_seconds()
        try:
            yield
        except (Failure, OSError, HTTPException) as error:
            waited = time.monotonic() - began
            why = "no response" if waited >= GIVE_UP_SECONDS else str(error)
            self.errors.append(f"a bystander's {what} failed after {waited:.1f} s: {why}")
            self._peer.hang_up()
        waited = time.monotonic() - began
        if waited > self.longest_wait:
            self.longest_wait = waited
            self.slowest = what
            self.cpu_meanwhile = max(self._cpu_seconds() - cpu_before, 0)

    def _cpu_seconds(self) -> float:
        try:
            return cpu_seconds(self._pid)
        except OSError:  # The broker has died, which the check reports.
            return 0


@contextmanager
def watched(subject: Subject, record_bytes: int = 10_000) -> Iterator[Bystanders]:
    """Runs bystanders during the block.

    Fails afterwards if the broker died, or a bystander got an error or waited too long.
    """
    bystanders = Bystanders(subject, record_bytes)
    try:
        with bystanders:
            yield bystanders
            bystanders.wait_for_rounds(2)
    except Failure as failure:
        subject.process.expect_running()
        raise Failure("; ".join([str(failure), *bystanders.problems()])) from failure
    subject.process.expect_running()
    report(
        f"peak {megabytes(subject.peak_memory())}; longest wait {bystanders.longest_wait:.2f} s,"
        f" for {bystanders.slowest}, with {bystanders.cpu_meanwhile:.2f} s of broker CPU in it"
    )
    expect(not bystanders.problems(), "; ".join(bystanders.problems()))
