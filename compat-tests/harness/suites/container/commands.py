"""What the image's entry point does with a container's command."""

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.suites.container.engine import Engine, Service, new_engine


def own(context: Context) -> None:
    """Any other program replaces the broker as PID 1, and the health check then fails."""
    with new_engine(context) as engine:
        [container] = engine.run(Service(command=["bash", "-c", "echo pid $$; sleep infinity"]))
        container.wait_for_log("pid 1\n")
        expect(not container.is_healthy(), "the health check passes with no broker")
        [failing] = engine.run(Service("failing", command=["sh", "-c", "exit 7"]))
        expect_equal(failing.process.exit_status(), 7, "the exit status")


def of_ottla(context: Context) -> None:
    """A flag or a subcommand of ottla needs no `ottla` before it."""
    with new_engine(context) as engine:
        expect_match("Usage: ottla", _output(engine, Service(command=["--help"])))
        expect_match(r"^ottla \d", _output(engine, Service(command=["--version"])))
        for command in (["--advertise", "kafka:9092"], ["serve", "--advertise", "kafka:9092"]):
            [broker] = engine.run(Service(command=command))
            broker.wait_until_healthy()
            expect_equal(broker.shell("cat /proc/1/comm"), "ottla\n", "PID 1")
            client = engine.client(engine.bridge.join("sibling"), "kafka:9092")
            expect_equal(client.brokers(), ["kafka:9092"], "what a sibling is told")
            broker.stop()


def entrypoint(context: Context) -> None:
    """A container's own entry point gets the container's command, and never the image's."""
    with new_engine(context) as engine:
        for command, printed in (([], "got\n"), (["--help"], "got --help\n")):
            service = Service(entrypoint=["echo", "got"], command=command)
            expect_equal(_output(engine, service), printed, "what the entry point printed")


def of_debezium(context: Context) -> None:
    """The commands of Debezium's image, which its tutorial runs in containers of their own."""
    with new_engine(context) as engine:
        [broker] = engine.run(Service(command=["start"], environment={"NODE_ID": "1"}))
        broker.wait_until_healthy()

        def tool(*command: str) -> Service:
            return Service("tool", command=command, environment={"KAFKA_BROKER": "kafka:9092"})

        _output(engine, tool("create-topic", "-p", "2", "-c", "compact", "changes"))
        expect_match("^changes$", _output(engine, tool("list-topics")))
        described = broker.shell("kafka-topics --bootstrap-server kafka:9092 --describe")
        expect_match(r"PartitionCount: 2\b.*cleanup\.policy=compact", described)
        client = engine.client(engine.bridge.join("sibling"), "kafka:9092")
        client.start("-P", "-t", "changes", "-K", ":").finish("row:inserted\n")
        [watcher] = engine.run(tool("watch-topic", "-a", "-k", "changes"))
        watcher.wait_for_log("row\tinserted\n")
        broker.stop()


def _output(engine: Engine, service: Service) -> str:
    [container] = engine.run(service)
    container.process.wait(f"{service.name} to finish")
    return container.process.stdout
