"""One broker on loopback, ottla or Apache Kafka, which can be stopped, killed and started again."""

import random
import signal
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from harness.expect import Failure, expect, expect_equal
from harness.paths import KAFKA
from harness.process import Command, Process, Processes, wait_while_running

Settings = Mapping[str, str]


class Endpoint(Protocol):
    """A broker or a cluster, as a client sees it."""

    @property
    def address(self) -> str: ...


class Broker(ABC):
    """Keeps its port and data directory for life. `settings` are read at every start."""

    name: str
    clean_exit_status: int

    def __init__(self, processes: Processes, data: Path, settings: Settings) -> None:
        self.data = data
        self.settings = dict(settings)
        first_listener = settings.get("listeners", "").partition(",")[0]
        self.port = int(first_listener.rpartition(":")[2]) if first_listener else free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._processes = processes
        self._process: Process | None = None

    @abstractmethod
    def _command(self) -> Command: ...

    @abstractmethod
    def _is_ready(self, process: Process) -> bool: ...

    @property
    def started(self) -> bool:
        """Whether it is meant to be running: started, and not stopped or killed since."""
        return self._process is not None

    @property
    def process(self) -> Process:
        if self._process is None:
            raise Failure(f"{self.name} is not started")
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    def is_ready(self) -> bool:
        return self._is_ready(self.process)

    def launch(self) -> None:
        """Starts the process, and does not wait for it."""
        expect(not self.started, f"{self.name} is already started")
        self._process = self._launch(self.name, self.settings)

    def start(self) -> None:
        """Returns when the broker serves requests."""
        self.launch()
        wait_until_ready([self])

    def stop(self) -> None:
        """Sends SIGTERM and requires a clean exit."""
        stop_together([self])

    def kill(self) -> None:
        """Sends SIGKILL. Follow with `start` to test recovery."""
        self.release().kill()

    def expect_exit(self) -> str:
        """For a start that must fail, after `launch`. Returns what it printed."""
        process, self._process = self.process, None
        expect(process.exit_status() > 0, f"{self.name} did not exit with an error")
        return process.stdout + process.stderr

    def restart(self) -> None:
        self.stop()
        self.start()

    def release(self) -> Process:
        """Hands over the running process, for the caller to end."""
        process, self._process = self.process, None
        process.expect_running()
        return process

    def _launch(self, name: str, settings: Settings) -> Process:
        flags = [word for item in settings.items() for word in ("--set", "=".join(item))]
        return self._processes.start(name, [*self._command(), *flags])


def wait_until_ready(brokers: Sequence[Broker]) -> None:
    processes = [broker.process for broker in brokers]
    for broker in brokers:
        wait_while_running(processes, broker.is_ready, f"{broker.name} to start", seconds=180)


def stop_together(brokers: Sequence[Broker]) -> None:
    """Sends SIGTERM to all, and then requires a clean exit of each."""
    processes = [broker.release() for broker in brokers]
    for process in processes:
        process.send_signal(signal.SIGTERM)
    for broker, process in zip(brokers, processes, strict=True):
        what = f"{broker.name}'s exit status on SIGTERM"
        expect_equal(process.exit_status(), broker.clean_exit_status, what)


class Ottla(Broker):
    name = "ottla"
    clean_exit_status = 0

    def __init__(self, binary: Path, processes: Processes, data: Path, settings: Settings) -> None:
        super().__init__(processes, data, settings)
        self._binary = binary

    def _command(self) -> Command:
        listeners = [] if "listeners" in self.settings else ["--listen", self.address]
        listeners += ["--http-listen", "127.0.0.1:0"]
        return [self._binary, "serve", "--data-dir", self.data, *listeners]

    def _is_ready(self, process: Process) -> bool:
        api_versions_v0 = struct.pack(">ihhih", 10, 18, 0, 1, -1)
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(api_versions_v0)
                with connection.makefile("rb") as reply:
                    return bool(reply.read(int.from_bytes(reply.read(4))))
        except OSError:
            return False


class Kafka(Broker):
    name = "kafka"
    clean_exit_status = 128 + signal.SIGTERM

    def _command(self) -> Command:
        return [KAFKA, "server", "--dir", self.data, "--port", str(self.port)]

    def _is_ready(self, process: Process) -> bool:
        return "Kafka Server started" in process.stderr

    def kill(self) -> None:
        """Also lets the controller, on its own, fence the dead broker, as it would in a cluster.

        Otherwise the next broker coordinates transactions under the dead one's registration. When
        that expires its partitions have no leader, so it takes them for deleted and drops their
        markers. That leaves transactions hanging, or committed in part.
        """
        super().kill()
        listener = f"CONTROLLER://127.0.0.1:{(self.data / 'controller.port').read_text().strip()}"
        settings = {
            "process.roles": "controller",
            "listeners": listener,
            "advertised.listeners": listener,
            "broker.heartbeat.interval.ms": "100",
            "broker.session.timeout.ms": "500",
        }
        controller = self._launch("kafka-controller", settings)

        def fenced() -> bool:
            _, _, since_expiry = controller.stderr.partition("Fencing broker 1")
            return "Replayed BrokerRegistrationChangeRecord" in since_expiry

        wait_while_running([controller], fenced, "the controller to fence the broker")
        controller.terminate()


_ports_given: set[int] = set()
"""A port looks free until its owner binds it, and whenever its owner is down."""


def free_port() -> int:
    """Stays below the ephemeral range, so no outgoing connection takes it between restarts."""
    for port in random.sample(range(20000, 30000), 100):
        if port not in _ports_given and is_free(port):
            _ports_given.add(port)
            return port
    raise Failure("found no free port")


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
