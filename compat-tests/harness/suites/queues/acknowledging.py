"""What the Java share consumer gets, and what each kind of acknowledgement does to a record."""

from harness.expect import expect, expect_equal, wait_until
from harness.suites.queues.remote import (
    ACCEPT,
    REJECT,
    RELEASE,
    RENEW,
    Record,
    deliveries,
    offsets,
)
from harness.suites.queues.site import Site

LOCK_MS = 4000
SHORT_LOCK = {"share.record.lock.duration.ms": str(LOCK_MS)}


def implicit(site: Site) -> None:
    """A poll or a commit accepts what the last poll returned. Closing releases it."""
    queue = site.queue()
    worker = queue.worker("first", share_acknowledgement_mode="implicit")
    queue.write(range(5))
    found = [(each.offset, each.key, each.value, each.headers) for each in worker.take()]
    written = [(n, str(n), f"job {n}", {"origin": str(n)}) for n in range(5)]
    expect_equal(found, written, "the first records")
    queue.write(range(5, 10))
    expect_equal(offsets(worker.take()), [5, 6, 7, 8, 9], "the records of the next poll")
    queue.expect_lag(5)
    worker.commit()
    queue.expect_lag(0)

    queue.write([10, 11])
    expect_equal(deliveries(worker.take()), [(10, 1), (11, 1)], "the records before closing")
    worker.close()
    successor = queue.worker("second")
    expect_equal(deliveries(successor.settle(2)), [(10, 2), (11, 2)], "the records after closing")
    queue.expect_finished(successor)


def explicit(site: Site) -> None:
    """Of accepted, released and rejected records in one batch, only the released ones come back."""
    queue = site.queue(partitions=3)
    for partition in range(3):
        queue.write([ACCEPT, RELEASE, REJECT, RELEASE, ACCEPT], partition)
    worker = queue.worker("worker")
    got = worker.settle(21, lambda each: str(each.key) if each.delivery_count == 1 else ACCEPT)
    expected = [(0, 1), (1, 1), (1, 2), (2, 1), (3, 1), (3, 2), (4, 1)]
    for partition in range(3):
        found = deliveries(each for each in got if each.partition == partition)
        expect_equal(found, expected, f"the deliveries of partition {partition}")
    queue.expect_finished(worker)


def latest(site: Site) -> None:
    """A group that starts at the latest offset never gets the records from before its start."""
    queue = site.queue(group={"share.auto.offset.reset": "latest"})
    queue.write(["old"] * 5)
    worker = queue.worker("worker")
    got: list[Record] = []

    def has_started() -> bool:
        queue.write(["new"])
        got.extend(worker.poll())
        return bool(got)

    wait_until(has_started, "the first record")
    expect_equal({each.key for each in got}, {"new"}, "the keys of the first records")


def delivery_limit(site: Site) -> None:
    """A record that is always released is delivered as often as the limit says, and no more."""
    queue = site.queue(group={"share.delivery.count.limit": "3"})
    queue.write(range(8))
    worker = queue.worker("worker")
    expected = [(offset, count) for offset in range(8) for count in (1, 2, 3)]
    expect_equal(deliveries(worker.settle(24, lambda _: RELEASE)), expected, "the deliveries")
    queue.expect_finished(worker)


def lock_expiry(site: Site) -> None:
    """Another worker gets the records whose lock has expired, and the late accept is refused."""
    queue = site.queue(group=SHORT_LOCK)
    queue.write(range(3))
    slow = queue.worker("slow")
    held = slow.take()
    expect_equal(slow.call("lock-ms"), LOCK_MS, "the duration of the lock")
    other = queue.worker("other")
    again = other.take()
    expect_equal(deliveries(again), [(0, 2), (1, 2), (2, 2)], "the records after the expiry")
    slow.acknowledge(held, ACCEPT)
    slow.commit("InvalidRecordStateException")
    other.accept(again)
    slow.close()
    queue.expect_finished(other)


def renew(site: Site) -> None:
    """A worker that renews its lock keeps a record while the lock of a later one expires."""
    queue = site.queue(group=SHORT_LOCK)
    queue.write(["renewed"])
    patient = queue.worker("patient")
    held = patient.take()
    queue.write(["neglected"])
    neglectful = queue.worker("neglectful")
    other = queue.worker("other")
    got: list[Record] = []

    def renew_and_watch() -> bool:
        # The client returns a renewed record from its next poll, and fetches nothing meanwhile.
        patient.answer(held, lambda _: RENEW)
        expect_equal(deliveries(patient.take()), [(0, 1)], "the renewed record")
        got.extend((other if got else neglectful).poll())
        return len(got) > 1

    wait_until(renew_and_watch, "the lock of the neglected record to expire")
    expect_equal(deliveries(got), [(1, 1), (1, 2)], "what the other workers got")
    other.accept(got[1:])
    patient.accept(held)
    queue.expect_lag(0)


def renew_disabled(site: Site) -> None:
    queue = site.queue(group={"share.renew.acknowledge.enable": "false"})
    queue.write(["job"])
    worker = queue.worker("worker")
    worker.acknowledge(worker.take(), RENEW)
    worker.commit("InvalidRecordStateException")


def acquire_modes(site: Site) -> None:
    """`record_limit` splits a batch among workers. The default mode hands out whole batches."""
    queue = site.queue()
    queue.write(range(30))
    workers = [queue.worker(f"limited-{number}", limit=10) for number in range(3)]
    held = [worker.take() for worker in workers]
    thirds = [list(range(first, first + 10)) for first in (0, 10, 20)]
    expect_equal([offsets(each) for each in held], thirds, "what three workers hold of one batch")
    for worker, records in zip(workers, held, strict=True):
        worker.accept(records)
        worker.close()

    batch = queue.write(range(100))
    whole = queue.worker("whole", max_poll_records="10")
    expect_equal(offsets(whole.settle(1)), batch, "the records of one poll in the default mode")
    queue.expect_finished(whole)


def read_committed(site: Site) -> None:
    """Aborted records are skipped, and those of an open transaction are held back."""
    queue = site.queue(group={"share.isolation.level": "read_committed"})
    for ending in "commit", "abort", "commit", "abort":
        site.remote.call("topics", "begin", id=queue.name)
        queue.write([ending] * 3)
        site.remote.call("topics", ending)
    queue.write(["plain"])
    site.remote.call("topics", "begin", id=queue.name)
    pending = queue.write(["open"] * 2)
    worker = queue.worker("worker")
    keys = [each.key for each in worker.settle(7)]
    expect_equal(keys, [*["commit"] * 6, "plain"], "the keys before the open transaction")
    expect(not worker.poll(), "the worker got a record of an open transaction")
    site.remote.call("topics", "commit")
    expect_equal(offsets(worker.settle(2)), pending, "the records after the commit")
    queue.expect_finished(worker)


def read_uncommitted(site: Site) -> None:
    """By default, a group gets the records of open and aborted transactions, but no marker."""
    queue = site.queue()
    site.remote.call("topics", "begin", id=queue.name)
    queue.write(["aborted"] * 2)
    site.remote.call("topics", "abort")
    site.remote.call("topics", "begin", id=queue.name)
    queue.write(["open"])
    keys = [each.key for each in queue.worker("worker").settle(3)]
    expect_equal(keys, ["aborted", "aborted", "open"], "the keys")
    site.remote.call("topics", "commit")
