"""An import carries over what share groups and streams groups have left unfinished."""

import re
from pathlib import Path

from harness.check import Context
from harness.cluster import Cluster
from harness.expect import expect_equal
from harness.suites.disks.batches import crc32c
from harness.suites.importing import importer, source
from harness.suites.queues import site, unfinished
from harness.suites.queues.remote import Queue, Remote


def unfinished_work(context: Context) -> None:
    kafka, ottla = _import_unfinished_work(context)
    ottla.start()
    unfinished.expect_resumed(context, ottla)
    ottla.stop()
    # Kafka must resume its own directory in the same way, or the check expects the wrong thing.
    kafka.start()
    unfinished.expect_resumed(context, kafka)
    kafka.kill()


def earlier_import(context: Context) -> None:
    """An import by a program without these groups left Kafka's records of them in the log.

    They describe a time long past, so the groups must not exist, and must begin afresh.
    """
    _, ottla = _import_unfinished_work(context)
    _remove_mark(ottla.node(1).data / "ottla-import")
    ottla.start()
    remote = Remote(context, ottla)
    queue = Queue(remote, unfinished.QUEUE)
    # A streams group's offsets are ordinary ones, which make it an empty classic group.
    expect_equal(queue.admin("list-groups"), {unfinished.STREAMS_GROUP: "Classic"}, "the groups")
    queue.admin("configure-group", settings={"share.auto.offset.reset": "earliest"})
    worker = queue.worker("first")
    got = [(each.offset, each.delivery_count) for each in worker.settle(40)]
    expect_equal(sorted(got), [(offset, 1) for offset in range(40)], "the deliveries")
    worker.close()
    remote.process.finish()

    ottla.restart()
    queue = Queue(Remote(context, ottla), unfinished.QUEUE)
    expected = {unfinished.STREAMS_GROUP: "Classic", unfinished.QUEUE: "Share"}
    expect_equal(queue.admin("list-groups"), expected, "the groups after a restart")
    queue.expect_lag(0)
    ottla.stop()


def _remove_mark(seed: Path) -> None:
    """Replaces the topic setting that marks a new import with a harmless one of the same length.

    The file has a version of 2 bytes, and then the CRC-32C of the rest.
    """
    sealed = seed.read_bytes()
    mark = rb"(?s)ottla\.imported\.groups(.{1,4})true"
    body, count = re.subn(mark, rb"min.compaction.lag.ms\g<1>0000", sealed[6:])
    expect_equal(count, 1, f"the marks in {seed.name}")
    seed.write_bytes(sealed[:2] + crc32c(body).to_bytes(4) + body)


def _import_unfinished_work(context: Context) -> tuple[Cluster, Cluster]:
    """Returns Kafka and its successor, both stopped."""
    kafka = source.new_kafka(context, settings=site.SHARE_SETTINGS)
    ottla = importer.successor(context, kafka)
    kafka.start()
    clients = unfinished.leave(context, kafka)
    source.stop_cleanly(kafka)
    clients.process.kill()
    importer.run(context, kafka.node(1).data, ottla.node(1).data)
    return kafka, ottla
