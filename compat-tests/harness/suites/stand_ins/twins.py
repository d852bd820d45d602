"""Two identical brokers: one for Kafka's tool to change, and one for the stand-in."""

from harness.broker import Settings
from harness.check import Context
from harness.suites.stand_ins.comparison import Target, target


def twin_brokers(context: Context, settings: Settings | None = None) -> tuple[Target, Target]:
    """In their tables, `$client` is a file of harmless client settings."""
    client = context.properties("client", {"client.id": "script"})
    first = context.broker(settings)
    second = context.broker(settings)
    return target(first, client=client), target(second, client=client)
