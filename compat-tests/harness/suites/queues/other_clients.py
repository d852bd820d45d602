"""confluent-kafka's share consumer, and Kafka's command-line tools for share groups."""

import json

from harness.expect import expect, expect_equal, expect_match
from harness.faults.programs import build_python
from harness.suites.commands.program import expect_row
from harness.suites.queues.programs import SOURCES
from harness.suites.queues.remote import Queue, deliveries
from harness.suites.queues.site import Site


def confluent_kafka(site: Site) -> None:
    queue = site.queue(group={"share.delivery.count.limit": "3"})

    def expect_deliveries(mode: str, expected: list[str]) -> None:
        script = SOURCES / "confluent_worker.py"
        arguments = site.cluster.address, queue.name, queue.name, mode, str(len(expected))
        worker = site.context.processes.start(mode, [build_python(), script, *arguments])
        worker.finish()
        expect_equal(sorted(worker.lines()), expected, f"the deliveries in {mode} mode")
        queue.expect_lag(0)

    queue.write(["a", "b", "c"])
    expect_deliveries("implicit", ["0 1 a", "1 1 b", "2 1 c"])
    queue.write(["d", "release", "reject", "e"])
    released = [f"4 {count} release" for count in (1, 2, 3)]
    expect_deliveries("explicit", ["3 1 d", *released, "5 1 reject", "6 1 e"])
    queue.expect_finished(queue.worker("java"))


def console_consumer(site: Site) -> None:
    """Records that the console consumer releases come back, until it accepts or rejects them."""
    queue = site.queue()

    def consume(*flags: str) -> list[str]:
        where = "--topic", queue.name, "--group", queue.name, "--max-messages", "2"
        printing = "--formatter-property", "print.delivery=true"
        return _tool(site, "console-share-consumer", *where, *printing, *flags).splitlines()

    queue.write("ab")
    expect_equal(consume("--release"), ["Delivery:1\tjob a", "Delivery:1\tjob b"], "the output")
    expect_equal(
        consume(), ["Delivery:2\tjob a", "Delivery:2\tjob b"], "the output after a release"
    )
    queue.write("cd")
    expect_equal(consume("--reject"), ["Delivery:1\tjob c", "Delivery:1\tjob d"], "the output")
    queue.expect_finished(queue.worker("java"))


def perf_test(site: Site) -> None:
    queue = site.queue(partitions=2)
    for batch in range(10):
        queue.write(range(200), batch % 2)
    where = "--topic", queue.name, "--group", queue.name
    flags = "--num-records", "2000", "--threads", "2", "--timeout", "60000"
    header, figures = _tool(site, "share-consumer-perf-test", *where, *flags).splitlines()[-2:]
    report = dict(zip(header.split(", "), figures.split(", "), strict=True))
    expect_equal(report["data.consumed.in.nMsg"], "2000", "the number of records")


def verifiable_consumer(site: Site) -> None:
    queue = site.queue()
    written = queue.write(range(50))
    where = "--topic", queue.name, "--group-id", queue.name
    flags = "--max-messages", "50", "--acknowledgement-mode", "sync"
    output = _tool(site, "verifiable-share-consumer", *where, *flags)
    events = [json.loads(line) for line in output.splitlines()]
    for name in "records_consumed", "offsets_acknowledged":
        named = [event for event in events if event["name"] == name]
        found = [offset for e in named for each in e["partitions"] for offset in each["offsets"]]
        expect_equal(sorted(found), written, f"the offsets in the events {name}")
        expect(all(event.get("success", True) for event in named), f"a failure in {named}")
    queue.expect_lag(0)


def group_tools(site: Site) -> None:
    """kafka-share-groups and kafka-groups list, describe, reset and delete a share group."""
    queue = site.queue()
    name = queue.name
    queue.write(range(10))
    worker = queue.worker("ann", limit=4)
    worker.settle(4)
    queue.expect_lag(6)
    expect_row(_tool(site, "groups", "--list"), name, "Share", "share")
    expect_row(_tool(site, "share-groups", "--list", "--state"), name, "Stable")
    expect_match(rf"^{name} +{name} +0 +[04] +6\b", _share_groups(site, queue, "--describe"))
    expect_row(_share_groups(site, queue, "--describe", "--members"), name, "ann", f"{name}:0")
    expect_row(_share_groups(site, queue, "--describe", "--state"), name, "Stable", 1)
    worker.close()
    queue.expect_empty()

    reset = "--reset-offsets", "--topic", name, "--to-earliest", "--execute"
    expect_row(_share_groups(site, queue, *reset), name, name, 0, 0)
    worker = queue.worker("bob")
    expect_equal(deliveries(worker.settle(10)), [(n, 1) for n in range(10)], "after the reset")
    worker.close()
    queue.expect_empty()
    expect_row(_share_groups(site, queue, "--delete-offsets", "--topic", name), name, "Successful")
    expect_equal(queue.admin("offsets"), {}, "the offsets after they were deleted")
    expect_match("was successful", _share_groups(site, queue, "--delete"))
    expect(name not in queue.admin("list-groups"), "the deleted group is listed")


def _share_groups(site: Site, queue: Queue, *flags: str) -> str:
    return _tool(site, "share-groups", "--group", queue.name, *flags)


def _tool(site: Site, name: str, *flags: str) -> str:
    return site.context.tool(site.cluster, name, *flags)
