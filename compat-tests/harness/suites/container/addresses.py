"""Which address a single node gives to clients behind Docker's bridge and port mapping."""

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.container.bridge import HOST_ADDRESS
from harness.suites.container.engine import TOPIC, Client, Container, Service, new_engine

HINT = "--advertise"
TWO_LISTENERS = {
    "KAFKA_LISTENERS": "HOST://:9092,DOCKER://:29092",
    "KAFKA_ADVERTISED_LISTENERS": "HOST://localhost:9092,DOCKER://host.docker.internal:29092",
    "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "HOST:PLAINTEXT,DOCKER:PLAINTEXT",
}


def same_port(context: Context) -> None:
    """`docker run -p 9092:9092`, with no setting, serves the host and other containers."""
    with new_engine(context) as engine:
        [broker] = engine.run(Service(ports=["9092:9092"]))
        broker.wait_until_healthy()
        host = engine.client(engine.bridge.host, "127.0.0.1:9092")
        sibling = engine.client(engine.bridge.join("sibling"), "kafka:9092")
        own_address = engine.bridge.join("kafka").address
        expect_equal(host.brokers(), ["localhost:9092"], "what the host is told")
        expect_equal(sibling.brokers(), [f"{own_address}:9092"], "what a sibling is told")
        host.produce("one")
        sibling.produce("two")
        for client in (host, sibling):
            expect_equal(client.consume(), ["one", "two"], "the records")
        expect(HINT not in broker.log, "clients that work caused the hint")
        broker.stop()


def remapped_port(context: Context) -> None:
    _needs_advertise(context, "localhost:19092", "19092:9092", remote=False)


def remote_host(context: Context) -> None:
    _needs_advertise(context, f"{HOST_ADDRESS}:9092", "9092:9092", remote=True)


def two_listeners(context: Context) -> None:
    """A container that comes through the host's port needs a listener of its own."""
    with new_engine(context) as engine:
        other = engine.bridge.join("other")
        [broker] = engine.run(Service(ports=["9092:9092", "29092:29092"]))
        broker.wait_until_healthy()
        told = engine.client(other, "host.docker.internal:9092").brokers()
        expect_equal(told, ["localhost:9092"], "what one listener tells such a container")
        broker.stop()

        [broker] = engine.run(Service(environment=TWO_LISTENERS))
        broker.wait_until_healthy()
        records = []
        for machine, bootstrap, address in (
            (engine.bridge.host, "localhost:9092", "localhost:9092"),
            (other, "kafka:29092", "host.docker.internal:29092"),
            (other, "host.docker.internal:29092", "host.docker.internal:29092"),
        ):
            client = engine.client(machine, bootstrap)
            expect_equal(client.brokers(), [address], f"what a client of {bootstrap} is told")
            records.append(bootstrap)
            client.produce(bootstrap)
            expect_equal(client.consume(), records, f"the records, read through {bootstrap}")
        broker.stop()


def _needs_advertise(context: Context, address: str, mapping: str, *, remote: bool) -> None:
    with new_engine(context) as engine:
        [broker] = engine.run(Service(ports=[mapping]))
        broker.wait_until_healthy()
        client = engine.client(engine.bridge.remote() if remote else engine.bridge.host, address)
        _expect_hint(client, broker)
        broker.stop()

        [broker] = engine.run(Service(command=["ottla", "--advertise", address]))
        broker.wait_until_healthy()
        expect_equal(client.brokers(), [address], "what the client is told")
        client.produce("delivered")
        expect_equal(client.consume(), ["delivered"], "the records")
        broker.stop()


def _expect_hint(client: Client, broker: Container) -> None:
    expect(HINT not in broker.log, "the hint came before any client")
    # A faster refresh than the default only shortens the wait.
    refresh = ["-X", "topic.metadata.refresh.interval.ms=200"]
    producer = client.start("-P", "-t", TOPIC, "-p", "0", *refresh)
    producer.write("undeliverable\n")
    producer.close_input()
    broker.wait_for_log(HINT)
    producer.expect_running()
    producer.kill()
