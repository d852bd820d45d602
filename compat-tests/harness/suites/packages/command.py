"""The installed command `ottla` must behave as the program does."""

import signal

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.process import Command, Process, wait_while_running
from harness.suites.packages.projects import Project
from harness.suites.packages.watched import broker_of

AS_ON_A_MAC = (
    "--import=data:text/javascript,Object.defineProperty(process,'platform',{value:'darwin'})"
)


def passes_on_signals_and_status(context: Context, project: Project) -> None:
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        server = _serve(context, project)
        with broker_of(server) as broker:
            server.send_signal(number)
            expect_equal(server.exit_status(), 0, f"the exit status on {number.name}")
            expect(broker.has_exited, f"the broker outlived the command on {number.name}")

    server = _serve(context, project)
    with broker_of(server) as broker:
        address = expect_match(r"Kafka: +(\S+)", server.stdout)[1]
        produce = [str(project.ottla), "produce", "greetings", "-b", address]
        project.start(context, "produce", produce).finish("hello\n")
        consume = project.start(
            context, "consume", [project.ottla, "consume", "greetings", "-b", address]
        )
        consume.finish()
        expect_equal(consume.stdout, "hello\n", "what `ottla consume` printed")
        broker.kill()
        expect_equal(server.exit_status(), -signal.SIGKILL, "the exit status after a crash")

    refused = project.start(context, "refused", [project.ottla, "--no-such-flag"])
    refused.finish(status=2)
    expect_match("--no-such-flag", refused.stderr)


def on_another_platform(context: Context, project: Project) -> None:
    """Both the npm package's command and its module say which platforms there are."""
    commands: list[Command] = [[project.ottla, "--version"], [*project.hold_broker, "{}"]]
    for command in commands:
        process = project.start(context, "on-a-mac", command, {"NODE_OPTIONS": AS_ON_A_MAC})
        process.finish(status=1)
        expect_match(r"has no program for darwin-\w+, only for linux-", process.stderr)


def _serve(context: Context, project: Project) -> Process:
    flags = ["--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0", f"--data-dir={context.scratch}/d"]
    server = project.start(context, "serve", [project.ottla, "serve", *flags])
    wait_while_running([server], lambda: "Kafka:" in server.stdout, "the banner")
    return server
