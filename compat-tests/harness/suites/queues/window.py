"""The window of records in flight is bounded, and moves on when records under it disappear."""

from harness.expect import expect, expect_equal, wait_until
from harness.suites.commands.program import expect_soon
from harness.suites.queues.remote import ACCEPT, RELEASE, Queue, Worker, offsets
from harness.suites.queues.site import Site

WINDOW = 100
SMALL_WINDOW = {"share.partition.max.record.locks": str(WINDOW)}


def limit(site: Site) -> None:
    """While the first batch is held, the window ends where it did, whatever is accepted in it."""
    queue = site.queue(group=SMALL_WINDOW)
    _write_batches(queue, 15)
    holder = queue.worker("holder", limit=10)
    held = holder.take()
    other = queue.worker("other")
    expect_equal(offsets(other.settle(90)), list(range(10, WINDOW)), "the rest of the window")
    expect(not other.poll(), "a worker got records beyond the window")
    queue.expect_lag(60)
    holder.accept(held)
    holder.close()
    expect_equal(offsets(other.settle(50)), list(range(WINDOW, 150)), "the records beyond it")
    queue.expect_finished(other)


def compaction(site: Site) -> None:
    """Compaction removes released records, whole batches and parts of one, over many windows."""
    eager = {"min.cleanable.dirty.ratio": "0.01", "segment.ms": "100"}
    queue = site.queue(group=SMALL_WINDOW, topic=eager)
    queue.write(["replaced"] * 10)
    _release_first_batch(queue)
    for _ in range(5):
        queue.write(["replaced"] * 50)
    queue.write(["replaced", "kept", "replaced", "also kept", "replaced"])
    queue.write(["replaced"])
    queue.admin("configure-topic", settings={"cleanup.policy": "compact"})
    fillers: list[int] = []

    def is_compacted() -> bool:
        # Only a write rolls the segment, and the newest segment is never compacted.
        fillers.extend(queue.write([f"filler {len(fillers)}"]))
        return offsets(site.remote.read(queue.name)) == [261, 263, 265, *fillers]

    wait_until(is_compacted, "compaction")
    _expect_rest(queue, queue.worker("after"), [261, 263, 265, *fillers])


def retention(site: Site) -> None:
    """Retention removes released records and those that were never delivered."""
    queue = site.queue(group=SMALL_WINDOW)
    _write_batches(queue, 15)
    _release_first_batch(queue)
    queue.admin("configure-topic", settings={"retention.ms": "1"})
    expect_soon(lambda: len(site.remote.read(queue.name)), 0, "retention to remove every record")
    queue.admin("configure-topic", settings={"retention.ms": "-1"})
    _expect_rest(queue, queue.worker("after"), queue.write(range(5)))


def delete_records(site: Site) -> None:
    """DeleteRecords cuts into a batch of the window, and then past a batch that a worker holds."""
    queue = site.queue(group=SMALL_WINDOW)
    _write_batches(queue, 30)
    _release_first_batch(queue)
    queue.admin("delete-records", offset=5)
    holder = queue.worker("holder", limit=5)
    held = holder.take()
    expect_equal(offsets(held), [5, 6, 7, 8, 9], "the rest of the batch that was cut")
    queue.admin("delete-records", offset=150)
    holder.answer(held, lambda each: RELEASE if each.offset % 2 else ACCEPT)
    holder.close()
    _expect_rest(queue, queue.worker("other"), list(range(150, 300)))


def _write_batches(queue: Queue, count: int) -> None:
    for _ in range(count):
        queue.write(range(10))


def _release_first_batch(queue: Queue) -> None:
    worker = queue.worker("before", limit=10)
    expect_equal(offsets(worker.settle(10, lambda _: RELEASE)), list(range(10)), "the first batch")
    worker.close()


def _expect_rest(queue: Queue, worker: Worker, rest: list[int]) -> None:
    expect_equal(offsets(worker.settle(len(rest))), rest, "the records that are still in the log")
    queue.expect_finished(worker)
