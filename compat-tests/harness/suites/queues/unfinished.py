"""Leaves share groups and a streams group halfway, for an import or a backup to carry over."""

from harness.broker import Endpoint
from harness.check import Context
from harness.expect import expect_equal
from harness.process import wait_while_running
from harness.suites.queues.programs import start_java
from harness.suites.queues.remote import ACCEPT, REJECT, RELEASE, Queue, Record, Remote, offsets

QUEUE = "jobs"
FINISHED_QUEUE = "finished-jobs"
GROUP_SETTINGS = {"share.delivery.count.limit": "7", "share.record.lock.duration.ms": "60000"}
RELEASED = [5, 6, 25]
HELD = list(range(10, 20))
"""The gap in the window: a worker holds these, so the stored state says nothing about them."""
UNDELIVERED = list(range(30, 40))
STREAMS_GROUP, SOURCE, SINK = "relay", "relay-source", "relay-sink"


def leave(context: Context, broker: Endpoint) -> Remote:
    """Returns the clients, one of which still holds records. Kill them once the data is taken."""
    remote = Remote(context, broker)
    for topic in SOURCE, SINK:
        remote.create_topic(topic)
    _relay(context, broker, remote, ["a", "b"])

    finished = Queue(remote, FINISHED_QUEUE).create(partitions=3)
    for partition in range(3):
        finished.write(range(10), partition)
    early = finished.worker("early")
    early.settle(30)
    early.close()

    queue = Queue(remote, QUEUE).create(group=GROUP_SETTINGS)
    for _ in range(4):
        queue.write(range(10))
    first, holder, third = (queue.worker(name, limit=10) for name in ("first", "holder", "third"))
    taken = [worker.take_one_fetch() for worker in (first, holder, third)]
    expect_equal(offsets(taken[1]), HELD, "the records that stay held")
    first.answer(taken[0], _verdict)
    third.answer(taken[2], _verdict)
    queue.expect_lag(len(RELEASED + HELD + UNDELIVERED))
    return remote


def expect_resumed(context: Context, broker: Endpoint) -> None:
    """Requires that the groups get exactly the records that `leave` has left unfinished."""
    remote = Remote(context, broker)
    queue = Queue(remote, QUEUE)
    queue.expect_settings(GROUP_SETTINGS)
    unfinished = sorted(RELEASED + HELD + UNDELIVERED)
    queue.expect_lag(len(unfinished))
    expect_equal(queue.admin("list-groups").get(QUEUE), "Share", "the type of the share group")
    worker = queue.worker("successor")
    got = worker.settle(len(unfinished))
    expect_equal(offsets(got), unfinished, "the unfinished records")
    # Whether a delivery counts that was cut short depends on how the broker stopped.
    counts = {each.offset: each.delivery_count for each in got if each.offset not in HELD}
    expected = dict.fromkeys(RELEASED, 2) | dict.fromkeys(UNDELIVERED, 1)
    expect_equal(counts, expected, "the delivery counts")
    queue.expect_finished(worker)
    finished = Queue(remote, FINISHED_QUEUE)
    expect_equal(len(finished.admin("offsets")), 3, "the partitions of the finished group")
    finished.expect_finished(finished.worker("late"))

    _relay(context, broker, remote, ["c"])
    expect_equal([each.key for each in remote.read(SINK)], ["a", "b", "c"], "the relayed records")
    remote.process.finish()


def _verdict(record: Record) -> str:
    if record.offset in RELEASED:
        return RELEASE
    return REJECT if record.offset == 8 else ACCEPT


def _relay(context: Context, broker: Endpoint, remote: Remote, keys: list[str]) -> None:
    """Writes records, and runs the Streams application until it has copied them."""
    remote.write(SOURCE, keys)
    arguments = broker.address, STREAMS_GROUP, SOURCE, SINK, context.scratch / "streams"
    relay = start_java(context, "Relay", *arguments)

    def has_copied() -> bool:
        return keys[-1] in [each.key for each in remote.read(SINK)]

    wait_while_running([relay], has_copied, "the streams group to copy its records")
    types = remote.call("administrator", "list-groups")
    expect_equal(types.get(STREAMS_GROUP), "Streams", "the type of the streams group")
    relay.finish()
