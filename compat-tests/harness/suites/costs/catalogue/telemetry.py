"""Requests with which clients learn which metrics to send, and send them."""

from collections.abc import Callable
from functools import lru_cache

from harness.suites.costs import ordinary, state, telemetry
from harness.suites.costs.catalogue.case import CROWD, Case, Turn
from harness.suites.costs.messages import Request
from harness.suites.costs.peer import Peer
from harness.suites.overload.compressed import MIB


def _push(shape: str, metrics: Callable[[int], bytes], size: int) -> Case:
    encoded = lru_cache(maxsize=1)(metrics)

    def build(turn: Turn) -> Request:
        subscription_id = turn.state.subscription_ids[turn.connection]
        return telemetry.push(turn.connection, subscription_id, encoded(turn.size))

    return Case("PushTelemetry", shape, build, size, connections=state.TELEMETRY_CLIENTS)


def _subscribe_to_prefixes(peer: Peer) -> None:
    """Replaces the state's subscription to everything, which would hide all others."""
    for number, name in enumerate(["everything", *map(str, range(49))]):
        prefixes = ",".join(f"p{number}.{index}" for index in range(3000))
        peer.call(ordinary.configure(ordinary.SUBSCRIPTION_RESOURCE, name, {"metrics": prefixes}))


CASES = [
    Case(
        "GetTelemetrySubscriptions",
        "50 subscriptions with 3,000 prefixes each",
        lambda turn: telemetry.query(turn.connection),
        connections=CROWD,
        preparation=_subscribe_to_prefixes,
    ),
    _push("N empty resources", telemetry.empty_resources, 4 * MIB),
    _push("N series with 8 labels", lambda size: telemetry.gauge("m" * 950, size, 8), 6000),
    _push(
        "N points of a metric with a name of 500 kB",
        lambda size: telemetry.gauge("m" * 500_000, size, 0),
        40_000,
    ),
]
