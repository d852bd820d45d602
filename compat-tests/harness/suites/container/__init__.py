"""The container image: its contents, set-ups written for Kafka's images, and Docker's network."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.expect import expect_equal
from harness.suites.container import addresses, commands, image, swarm
from harness.suites.container.engine import FIXTURES, Service, new_engine
from harness.suites.container.fixtures import run_fixture

PROBES = [
    "nc -z localhost {port}",
    "nc -vz -w 2 kafka {port}",
    "nc 127.0.0.1 {port} -zw2",
    "nc localhost {port} </dev/null",
    "timeout -s KILL 5s nc -z localhost {port}",
    "bash -c '</dev/tcp/localhost/{port}'",
    "timeout 5 bash -c 'echo >/dev/tcp/127.0.0.1/{port}'",
    "kafka-topics --bootstrap-server localhost:{port} --list",
]
TOPIC_TOOLS = [
    "kafka-topics.sh",
    "/bin/kafka-topics",
    "/usr/bin/kafka-topics",
    "/opt/kafka/bin/kafka-topics.sh",
    "/opt/bitnami/kafka/bin/kafka-topics.sh",
]


def checks() -> list[Check]:
    runs: dict[str, Callable[[Context], None]] = {
        "size": image.size,
        "defaults": defaults,
        "commands/own": commands.own,
        "commands/ottla": commands.of_ottla,
        "commands/entrypoint": commands.entrypoint,
        "commands/debezium": commands.of_debezium,
        "swarm": swarm.forms,
        "addresses/same-port": addresses.same_port,
        "addresses/remapped-port": addresses.remapped_port,
        "addresses/remote-host": addresses.remote_host,
        "addresses/two-listeners": addresses.two_listeners,
    }
    for path in sorted(FIXTURES.glob("*.toml")):
        runs[f"fixtures/{path.stem}"] = partial(run_fixture, path)
    return [Check(f"container/{name}", run, ottla_only=True) for name, run in runs.items()]


def defaults(context: Context) -> None:
    """The image's own command, user, health check and stop signal, and its tools."""
    with new_engine(context) as engine:
        [broker] = engine.run(Service())
        broker.wait_until_healthy()
        facts = broker.shell("cat /proc/1/comm; stat -c %u:%g /proc/1; stat -c %a /tmp").split()
        expect_equal(facts, ["ottla", "1000:0", "1777"], "PID 1, its user and the mode of /tmp")
        broker.shell("wget -qO- http://kafka:9404/metrics | grep ^ottla_")
        for probe in PROBES:
            broker.shell(probe.format(port=9092))
            broker.shell(probe.format(port=9), status=1)
        create = "--bootstrap-server kafka:9092 --create --if-not-exists --topic orders"
        printed = [broker.shell(f"{tool} {create}") for tool in TOPIC_TOOLS]
        expect_equal("".join(printed), "Created topic orders.\n", "what kafka-topics printed")
        broker.stop()
