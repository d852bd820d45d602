"""The admin client of the product under test, set up by a properties file.

It is Kafka's Java client in a run against Kafka, and `ottla topic list` in a run against ottla.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from harness import jvm, toolchain
from harness.check import Context
from harness.expect import Failure, expect, expect_match, wait_until
from harness.paths import COMPAT
from harness.process import Command, Process


@cache
def build() -> str:
    """Compiles the Java programs of this suite, and returns the class path."""
    sources = sorted((COMPAT / "security").glob("*.java"))
    return toolchain.java_classes("security", sources, toolchain.kafka_classpath())


class AdminClient(ABC):
    @abstractmethod
    def begin(self, address: str, file: Path) -> None:
        """Starts to list the topics, and gives up the previous attempt."""

    @abstractmethod
    def outcome(self) -> str | None:
        """Returns None while the attempt runs, "" if it has succeeded, or else the error."""

    def error(self, address: str, file: Path) -> str:
        """Lists the topics, and returns the error or "" on success."""
        self.begin(address, file)
        wait_until(lambda: self.outcome() is not None, f"the client with {file.name}")
        return self.outcome() or ""

    def expect_accepted(self, address: str, file: Path) -> None:
        error = self.error(address, file)
        expect(not error, f"the client with {file.name} failed: {error}")

    def expect_refused(self, address: str, file: Path, pattern: str) -> None:
        error = self.error(address, file)
        expect(bool(error), f"the client with {file.name} succeeded")
        expect_match(f"(?i){pattern}", error)


class JavaClient(AdminClient):
    """One JVM makes all the attempts. It takes flags from KAFKA_OPTS, as Kafka's tools do."""

    def __init__(
        self, context: Context, env: Mapping[str, str] | None = None, prefix: Command = ()
    ) -> None:
        flags = (env or {}).get("KAFKA_OPTS", "").split()
        command = [*prefix, *jvm.java(build()), jvm.LOG4J, *flags, "Connector"]
        self._process = context.processes.start("connector", command, env)
        self._attempts = 0
        self._file = Path()

    def begin(self, address: str, file: Path) -> None:
        self._attempts += 1
        self._file = file.with_suffix(f".{self._attempts}.java")
        self._file.write_bytes(f"bootstrap.servers={address}\n".encode() + file.read_bytes())
        self._process.write(f"{self._file}\n")

    def outcome(self) -> str | None:
        self._process.expect_running()
        for line in self._process.lines():
            if line.startswith(f"{self._file} "):
                return line.removeprefix(f"{self._file} ").removeprefix("accepted")
        return None


class OttlaClient(AdminClient):
    def __init__(
        self, context: Context, env: Mapping[str, str] | None = None, prefix: Command = ()
    ) -> None:
        self._context = context
        self._env = env
        self._command = [*prefix, context.ottla, "topic", "list"]
        self._process: Process | None = None

    def begin(self, address: str, file: Path) -> None:
        if self._process is not None:
            self._process.kill()
        flags: Command = ["--bootstrap-server", address, "--command-config", file]
        self._process = self._context.processes.start("list", [*self._command, *flags], self._env)

    def outcome(self) -> str | None:
        assert self._process is not None
        if self._process.running:
            return None
        status = self._process.exit_status()
        return f"status {status}: {self._process.stderr}" if status else ""


def own_client(
    context: Context, env: Mapping[str, str] | None = None, prefix: Command = ()
) -> AdminClient:
    return (OttlaClient if tests_ottla(context) else JavaClient)(context, env, prefix)


def tests_ottla(context: Context) -> bool:
    try:
        return context.ottla.is_file()
    except Failure:
        return False
