"""A batch of the Java producer passes `delivery.timeout.ms` when the next is already appended.

The client bumps its producer epoch only if it handles the batch's error after the deadline, and
before its own search for expired batches. Under faults that is a rare race. Here it is certain,
because the client is frozen across the deadline, as by a long garbage collection, while its
connection breaks.
"""

import signal
import time
from collections.abc import Iterator

from harness import jvm
from harness.check import Context
from harness.cluster import Node, NodeSpec
from harness.expect import expect, expect_equal, wait_until
from harness.faults import history, programs
from harness.faults.checker import anomalies
from harness.faults.repeats import describe_repeats
from harness.process import Process, wait_while_running
from harness.relay import relaying
from harness.suites.disks.client import Client, Place, retrying

PLACE = Place("events")
DELIVERY_TIMEOUT_SECONDS = 4
BEFORE, EXPIRING, BEHIND = (f"java.1:{sequence}" for sequence in (1, 2, 3))


def doubles_the_next_batch(context: Context) -> None:
    """The batch behind the expired one is stored twice, as it is by Kafka.

    The checker must excuse that duplicate, on the evidence of the producer epochs in the log.
    """
    _run(context, in_flight=5, expected=[BEFORE, EXPIRING, BEHIND, BEHIND])


def with_one_request_in_flight(context: Context) -> None:
    """With one request in flight, as docs/delivery.md advises, no record is stored twice."""
    _run(context, in_flight=1, expected=[BEFORE, EXPIRING, BEHIND])


def _run(context: Context, in_flight: int, expected: list[str]) -> None:
    journal = context.scratch / "java.journal"
    journal.touch()
    with relaying() as relay:
        cluster = context.cluster([NodeSpec(settings=relay.settings)])
        node = cluster.node(1)
        relay.broker_port = node.port
        with Client(node.port) as client:
            client.create_topic(PLACE.topic)
            retrying(lambda: client.fetch(PLACE, 0))
        command = [*_java(in_flight), "Send", relay.address, "java", str(journal)]
        producer = context.processes.start("send", command)

        def send_until(line: str) -> None:
            producer.write(f"{PLACE}\n")
            wait_while_running([producer], lambda: line in journal.read_text(), repr(line))

        send_until(f"acknowledged {BEFORE}")
        relay.holding = True
        producer.write(f"{PLACE}\n")
        expiring = relay.take()
        deadline = time.monotonic() + DELIVERY_TIMEOUT_SECONDS
        expiring.forward()
        # Send the second batch later, so that it has not expired at the first batch's deadline.
        _run_until(producer, deadline - DELIVERY_TIMEOUT_SECONDS / 2)
        send_until(f"send {BEHIND}")
        if in_flight > 1:
            relay.take().forward()
        _run_until(producer, deadline - DELIVERY_TIMEOUT_SECONDS / 4)

        producer.send_signal(signal.SIGSTOP)
        expect(EXPIRING not in journal.read_text().rpartition("send")[2], "the freeze came late")
        wait_until(lambda: time.monotonic() > deadline, "the delivery timeout")
        relay.holding = False
        expiring.link.cut()
        producer.send_signal(signal.SIGCONT)
        producer.finish()

    reads = list(_reads(node))
    expect_equal([line.split()[1] for line in reads], expected, "the stored records")
    lines = journal.read_text().splitlines()
    expect_equal(lines[-1], f"acknowledged {BEHIND} {len(expected) - 1}", "the last outcome")
    repeated = describe_repeats(cluster, lambda: reads)
    found = anomalies(history.parse([lines], reads, {}, [], repeated))
    expect_equal(list(found), [], "the anomalies")


def _java(in_flight: int) -> list[str]:
    settings = {
        "delivery.timeout.ms": DELIVERY_TIMEOUT_SECONDS * 1000,
        "request.timeout.ms": DELIVERY_TIMEOUT_SECONDS * 1000,
        "linger.ms": 0,
        "max.in.flight.requests.per.connection": in_flight,
        # Avoid metadata refreshes: the relay would let one overtake the Produce requests it holds.
        "metadata.max.age.ms": 3_600_000,
    }
    flags = [f"-Dproducer.{name}={value}" for name, value in settings.items()]
    return [*jvm.java(programs.build_java()), *flags]


def _run_until(producer: Process, moment: float) -> None:
    wait_while_running([producer], lambda: time.monotonic() > moment, "the batch to age")


def _reads(node: Node) -> Iterator[str]:
    with Client(node.port) as client:
        for batch in client.fetch(PLACE, 0):
            yield f"read {batch.value.decode()} {PLACE} {batch.offset}"
