"""The Java admin client's calls about share groups."""

from harness.expect import expect, expect_equal
from harness.suites.commands.program import expect_soon
from harness.suites.queues.remote import ACCEPT, RELEASE, deliveries, offsets
from harness.suites.queues.site import Site


def lag(site: Site) -> None:
    """Lag counts the unfinished records, wherever in the window they are."""
    queue = site.queue()
    queue.write(range(100))
    worker = queue.worker("worker")
    worker.settle(100, lambda each: RELEASE if each.offset == 40 else ACCEPT)
    worker.close()
    queue.expect_lag(1)
    ((start, _),) = queue.admin("offsets").values()
    # Kafka's start offset may trail the first unfinished record.
    expect(0 <= start <= 40, f"the start offset is {start}")
    queue.write(range(7))
    queue.expect_lag(8)
    successor = queue.worker("successor")
    expect_equal(offsets(successor.settle(8)), [40, *range(100, 107)], "the unfinished records")
    queue.expect_lag(0)


def admin(site: Site) -> None:
    """A group is listed and described. Once it is empty, it can be rewound and deleted."""
    queue = site.queue()
    queue.write(range(10))
    workers = [queue.worker(name, limit=5) for name in ("ann", "bob")]
    for worker in workers:
        worker.settle(5)
    expect_equal(queue.admin("list-groups").get(queue.name), "Share", "the group's type")
    described = queue.admin("describe")
    expect_equal(described["state"], "Stable", "the group's state")
    both = {name: [f"{queue.name}-0"] for name in ("ann", "bob")}
    expect_equal(described["members"], both, "the members and their partitions")
    for call in "alter-offset", "delete-offsets", "delete-group":
        queue.expect_refusal("GroupNotEmptyException", call, offset=0)
    for worker in workers:
        worker.close()

    def expect_deliveries_from(first: int, what: str) -> None:
        worker = queue.worker("again")
        expected = [(offset, 1) for offset in range(first, 10)]
        expect_equal(deliveries(worker.settle(len(expected))), expected, f"the records {what}")
        worker.close()
        queue.expect_empty()

    queue.expect_empty()
    queue.admin("alter-offset", offset=6)
    expect_soon(lambda: queue.admin("offsets")[f"{queue.name}-0"][0], 6, "the new start offset")
    expect_deliveries_from(6, "after the offset was altered")
    queue.admin("delete-offsets")
    expect_equal(queue.admin("offsets"), {}, "the offsets after they were deleted")
    expect_deliveries_from(0, "after the offsets were deleted")
    queue.admin("delete-group")
    expect(queue.name not in queue.admin("list-groups"), "the deleted group is listed")
    queue.expect_refusal("GroupIdNotFoundException", "describe")
