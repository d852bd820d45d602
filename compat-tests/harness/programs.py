"""Builds and starts the Java programs in exactly-once/. Each one's source describes its use."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness import jvm, toolchain
from harness.broker import Endpoint
from harness.check import Context
from harness.paths import CLIENTS, EXACTLY_ONCE
from harness.process import Process


@cache
def with_client(profile: str) -> str:
    """The class path of the programs that need only a client: java-4 or java-2."""
    client = toolchain.java_program(profile, CLIENTS / "java", profile)
    sources = [EXACTLY_ONCE / f"{name}.java" for name in ("Copier", "Reader", "Transactor")]
    return toolchain.java_classes(f"exactly-once-{profile}", sources, client)


@cache
def with_streams() -> str:
    sources = [EXACTLY_ONCE / "SectionCounts.java"]
    return toolchain.java_classes("exactly-once-streams", sources, toolchain.kafka_classpath())


@cache
def with_connect() -> str:
    return toolchain.java_libraries("connect", EXACTLY_ONCE / "pom.xml")


def start(
    context: Context, classpath: str, main: str, *args: str | Path, archive: bool = True
) -> Process:
    java = [*jvm.java(classpath, archive=archive), jvm.LOG4J, "-Dkafka.log.level=INFO"]
    return context.processes.start(main.rpartition(".")[2].lower(), [*java, main, *args])


class Row(NamedTuple):
    partition: int
    key: str
    value: str


class Reader:
    """Follows a topic from its beginning, through restarts of the broker."""

    def __init__(
        self, context: Context, broker: Endpoint, topic: str, isolation: str = "read_committed"
    ) -> None:
        self.process = start(context, self.build(), "Reader", broker.address, topic, isolation)

    @staticmethod
    def build() -> str:
        return with_client("java-4")

    def count(self) -> int:
        return self.process.stdout.count("\n")

    def read_to_end(self) -> list[Row]:
        """Reads up to the high watermark and stops.

        Returns all the records, sorted by partition and then in order of arrival.
        """
        self.process.close_input()
        self.process.wait("the reader to reach the end, which an open transaction prevents")
        fields = (line.split(" ", 2) for line in self.process.lines())
        rows = [Row(int(partition), key, value) for partition, key, value in fields]
        return sorted(rows, key=lambda row: row.partition)
