"""An ottla that is configured only by a file and its environment, in its own directory."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.broker import Ottla, Settings, free_port
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.process import Command, Process

BAD_SETTINGS = 2


class Configured(Ottla):
    def __init__(self, context: Context, settings: Settings, environment: Settings) -> None:
        self.folder = context.scratch / "working"
        """The broker's working directory, where an unresolved path would be created."""
        self.folder.mkdir(exist_ok=True)
        super().__init__(context.ottla, context.processes, self.folder, {})
        addresses = {
            "listeners": f"CLIENT://{self.address}",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT",
            "http.listen": f"127.0.0.1:{free_port()}",
        }
        self._file = context.properties(f"server-{self.port}", {**addresses, **settings})
        variables = map("=".join, environment.items())
        self._program: Command = ["env", "-C", self.folder, *variables, context.ottla]

    def _command(self) -> Command:
        return [*self._program, "serve", "--config", self._file]

    @contextmanager
    def serving(self) -> Iterator[Process]:
        self.start()
        yield self.process
        self.stop()

    def config_check(self, status: int = 0) -> str:
        """Runs `ottla config check`, and returns its standard output and standard error."""
        command = [*self._program, "config", "check", "--config", self._file]
        process = self._processes.start("config-check", command)
        process.finish(status=status)
        return process.stdout + process.stderr

    def expect_refusal(self, pattern: str) -> None:
        """Requires that `config check` and `serve` both exit with 2, and print `pattern`."""
        expect_match(pattern, self.config_check(BAD_SETTINGS))
        self.launch()
        process = self.process
        wait_until(lambda: not process.running or self.is_ready(), "the start to end")
        expect(not process.running, "the broker started")
        expect_equal(process.exit_status(), BAD_SETTINGS, "the exit status of the start")
        expect_match(pattern, self.expect_exit())
