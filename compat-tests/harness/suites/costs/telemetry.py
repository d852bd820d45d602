"""Subscribes to clients' metrics and pushes them, up to the limits on series and subscriptions."""

import struct
import zlib
from itertools import takewhile

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.messages import Request, numbered
from harness.suites.costs.refusals import serve_or_refuse
from harness.suites.costs.subject import running
from harness.suites.disks.server import report, wait_for_log
from harness.suites.disks.wire import unsigned_varint
from harness.suites.overload.capped import MOST_RESIDENT

MOST_SERIES = 10_000
_GZIP = 1


def subscribe(name: str, match: str = "", count: int = 0) -> Request:
    settings = {"metrics": "*", "interval.ms": "100", "match": match}
    return ordinary.configure(ordinary.SUBSCRIPTION_RESOURCE, name, settings, count)


def query(client: int) -> Request:
    return Request("GetTelemetrySubscriptions", 0, {"ClientInstanceId": _instance_id(client)})


def push(client: int, subscription_id: int, metrics: bytes) -> Request:
    fields = {
        "ClientInstanceId": _instance_id(client),
        "SubscriptionId": subscription_id,
        "CompressionType": _GZIP,
        "Metrics": zlib.compress(metrics, wbits=31),
    }
    return Request("PushTelemetry", 0, fields)


def gauge(name: str, points: int, attributes: int) -> bytes:
    """Encodes OpenTelemetry's MetricsData with one gauge, whose points differ in each attribute."""

    def point(number: int) -> bytes:
        value = _field(2, _field(1, b"%d" % number))
        labels = [_field(7, _field(1, b"k%d" % key) + value) for key in range(attributes)]
        return _field(1, b"".join([struct.pack("<Bd", 4 << 3 | 1, 1.0), *labels]))

    metric = _field(1, name.encode()) + _field(5, b"".join(map(point, range(points))))
    return _field(1, _field(2, _field(2, metric)))


def empty_resources(count: int) -> bytes:
    """Encodes MetricsData with the most list elements for its size."""
    return _field(1, b"") * count


def all_series(context: Context) -> None:
    """100 clients push 5,000 series each, of about the greatest length that is kept."""
    metrics = gauge("m" * 950, 5000, attributes=8)
    with running(context) as subject, subject.client() as peer, watched(subject):
        peer.call(subscribe("everything"))
        for client in range(100):
            peer.call(push(client, peer.call(query(client))["SubscriptionId"], metrics))
        wait_for_log(subject, r"max\.telemetry\.series")
        with subject.crowd(8) as (_, threads):
            for page in threads.map(lambda _: subject.metrics_page(), range(8)):
                expect_equal(page.count("\nottla_client_telemetry{"), MOST_SERIES, "the series")
        subject.expect_peak_below(MOST_RESIDENT)


def many_patterns(context: Context) -> None:
    """4 clients ask for their subscription, beside up to 1,000 that have 10 costly patterns each.

    Each pattern matches every client, so that none spares the broker the next.
    """
    match = ",".join(["client_instance_id=(?:.*){200}"] * 10)
    batches = [subscribe(numbered(f"s{batch}-"), match, 10) for batch in range(100)]
    with running(context) as subject, watched(subject):
        served = list(takewhile(lambda batch: serve_or_refuse(subject, [batch])[0], batches))
        expect(bool(served), "no subscription was accepted")
        report(f"{10 * len(served):,} subscriptions")
        serve_or_refuse(subject, [query(client) for client in range(4)])
        subject.expect_peak_below(MOST_RESIDENT)


def _instance_id(client: int) -> bytes:
    # Kafka reserves the ids 0 and 1.
    return (client + 2).to_bytes(16)


def _field(number: int, content: bytes) -> bytes:
    """Encodes a length-delimited field of Protocol Buffers."""
    return bytes([number << 3 | 2]) + unsigned_varint(len(content)) + content
