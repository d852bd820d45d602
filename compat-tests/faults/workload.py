"""The settings, input and journal that the librdkafka programs share."""

import sys
import threading
from pathlib import Path
from typing import Any

REQUEST_TIMEOUT_MS = 2000


def settings(bootstrap: str) -> dict[str, Any]:
    """Returns settings with timeouts shorter than the long faults, so that the clients retry."""
    return {
        "bootstrap.servers": bootstrap,
        "socket.timeout.ms": REQUEST_TIMEOUT_MS,
        "socket.connection.setup.timeout.ms": 1000,
        "reconnect.backoff.max.ms": 500,
        "retry.backoff.max.ms": 500,
        "topic.metadata.refresh.interval.ms": 2000,
        # The default, three refresh intervals, would drop a topic during a long fault.
        "metadata.max.age.ms": 900_000,
    }


def split_partition(name: str) -> tuple[str, int]:
    """Parses a name such as events-0."""
    topic, _, index = name.rpartition("-")
    return topic, int(index)


class Input:
    """Collects the input's lines of PARTITION END_OFFSET, in the background."""

    def __init__(self) -> None:
        self.ends: dict[str, int] = {}
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    @property
    def closed(self) -> bool:
        return not self._thread.is_alive()

    def _read(self) -> None:
        self.ends = {partition: int(end) for partition, end in map(str.split, sys.stdin)}


class Journal:
    """One client's part of the history, a line for each event. README.md lists the events."""

    def __init__(self, path: str) -> None:
        self._file = Path(path).open("w", buffering=1)  # noqa: SIM115

    def record(self, *words: object) -> None:
        self._file.write(" ".join(map(str, words)) + "\n")
