"""A share group loses no record to what happens while none of its workers is fetching."""

from harness.broker import Broker
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.suites.commands.program import Program, expect_soon
from harness.suites.queues.dead_letters import COPY, ENABLED, TOPIC_SETTING
from harness.suites.queues.site import SETTINGS

TOPIC, GROUP = "jobs", "workers"


def lost_tail(context: Context) -> None:
    """New records take offsets that the group has accepted, and must still be delivered."""
    broker = context.broker({**SETTINGS, "log.durability": "buffered"})
    ottla = _create_queue(context, broker)
    ottla.produce(TOPIC, "kept-0", "kept-1", "kept-2")
    (segment,) = broker.data.glob(f"**/{TOPIC}-0/*.log")
    kept_bytes = segment.stat().st_size
    ottla.produce(TOPIC, "lost-3", "lost-4", "lost-5")
    expect_equal([offset for _, offset, _ in _work(ottla)], list(range(6)), "the accepted offsets")

    broker.kill()
    segment.write_bytes(segment.read_bytes()[:kept_bytes])
    broker.start()
    new = [(0, offset, f"new-{offset}") for offset in range(3, 8)]
    ottla.produce(TOPIC, *(value for _, _, value in new))
    expect_equal(_work(ottla), new, "the records that were produced after the loss")
    expect_match(f'"{GROUP}" goes back to offset 3 of {TOPIC}-0', broker.process.stderr)


def waiting_letters(context: Context) -> None:
    """Dead letters that wait for their topic outlast a restart, and need no worker afterwards."""
    broker = context.broker(SETTINGS)
    ottla = _create_queue(context, broker)
    late, never = "dlq.late", "dlq.never"
    _reject(ottla, late, "bad-0", "bad-1")
    broker.restart()
    enabled = [f"--config={key}={value}" for key, value in ENABLED.items()]
    ottla.run("topic", "create", late, *enabled)
    expect_soon(lambda: ottla.values(late), ["bad-0", "bad-1"], "the dead letters")
    expect_soon(lambda: _lags(ottla), [0], "the group's lag")

    _reject(ottla, never, "bad-2")
    expect("gives up" not in broker.process.stderr, "letters were given up before the reset")
    ottla.run("group", "reset", GROUP, "--to", "end", "--execute")
    expect_match(f'"{GROUP}" gives up 1 dead letter', broker.process.stderr)
    expect_equal(_lags(ottla), [0], "the group's lag after the reset")


def added_partitions(context: Context) -> None:
    """`latest` applies to a topic that is new to the group, and not to a new partition of it."""
    broker = context.broker(SETTINGS)
    ottla = Program(context, "-b", broker.address)
    ottla.run("topic", "create", TOPIC, "--partitions", "1")
    ottla.produce(TOPIC, "before the group")
    expect_equal(_work(ottla), [], "the records of a new group")
    ottla.produce(TOPIC, "first")
    expect_equal(_work(ottla), [(0, 1, "first")], "the records of the first partition")

    ottla.run("topic", "alter", TOPIC, "--partitions", "2")
    ottla.produce(TOPIC, "a", "b", partition=1)
    expect_equal(_work(ottla), [(1, 0, "a"), (1, 1, "b")], "the records of an added partition")

    ottla.run("topic", "alter", TOPIC, "--partitions", "3")
    ottla.produce(TOPIC, "c", partition=2)
    broker.restart()
    expect_equal(_work(ottla), [(2, 0, "c")], "the records of a partition added before a restart")


def _create_queue(context: Context, broker: Broker) -> Program:
    ottla = Program(context, "-b", broker.address)
    ottla.run("topic", "create", TOPIC, "--partitions", "1")
    ottla.run("config", "set", "--group", GROUP, "share.auto.offset.reset=earliest", "--execute")
    return ottla


def _work(ottla: Program) -> list[tuple[int, int, str]]:
    """Accepts all that is waiting. Returns the partition, the offset and the value of each."""
    records = ottla.records(TOPIC, "--share", GROUP)
    return [(each["partition"], each["offset"], each["value"]) for each in records]


def _reject(ottla: Program, missing_topic: str, *values: str) -> None:
    """Produces and rejects records, whose dead letters then wait for `missing_topic`."""
    settings = [f"{key}={value}" for key, value in {TOPIC_SETTING: missing_topic, **COPY}.items()]
    ottla.run("config", "set", "--group", GROUP, *settings, "--execute")
    ottla.produce(TOPIC, *values)
    rejected = ottla.values(TOPIC, "--share", GROUP, "--reject", "--count", str(len(values)))
    expect_equal(rejected, list(values), "the rejected records")
    expect_equal(_lags(ottla), [len(values)], "the lag while the dead letters wait")


def _lags(ottla: Program) -> list[int]:
    return [row["lag"] for row in ottla.json("group", "describe", GROUP)["offsets"]]
