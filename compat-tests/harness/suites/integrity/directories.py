"""The data directory disappears under a running broker, whose open files would still work."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.check import Context
from harness.expect import Failure, expect_equal, wait_until
from harness.suites.disks.client import Place
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server
from harness.suites.disks.wire import Closed, Refused

PLACE = Place("orders")
HEALTH_SECONDS = 2

Loss = Callable[[Path], object]


def _rename(data: Path) -> None:
    data.rename(data.with_name("elsewhere"))


def _replace(data: Path) -> None:
    """Leaves an empty directory at the path, as unmounting a disk from it does."""
    _rename(data)
    data.mkdir()


LOSSES: dict[str, Loss] = {"removed": shutil.rmtree, "renamed": _rename, "replaced": _replace}


def writes(loss: Loss, context: Context) -> None:
    """No write may be acknowledged once the directory is gone.

    The broker may refuse it, or exit.
    """
    server, ledger = _start(context)
    with server.client() as client:
        loss(server.data)
        try:
            offset = ledger.write(client, PLACE)
        except (Refused, Closed):
            server.process.kill()
        else:
            raise Failure(f"a write was acknowledged at offset {offset}, with no data directory")


def health(loss: Loss, context: Context) -> None:
    """`ottla health` must soon fail once the directory is gone, even if nothing is written."""
    server, _ = _start(context)
    status = partial(_health, context, server)
    expect_equal(status(), 0, "the exit status of ottla health beforehand")
    loss(server.data)
    wait_until(lambda: status() == 1, "ottla health to fail", HEALTH_SECONDS)
    server.process.kill()


def _start(context: Context) -> tuple[Server, Ledger]:
    server, ledger = Server(context, context.scratch / "data", {}, ()), Ledger()
    server.start()
    with server.client() as client:
        client.create_topic(PLACE.topic)
        ledger.begin(client, PLACE)
    return server, ledger


def _health(context: Context, server: Server) -> int:
    command = [str(context.ottla), "health", "--http-listen", server.http_address]
    return context.processes.start("health", command).exit_status()
