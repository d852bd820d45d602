"""Runs programs/usual_test.py, a real client that does what a usual test does."""

from harness.broker import Settings
from harness.check import Context
from harness.paths import CLIENTS
from harness.suites.packages.projects import PROGRAMS
from harness.toolchain import python_environment


def run(context: Context, address: str, settings: Settings | None = None) -> None:
    python = python_environment("python", CLIENTS / "requirements.txt") / "python"
    pairs = map("=".join, {"bootstrap.servers": address, **(settings or {})}.items())
    context.processes.start("traffic", [python, PROGRAMS / "usual_test.py", *pairs]).finish()
