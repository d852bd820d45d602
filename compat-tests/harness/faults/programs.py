"""Builds the programs in compat-tests/faults, and gives the commands that start them."""

from functools import cache

from harness import jvm, toolchain
from harness.paths import CLIENTS, COMPAT
from harness.process import Command

SOURCES = COMPAT / "faults"
JAVA_FLAGS = (
    "-Xmx128M",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)


def java(main: str) -> Command:
    return [*jvm.java(build_java()), *JAVA_FLAGS, main]


def librdkafka(script: str) -> Command:
    return [build_python(), SOURCES / script]


@cache
def build_java() -> str:
    client = toolchain.java_program("java-4", CLIENTS / "java", "java-4")
    return toolchain.java_classes("faults", sorted(SOURCES.glob("*.java")), client)


@cache
def build_python() -> str:
    return str(toolchain.python_environment("python", CLIENTS / "requirements.txt") / "python")
