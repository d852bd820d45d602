"""Records that are rejected, or that run out of deliveries, go to the dead-letter topic."""

import re
import urllib.request

from harness.broker import Settings
from harness.cluster import OttlaNode
from harness.expect import expect, expect_equal
from harness.suites.commands.program import expect_soon
from harness.suites.queues.remote import ACCEPT, REJECT, RELEASE, Queue, Record, Remote
from harness.suites.queues.site import Site

ENABLED = {"errors.deadletterqueue.group.enable": "true"}
TOPIC_SETTING = "errors.deadletterqueue.topic.name"
COPY = {"errors.deadletterqueue.copy.record.enable": "true"}


def source_of(letter: Record) -> tuple[int, int]:
    """Returns the partition and the offset of the record that a dead letter stands for."""
    return int(_header(letter, "partition")), int(_header(letter, "offset"))


def references(site: Site) -> None:
    """By default, a dead letter says which record failed, and has no key and no value."""
    for letter in _fail_two_records(site, {}):
        expect_equal((letter.key, letter.value), (None, None), "a dead letter's key and value")


def copies(site: Site) -> None:
    found = [(letter.key, letter.value) for letter in _fail_two_records(site, COPY)]
    expected = [(key, f"job {key}") for key in (REJECT, RELEASE)]
    expect_equal(found, expected, "the keys and values of the dead letters")


def _fail_two_records(site: Site, settings: Settings) -> list[Record]:
    topic = f"dlq.{site.context.label}"
    site.remote.create_topic(topic, settings=ENABLED)
    queue = site.queue(group={TOPIC_SETTING: topic, "share.delivery.count.limit": "2", **settings})
    queue.write([ACCEPT, REJECT, ACCEPT, RELEASE])
    worker = queue.worker("worker")
    worker.settle(5, lambda each: str(each.key))
    queue.expect_finished(worker)
    letters = _expect_letters(site.remote, topic, [(0, 1), (0, 3)])
    for letter, count in zip(letters, ("1", "2"), strict=True):
        found = [_header(letter, name) for name in ("topic", "group", "delivery.count")]
        expect_equal(found, [queue.name, queue.name, count], "a dead letter's headers")
        expect(bool(_header(letter, "message")), "a dead letter gives no reason")
    return letters


def missing_topic(site: Site) -> None:
    """A record stays unfinished until its dead letter can be written. Kafka drops such a record."""
    topic = f"dlq.{site.context.label}"
    queue = site.queue(partitions=3, group={TOPIC_SETTING: topic, **COPY})
    unprefixed = {TOPIC_SETTING: "letters"}
    queue.expect_refusal("InvalidConfigurationException", "configure-group", settings=unprefixed)
    for partition in range(3):
        queue.write([ACCEPT, REJECT, ACCEPT], partition)
    worker = queue.worker("worker")
    worker.settle(9, lambda each: str(each.key))
    _expect_metric(site, queue, "waiting_dead_letters", 3)
    queue.expect_lag(3)

    # Later records still flow, and a topic that has not agreed to take dead letters gets none.
    site.remote.create_topic(topic, partitions=2)
    queue.write([REJECT, ACCEPT])
    worker.settle(2, lambda each: str(each.key))
    _expect_metric(site, queue, "waiting_dead_letters", 4)
    expect_equal(site.remote.read(topic), [], "the records of a topic that is not enabled")
    warned = any(topic in node.process.stderr for node in site.cluster.nodes)
    expect(warned, f"no node's log mentions {topic}")

    site.remote.call("administrator", "configure-topic", topic=topic, settings=ENABLED)
    for letter in _expect_letters(site.remote, topic, [(0, 1), (0, 3), (1, 1), (2, 1)]):
        expect_equal(letter.partition, source_of(letter)[0] % 2, "a dead letter's partition")
        expect_equal(letter.headers.get("origin"), REJECT, "the record's own header")
    queue.expect_finished(worker)
    _expect_metric(site, queue, "waiting_dead_letters", 0)
    _expect_metric(site, queue, "dead_letters_total", 4)


def no_topic(site: Site) -> None:
    """Without a dead-letter topic, only a record that ran out of deliveries counts as dropped."""
    queue = site.queue(group={"share.delivery.count.limit": "2"})
    queue.write([ACCEPT, RELEASE, REJECT, RELEASE])
    worker = queue.worker("worker")
    worker.settle(6, lambda each: str(each.key))
    queue.expect_finished(worker)
    _expect_metric(site, queue, "dropped_records_total", 2)


def _expect_letters(remote: Remote, topic: str, sources: list[tuple[int, int]]) -> list[Record]:
    expect_soon(lambda: sorted(map(source_of, remote.read(topic))), sources, "the dead letters")
    return sorted(remote.read(topic), key=source_of)


def _header(letter: Record, name: str) -> str:
    return letter.headers[f"__dlq.errors.{name}"]


def _expect_metric(site: Site, queue: Queue, name: str, total: int) -> None:
    coordinator = site.cluster.node(queue.admin("describe")["coordinator"])
    assert isinstance(coordinator, OttlaNode)
    address = f"http://{coordinator.host}:{coordinator.http_port}/metrics"
    series = rf'^ottla_share_group_{name}{{.*group="{queue.name}".*}} (\S+)$'

    def found() -> float:
        with urllib.request.urlopen(address, timeout=30) as response:
            return sum(map(float, re.findall(series, response.read().decode(), re.MULTILINE)))

    expect_soon(found, float(total), f"the metric ottla_share_group_{name}")
