"""Runs one ottla on a chosen directory and under chosen limits, and reads its metrics and log."""

import http.client
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from harness.broker import Broker, Ottla, Settings, free_port
from harness.check import Context
from harness.expect import expect_match
from harness.process import Command, wait_while_running
from harness.suites.disks.client import Client


class Server(Ottla):
    def __init__(self, context: Context, data: Path, settings: Settings, prefix: Command) -> None:
        super().__init__(context.ottla, context.processes, data, settings)
        self._program = [*prefix, context.ottla]
        self._http_port = free_port()
        self.http_address = f"127.0.0.1:{self._http_port}"

    def _command(self) -> Command:
        listeners = ["--listen", self.address, "--http-listen", self.http_address]
        return [*self._program, "serve", "--data-dir", self.data, *listeners]

    def client(self) -> Client:
        return Client(self.port)

    def metrics_page(self) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", self._http_port, timeout=60)) as web:
            web.request("GET", "/metrics")
            return web.getresponse().read().decode()

    def metric(self, series: str) -> float:
        """Returns a metric's value.

        An absent series is 0, as a counter is before its first event.
        """
        match = re.search(rf"^{re.escape(series)} (\S+)$", self.metrics_page(), re.MULTILINE)
        return float(match[1]) if match else 0

    def wait_for_metric(self, series: str, value: float) -> None:
        what = f"{series} to be {value}"
        wait_while_running([self.process], lambda: self.metric(series) == value, what, seconds=60)

    def peak_memory(self) -> int:
        """The most bytes that have been resident at once."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(expect_match(r"^VmHWM:\s+(\d+) kB", status)[1]) * 1024


@contextmanager
def serving(
    context: Context, settings: Settings, disk: Path | None = None, prefix: Command = ()
) -> Iterator[Server]:
    """Runs a broker, and stops it after the block so that its disk can be unmounted.

    `prefix` is a wrapper command, which must exec the broker.
    """
    server = Server(context, (disk or context.scratch) / "data", settings, prefix)
    with ending_on_failure(context):
        server.start()
        yield server
        if server.started:
            server.stop()


@contextmanager
def ending_on_failure(context: Context) -> Iterator[None]:
    """Kills all processes if the block fails.

    The runner would do so too late, after the attempt to unmount their disk.
    """
    try:
        yield
    except BaseException:
        context.processes.kill_all()
        raise


def wait_for_log(broker: Broker, *patterns: str) -> None:
    """Waits for one line that matches all of `patterns`, in any order."""

    def logged() -> bool:
        lines = broker.process.stderr.splitlines()
        return any(all(re.search(pattern, line) for pattern in patterns) for line in lines)

    what = f"{broker.name} to log a line with {' and '.join(patterns)}"
    wait_while_running([broker.process], logged, what, seconds=60)


def report(figures: str) -> None:
    print(f"     {figures}", flush=True)
