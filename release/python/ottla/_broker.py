"""Runs `ottla serve` as a child process. The npm package's index.js does the same for Node.js."""

import atexit
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

_TEST_SETTINGS = {
    "listeners": "PLAINTEXT://127.0.0.1:0",
    "http.listen": "127.0.0.1:0",
    "log.durability": "buffered",
    "log.disk.ballast.bytes": "0",
    "log.disk.reserve.bytes": "0",
    "log.journal.bytes": "1048576",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
}
_TIMEOUT_SECONDS = 60
_LOG_LINES_IN_ERROR = 20
# The first listener in the banner. This also matches the banner of `logging.format=json`.
_LISTENER = re.compile(rb"Kafka: +([^\s,\\]+)")


class BrokerError(Exception):
    """The broker did not start, or did not stop cleanly. The message ends with the broker's own."""


class Broker:
    """A running broker, which `start_broker` returns. The end of a `with` block stops it."""

    bootstrap_servers: str
    """The HOST:PORT of the first listener, for a client's `bootstrap.servers`."""

    def __init__(self, folder: Path, process: "subprocess.Popen[bytes]") -> None:
        self._folder = folder
        self._process = process
        self._final_log: str | None = None
        atexit.register(self.stop)

    def log(self) -> str:
        """Returns what the broker has logged so far, also after it has stopped."""
        if self._final_log is not None:
            return self._final_log
        return (self._folder / "log").read_text(encoding="utf-8", errors="replace")

    def stop(self) -> None:
        """Stops the broker and removes its temporary directory. A second call does nothing.

        Raises BrokerError if the broker had failed, or does not stop cleanly.
        """
        if self._final_log is None and self._end() != 0:
            raise self._error("did not stop cleanly")

    def __enter__(self) -> "Broker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        timeout = threading.Timer(_TIMEOUT_SECONDS, self._process.kill)
        timeout.start()
        try:
            listener = next(filter(None, map(_LISTENER.search, self._process.stdout)), None)
            timed_out = timeout.finished.is_set()
        finally:
            timeout.cancel()
        if listener is None:
            # The output has ended, so the broker is exiting. A signal would hide its exit status.
            self._process.wait()
            self._end()
            raise self._error(
                f"was not ready after {_TIMEOUT_SECONDS} s" if timed_out else "did not start"
            )
        self.bootstrap_servers = listener[1].decode()

    def _end(self) -> int:
        """Ends the process, releases everything, and returns the exit status."""
        atexit.unregister(self.stop)
        # Closing the broker's input would not do: a forked child of the test may hold it open.
        self._process.terminate()
        try:
            self._process.communicate(timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()
        self._final_log = self.log()
        shutil.rmtree(self._folder)
        return self._process.returncode

    def _error(self, problem: str) -> BrokerError:
        status = self._process.returncode
        ending = f"exit status {status}" if status >= 0 else f"signal {-status}"
        last_lines = self.log().splitlines()[-_LOG_LINES_IN_ERROR:]
        return BrokerError("\n".join([f"ottla {problem} ({ending}):", *last_lines]))


def start_broker(settings: Mapping[str, str | int | bool] | None = None) -> Broker:
    """Starts a broker on free loopback ports with temporary data, and returns once it is ready.

    `settings` have their names from Kafka's server.properties. Raises BrokerError if the broker
    does not start.
    """
    command = [_program(), "serve", "--stop-with-stdin"]
    folder = Path(tempfile.mkdtemp(prefix="ottla-"))
    for name, value in {**_TEST_SETTINGS, "log.dirs": folder / "data", **(settings or {})}.items():
        command.append(f"--set={name}={str(value).lower() if isinstance(value, bool) else value}")
    try:
        # The log goes to a file, because a full pipe would block the broker. The input is a pipe
        # that closes when this process ends, however it ends. The environment is empty, because
        # the broker would take settings from variables such as KAFKA_LISTENERS.
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env={}
            )
    except BaseException:
        shutil.rmtree(folder)
        raise
    broker = Broker(folder, process)
    broker._wait_until_ready()
    return broker


def _program() -> str:
    """Returns the program that was installed with this module, whether or not it is on the path."""
    for file in metadata.files("ottla") or []:
        if file.name == "ottla":
            return str(file.locate())
    raise BrokerError("the installation of ottla lacks its program: install the wheel again")
