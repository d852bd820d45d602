"""A broker with a limited address space, so that a huge allocation fails even if it is unused."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.check import Context
from harness.expect import expect
from harness.suites.disks.client import Place
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server, serving

ADDRESS_SPACE = 4 << 30
MOST_RESIDENT = 300_000_000


@contextmanager
def capped(context: Context) -> Iterator[Server]:
    """Runs the broker. Afterwards it must still serve, and its peak memory must have stayed low."""
    ledger, place = Ledger(), Place("ordinary")
    with serving(context, {}, prefix=["prlimit", f"--as={ADDRESS_SPACE}"]) as server:
        with server.client() as client:
            client.create_topic(place.topic)
            ledger.begin(client, place)
            yield server
            ledger.write(client, place)
            ledger.verify(client)
        expect_small(server, "in the end")


def expect_small(server: Server, when: str) -> None:
    peak = server.peak_memory()
    expect(peak < MOST_RESIDENT, f"the broker's peak memory was {megabytes(peak)} {when}")


def megabytes(size: int) -> str:
    return f"{size / 1e6:.0f} MB"
