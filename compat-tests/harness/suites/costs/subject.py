"""The broker under test, with its limits, and the means to measure it."""

import http.client
import re
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from harness.broker import Settings
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.process import Command
from harness.suites.costs.messages import Errors, Request
from harness.suites.costs.peer import Peer
from harness.suites.disks.server import Server
from harness.suites.overload.capped import ADDRESS_SPACE, megabytes

STOP_SECONDS = 30
BROKER_RESOURCE = 4


def limits(open_files: int = 1024) -> Command:
    return ["prlimit", f"--as={ADDRESS_SPACE}", f"--nofile={open_files}", "--core=0"]


class Subject(Server):
    def _command(self) -> Command:
        listeners = [] if "listeners" in self.settings else ["--listen", self.address]
        listeners += ["--http-listen", f"127.0.0.1:{self._http_port}"]
        return [*self._program, "serve", "--data-dir", self.data, *listeners]

    def client(self) -> Peer:
        return Peer(self.port)

    def expect_healthy(self, seconds: float) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", self._http_port, timeout=seconds)
        with closing(connection):
            connection.request("GET", "/healthz")
            expect_equal(connection.getresponse().status, 200, "the status of /healthz")

    def resident_memory(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(expect_match(r"^VmRSS:\s+(\d+) kB", status)[1]) * 1024

    def forget_peak_memory(self) -> None:
        """Resets the kernel's record of peak memory to what is resident now."""
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def expect_peak_below(self, most: int) -> None:
        self.process.expect_running()
        peak = self.peak_memory()
        expect(peak < most, f"peak memory was {megabytes(peak)}, not under {megabytes(most)}")

    def stop(self) -> None:
        process = self.release()
        process.send_signal(signal.SIGTERM)
        try:
            wait_until(lambda: not process.running, "an exit on SIGTERM", STOP_SECONDS)
        finally:
            process.kill()
        expect_equal(process.exit_status(), 0, "the exit status on SIGTERM")

    def abandon(self) -> None:
        """Kills the process if it still runs."""
        self.process.kill()
        self._process = None

    def setting_names(self) -> set[str]:
        resource = {"ResourceType": BROKER_RESOURCE, "ResourceName": "1", "ConfigurationKeys": None}
        with self.client() as peer:
            response = peer.call(Request("DescribeConfigs", 1, {"Resources": [resource]}))
        return {each["Name"] for each in response["Results"][0]["Configs"]}

    def log_since(self, wall_time: float) -> str:
        """Returns the log since `wall_time`.

        It starts a second earlier, because a refusal is logged at most once a second.
        """
        lines = re.findall(r"(?m)^(\d{4}-\S+Z) (.*)$", self.process.stderr)
        return "\n".join(
            text for at, text in lines if datetime.fromisoformat(at).timestamp() >= wall_time - 1
        )

    @contextmanager
    def crowd(self, count: int, port: int = 0) -> Iterator[tuple[list[Peer], ThreadPoolExecutor]]:
        """Yields `count` connections and as many threads.

        Leaving the block unblocks the threads.
        """
        with ExitStack() as held:
            peers = [held.enter_context(Peer(port or self.port)) for _ in range(count)]
            threads = held.enter_context(ThreadPoolExecutor(count))
            for peer in peers:
                held.callback(peer.hang_up)
            yield peers, threads

    def attempt_at_once(self, requests: Sequence[Request]) -> list[Errors | None]:
        """Sends each request on a connection of its own. See `Peer.attempt`."""
        with self.crowd(len(requests)) as (peers, threads):
            return list(threads.map(Peer.attempt, peers, requests))


@contextmanager
def running(
    context: Context, settings: Settings | None = None, prefix: Command | None = None
) -> Iterator[Subject]:
    """Runs a broker under `limits()`, or under `prefix` if given.

    At the end it must exit cleanly on SIGTERM.
    """
    command = limits() if prefix is None else prefix
    subject = Subject(context, context.scratch / "data", settings or {}, command)
    try:
        subject.start()
        yield subject
        subject.stop()
    finally:
        context.processes.kill_all()


def settings_in(text: str, names: set[str]) -> set[str]:
    return names.intersection(re.findall(r"[a-z]+(?:\.[a-z0-9]+)+", text))


def cpu_seconds(pid: int) -> float:
    """Returns the CPU time of all the process's threads, including those that have ended."""
    # Compute the clock id as clock_getcpuclockid does. /proc is precise only to 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def wait_until_idle(*pids: int) -> None:
    """Waits out the work that follows a response, until four polls in a row find no thread busy."""
    quiet_looks = 0

    def is_idle() -> bool:
        nonlocal quiet_looks
        quiet_looks = 0 if any(map(_has_running_thread, pids)) else quiet_looks + 1
        return quiet_looks == 4

    wait_until(is_idle, "the broker to be idle", seconds=200)


def _has_running_thread(pid: int) -> bool:
    """Whether any thread is running, or waiting for a processor or for the disk."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "stat").read_text().rpartition(") ")[2][0] in "RD":
                return True
    return False
