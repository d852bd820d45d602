"""Kafka Connect, in distributed mode, keeps its connectors and their progress in the broker."""

import json
import signal
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness import programs
from harness.broker import Broker, free_port
from harness.check import Check, Context
from harness.expect import expect, expect_equal
from harness.process import wait_while_running
from harness.programs import Reader

LINES = [f"line {number}" for number in range(3000)]
STRINGS = "org.apache.kafka.connect.storage.StringConverter"


def checks() -> list[Check]:
    needs = (programs.with_connect, Reader.build)
    return [Check("exactly-once/connect", connect, needs, seconds=480)]


def connect(context: Context) -> None:
    """Copies a file to a topic, in transactions, and the topic to a second file."""
    broker = context.broker({"group.initial.rebalance.delay.ms": "0"})
    source, sink = context.scratch / "source.txt", context.scratch / "sink.txt"
    sink.touch()

    def expect_copied(worker: Worker, count: int) -> None:
        worker.wait_for(lambda: sink.read_text().count("\n") >= count, f"{count} lines in the sink")
        for name in ("source", "sink"):
            worker.expect_task(name)
        worker.stop()
        expect_equal(sink.read_text().splitlines(), LINES[:count], "lines in the sink")

    _append(source, LINES[:1000])
    worker = Worker(context, broker)
    topic = {f"topic.creation.default.{key}": "1" for key in ("partitions", "replication.factor")}
    exactly_once = {"topic": "lines", "exactly.once.support": "required"}
    worker.add("source", "FileStreamSource", {"file": str(source), **topic, **exactly_once})
    committed = {"topics": "lines", "consumer.override.isolation.level": "read_committed"}
    worker.add("sink", "FileStreamSink", {"file": str(sink), **committed})
    expect_copied(worker, 1000)

    broker.kill()
    broker.start()
    _append(source, LINES[1000:])
    expect_copied(Worker(context, broker), len(LINES))
    rows = Reader(context, broker, "lines").read_to_end()
    expect_equal([row.value for row in rows], LINES, "lines in the topic")


def _append(path: Path, lines: list[str]) -> None:
    with path.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


class Worker:
    """A Connect worker. The constructor starts it, and waits until it has joined its cluster."""

    def __init__(self, context: Context, broker: Broker) -> None:
        self._port = free_port()
        settings = {
            "bootstrap.servers": broker.address,
            "listeners": f"http://127.0.0.1:{self._port}",
            "group.id": "connect",
            "key.converter": STRINGS,
            "value.converter": STRINGS,
            "exactly.once.source.support": "enabled",
            # Scanning every jar for plug-ins is slow.
            "plugin.discovery": "service_load",
        }
        for store in ("config", "offset", "status"):
            settings[f"{store}.storage.topic"] = f"connect-{store}"
            settings[f"{store}.storage.replication.factor"] = "1"
        file = context.properties("worker", settings)
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        self._process = programs.start(context, programs.with_connect(), main, file, archive=False)
        self.wait_for(lambda: self._get("/health") is not None, "Connect to start")

    def add(self, name: str, kind: str, settings: dict[str, str]) -> None:
        request = ("PUT", f"/connectors/{name}/config", {"connector.class": kind, **settings})
        status, answer = self._request(*request)
        expect_equal(status, HTTPStatus.CREATED, f"the status of creating {name}: {answer}")

    def expect_task(self, name: str) -> None:
        """Waits until the status topic says that this worker runs the connector's task."""

        def runs_here() -> bool:
            task = self._get(f"/connectors/{name}/tasks/0/status") or {}
            expect(task.get("state") != "FAILED", f"the task of {name} failed: {task}")
            here = task.get("worker_id") == f"127.0.0.1:{self._port}"
            return here and task["state"] == "RUNNING"

        self.wait_for(runs_here, f"the task of {name} to run")

    def wait_for(self, condition: Callable[[], bool], what: str) -> None:
        wait_while_running([self._process], condition, what, seconds=180)

    def stop(self) -> None:
        expect_equal(self._process.terminate(), 128 + signal.SIGTERM, "Connect's exit status")

    def _get(self, path: str) -> Any:
        """Returns the JSON at `path`, or None unless the worker responds with 200 OK."""
        try:
            status, answer = self._request("GET", path)
        except ConnectionError:
            return None
        return json.loads(answer) if status == HTTPStatus.OK else None

    def _request(self, method: str, path: str, body: object = None) -> tuple[int, str]:
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
