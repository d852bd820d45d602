"""Builds and starts the programs of the suite. Each one's source describes its use."""

from functools import cache
from pathlib import Path

from harness import jvm, toolchain
from harness.check import Context
from harness.paths import CLIENTS, COMPAT
from harness.process import Process

SOURCES = COMPAT / "queues"


@cache
def build_java() -> str:
    sources = sorted(SOURCES.glob("*.java"))
    return toolchain.java_classes("queues", sources, toolchain.kafka_classpath())


@cache
def build_crowd() -> Path:
    return toolchain.go_program(CLIENTS / "crowd")


def start_java(context: Context, main: str, *args: str | Path) -> Process:
    java = [*jvm.java(build_java()), jvm.LOG4J, "-Xmx256M"]
    return context.processes.start(main.lower(), [*java, main, *args])


JAVA_NEEDS = (build_java, jvm.tool_options)
"""What a check that calls `start_java` lists in its `needs`."""
