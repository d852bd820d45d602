"""An independent client, confluent-kafka, that checks ottla's commands. See peer_program.py."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.check import Context
from harness.login import Login
from harness.matrix import LIBRDKAFKA
from harness.process import Process

BY_KEY = -1
NOW = 0


@dataclass(frozen=True)
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    timestamp: int = NOW
    partition: int = BY_KEY


class Peer:
    def __init__(self, context: Context, address: str) -> None:
        self._context = context
        self._address = address

    def start(self, verb: str, *args: str) -> Process:
        python, program = LIBRDKAFKA.build().command[0], Path(__file__).with_name("peer_program.py")
        # Without -P, the modules in this directory would shadow those of the standard library.
        command = [python, "-P", program, self._address, verb, *args]
        return self._context.processes.start(f"peer-{verb}", command)

    def ask(self, verb: str, *args: str, stdin: str = "") -> Any:
        process = self.start(verb, *args)
        process.finish(stdin)
        return json.loads(process.stdout)

    def produce(self, topic: str, records: Sequence[Record], *codecs: str) -> None:
        """Sends all of `records` once with each codec."""
        text = json.dumps([asdict(record) for record in records], default=bytes.hex)
        self.ask("produce", topic, *(codecs or ["none"]), stdin=text)

    def read(self, topic: str) -> list[Record]:
        """Returns all records of the topic, sorted by partition and offset."""
        return [
            Record(
                _bytes(each["value"]),
                _bytes(each["key"]),
                tuple((key, _bytes(value)) for key, value in each["headers"]),
                each["timestamp"],
                each["partition"],
            )
            for each in self.ask("read", topic)
        ]

    def commit(self, group: str, topic: str, *offsets: int) -> None:
        """Commits `offsets`, of which the first is for partition 0, the next for 1, and so on."""
        self.ask("commit", group, topic, *map(str, offsets))

    def committed(self, group: str, topic: str) -> list[int | None]:
        """Returns each partition's committed offset, or None where there is none."""
        return list(self.ask("committed", group, topic))

    def log_in(self, login: Login) -> None:
        self.ask("log_in", stdin=json.dumps(login.librdkafka_settings()))


def _bytes(digits: str | None) -> bytes | None:
    return None if digits is None else bytes.fromhex(digits)
