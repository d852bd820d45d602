"""The clients: how each one's driver is built and started, and what the client can do."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

from harness import jvm, toolchain
from harness.login import PLAIN, SCRAM_256, SCRAM_512
from harness.paths import CLIENTS
from harness.process import Command
from harness.segments import CODECS


@dataclass(frozen=True)
class Launch:
    command: Command
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Client:
    name: str
    build: Callable[[], Launch]
    mechanism: str
    """The SASL mechanism with which the client authenticates to a secured cluster."""
    codecs: tuple[str, ...] = CODECS
    transactions: bool = True
    consumer_protocol: bool = False
    admin: bool = True
    """Whether the client has admin calls.

    If not, it relies on automatic topic creation, and cannot list groups.
    """
    sets_timestamps: bool = True


@cache
def _java(profile: str) -> Launch:
    classpath = toolchain.java_program(profile, CLIENTS / "java", profile)
    return Launch([*jvm.java(classpath), "Driver"])


@cache
def _python(name: str) -> Launch:
    python = toolchain.python_environment("python", CLIENTS / "requirements.txt") / "python"
    return Launch([python, CLIENTS / name / "driver.py"], {"PYTHONPATH": str(CLIENTS)})


@cache
def _go(name: str) -> Launch:
    return Launch([toolchain.go_program(CLIENTS / name)])


@cache
def _kafkajs() -> Launch:
    modules = toolchain.node_modules("kafkajs", CLIENTS / "kafkajs", "--omit=dev")
    return Launch(["node", CLIENTS / "kafkajs" / "driver.js"], {"NODE_PATH": str(modules)})


def _kcat() -> Launch:
    toolchain.require("kcat")
    return Launch([sys.executable, CLIENTS / "kcat" / "driver.py"], {"PYTHONPATH": str(CLIENTS)})


JAVA = Client("java-4", partial(_java, "java-4"), SCRAM_512, consumer_protocol=True)
LIBRDKAFKA = Client(
    "confluent-kafka", partial(_python, "confluent-kafka"), SCRAM_256, consumer_protocol=True
)

MATRIX = (
    JAVA,
    Client("java-2", partial(_java, "java-2"), PLAIN),
    LIBRDKAFKA,
    Client("kafka-python", partial(_python, "kafka-python"), SCRAM_512),
    Client("aiokafka", partial(_python, "aiokafka"), SCRAM_256),
    Client("franz-go", partial(_go, "franz-go"), SCRAM_512, consumer_protocol=True),
    Client("sarama", partial(_go, "sarama"), PLAIN),
    Client("kafka-go", partial(_go, "kafka-go"), SCRAM_256, transactions=False),
    Client("kafkajs", _kafkajs, SCRAM_512, codecs=("none", "gzip")),
    Client("kcat", _kcat, PLAIN, transactions=False, admin=False, sets_timestamps=False),
)
