"""The README's first commands, exactly as they stand. compat-tests/install covers the install."""

import os
import re
import signal
import tempfile
from pathlib import Path

from harness.check import Context
from harness.expect import expect_equal, expect_match
from harness.paths import REPOSITORY
from harness.process import wait_while_running

SHOWN_HOME = "/home/you"


def first_screen(context: Context) -> None:
    """Runs the commands of the README's first screen.

    They use the default ports, so they run in their own network namespace, which needs root.
    """
    text = (REPOSITORY / "README.md").read_text().partition("\n## ")[0]
    blocks = re.findall(r"^```\w*\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    first_terminal, banner, second_terminal, printed = blocks
    install, serve = first_terminal.split("\n", 1)
    expect_match("^cargo install ", install)

    with tempfile.TemporaryDirectory(prefix="ottla-readme-") as folder:
        home = Path(folder).resolve()
        (home / "bin").mkdir()
        (home / "bin" / "ottla").symlink_to(context.ottla)
        (home / "ottla").mkdir()
        path = f"PATH={home}/bin:{os.environ['PATH']}"
        shell = ["env", "-i", "-C", f"{home}/ottla", path, "bash", "-euo", "pipefail", "-c"]
        own_network = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        server = context.processes.start("first-terminal", [*own_network, *shell, serve])
        ready = banner.replace(SHOWN_HOME, str(home))
        wait_while_running([server], lambda: ready in server.stdout, "the README's banner", 30)

        same_network = ["nsenter", "--net", f"--target={server.pid}"]
        user = context.processes.start("second-terminal", [*same_network, *shell, second_terminal])
        user.finish()
        expect_equal(user.stdout, printed, "what the commands printed")
        os.killpg(server.pid, signal.SIGINT)
        server.wait("the broker to stop on Ctrl-C")
