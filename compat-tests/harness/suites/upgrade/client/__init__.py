"""Fills and surveys a fixture. Only this file can be imported without confluent-kafka."""

from harness.broker import Endpoint
from harness.check import Context
from harness.matrix import LIBRDKAFKA
from harness.paths import COMPAT
from harness.process import Process

CLOCK_MS = 4_102_531_200_000
"""2100-01-02T00:00:00Z, where the broker's clock stands when it begins to write a fixture."""


def start_client(context: Context, broker: Endpoint, verb: str) -> Process:
    """Starts the client program with one of the verbs in __main__.py."""
    python = LIBRDKAFKA.build().command[0]
    command = [python, "-m", __name__, broker.address, verb]
    return context.processes.start(verb, command, {"PYTHONPATH": str(COMPAT)})
