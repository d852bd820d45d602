"""Child processes whose output is kept in files, and which never outlive their check."""

import math
import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.expect import Failure, expect, wait_until

Command = Sequence[str | Path]


class Process:
    """A running command. Its input is a pipe, and its output goes to STEM.out and STEM.err."""

    def __init__(self, stem: Path, command: Command, env: Mapping[str, str]) -> None:
        self.name = stem.name
        self._out = Path(f"{stem}.out")
        self._err = Path(f"{stem}.err")
        Path(f"{stem}.cmd").write_text(shlex.join(map(str, command)) + "\n")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env={**os.environ, **env},
                process_group=0,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def lines(self) -> list[str]:
        """The complete lines of standard output so far."""
        return self.stdout.split("\n")[:-1]

    def expect_running(self) -> None:
        expect(self.running, f"{self.name} exited early with status {self._child.returncode}")

    def write(self, text: str) -> None:
        assert self._child.stdin is not None
        self._child.stdin.write(text.encode())
        self._child.stdin.flush()

    def close_input(self) -> None:
        assert self._child.stdin is not None
        with suppress(BrokenPipeError):
            self._child.stdin.close()

    def wait(self, what: str) -> None:
        """Waits for an exit with status 0. `what` describes the wait, should it fail."""
        wait_until(lambda: not self.running, what)
        self._expect_status(0)

    def finish(self, stdin: str = "", status: int = 0) -> None:
        """Writes and closes the input, then waits for the process to exit with `status`."""
        self._child.communicate(stdin.encode())
        self._expect_status(status)

    def _expect_status(self, status: int) -> None:
        actual = self._child.returncode
        expect(actual == status, f"{self.name} exited with status {actual}, not {status}")

    def follow(self, on_line: Callable[[str], None] = lambda _: None) -> None:
        """Copies the output to ours as it is written, until the process exits.

        `on_line` is called with each complete line of standard output, after it has been copied.
        """
        unfinished_line = ""
        with self._out.open(errors="replace") as out, self._err.open(errors="replace") as err:

            def copied_all() -> bool:
                nonlocal unfinished_line
                exited = not self.running
                text = out.read()
                print(text, err.read(), sep="", end="", flush=True)
                *lines, unfinished_line = (unfinished_line + text).split("\n")
                for line in lines:
                    on_line(line)
                return exited

            wait_until(copied_all, f"{self.name} to exit", seconds=math.inf)

    def send_signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def terminate(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.exit_status()

    def exit_status(self) -> int:
        """Waits for the exit."""
        wait_until(lambda: not self.running, f"{self.name} to exit")
        return self._child.returncode

    def kill(self) -> None:
        """Sends SIGKILL to the process and to what it started."""
        if self.running:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        self.close_input()

    def tail(self) -> str:
        streams = ((self._out, self.stdout), (self._err, self.stderr))
        return "".join(
            f"--- {path.name}\n" + "".join(f"{line[:240]}\n" for line in text.splitlines()[-15:])
            for path, text in streams
            if text
        )


def wait_while_running(
    processes: Sequence[Process], condition: Callable[[], bool], what: str, seconds: float = 90
) -> None:
    """Waits for `condition`, but fails at once if one of `processes` exits meanwhile."""

    def holds() -> bool:
        for process in processes:
            process.expect_running()
        return condition()

    wait_until(holds, what, seconds)


class Processes:
    """Owns the processes of one check, and numbers their logs in the order of starting."""

    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        self._started: list[Process] = []

    def start(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> Process:
        stem = self._logs / f"{len(self._started) + 1:02}-{name}"
        try:
            process = Process(stem, command, env or {})
        except OSError as error:
            raise Failure(f"cannot start {command[0]}: {error.strerror}") from error
        self._started.append(process)
        return process

    def tails(self) -> str:
        """The end of the output of the last two processes, and of any that still run."""
        last = self._started[-2:]
        return "".join(each.tail() for each in self._started if each.running or each in last)

    def kill_all(self) -> None:
        for process in reversed(self._started):
            process.kill()
