"""Runs a command on a pseudo-terminal."""

import os
import sys
import termios

from harness.check import Context
from harness.process import Command, wait_while_running

RELAY = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
LOCAL_MODES = 3
"""The index of the local mode flags (c_lflag) in the result of termios.tcgetattr."""


class Terminal:
    def __init__(self, context: Context, command: Command) -> None:
        self._name_file = context.scratch / "terminal"
        naming: Command = ["sh", "-c", 'tty >"$0" && exec "$@"', self._name_file]
        relayed: Command = [sys.executable, "-c", RELAY, *naming, *command]
        self._process = context.processes.start("terminal", relayed)

    def answer(self, question: str, answer: str, hidden: bool = False) -> None:
        """Types `answer` once `question` is shown.

        For `hidden` input it also waits until echo is off, because a program may print its question
        first.
        """

        def asked() -> bool:
            return question in self._process.stdout and self._echoes() != hidden

        wait_while_running([self._process], asked, f"the question {question!r}")
        self._process.write(f"{answer}\n")

    def finish(self) -> str:
        """Requires status 0. Returns all that the terminal showed."""
        self._process.wait("the command on the terminal to end")
        return self._process.stdout

    def _echoes(self) -> bool:
        device = os.open(self._name_file.read_text().strip(), os.O_RDONLY | os.O_NOCTTY)
        try:
            return bool(termios.tcgetattr(device)[LOCAL_MODES] & termios.ECHO)
        finally:
            os.close(device)
