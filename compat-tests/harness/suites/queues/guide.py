"""docs/queues.md, followed as its reader would. Only the broker's address differs."""

import re

from harness import jvm, toolchain
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.paths import REPOSITORY
from harness.process import wait_while_running

GUIDE = REPOSITORY / "docs" / "queues.md"
PRELUDE = """
set -euo pipefail
ottla() { command "$PROGRAM" "$@" --bootstrap-server "$ADDRESS"; }
"""


def follow(context: Context) -> None:
    """Runs each block of shell, and compares its output with the plain block after it, if any."""
    address = context.broker().address
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", GUIDE.read_text(), re.MULTILINE | re.DOTALL)
    expect(any(not language for language, _ in blocks), "the guide shows no output")
    printed = ""
    for language, text in blocks:
        if language == "sh":
            printed = _run_shell(context, address, text)
        elif not language:
            expect_equal(printed, text, "what the commands printed")

    # The guide ends by resetting the group, so the Java worker gets every job again.
    (source,) = (text for language, text in blocks if language == "java")
    file = context.scratch / "Worker.java"
    file.write_text(source.replace("localhost:9092", address))
    java = [*jvm.java(toolchain.kafka_classpath()), jvm.LOG4J, "-Xmx256M"]
    worker = context.processes.start("worker", [*java, file])
    expected = ["resized a.png", "resized b.png", "rejected broken", "resized c.png"]
    wait_while_running([worker], lambda: len(worker.lines()) >= len(expected), "the jobs", 60)
    expect_equal(worker.lines(), expected, "what the Java worker printed")
    letters = _run_shell(context, address, "ottla consume dlq.jobs --follow --count 2")
    expect_equal(letters, "broken\nbroken\n", "the dead letters")
    worker.kill()


def _run_shell(context: Context, address: str, script: str) -> str:
    env = {"PROGRAM": str(context.ottla), "ADDRESS": address}
    shell = context.processes.start("shell", ["bash", "-c", PRELUDE + script], env)
    shell.finish()
    return shell.stdout
