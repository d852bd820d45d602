"""Set-ups written for Kafka's images, from compat-tests/container/*.toml.

A fixture's tables are:

- [services.NAME]: the nodes. [environment] holds the variables that they have in common.
- [before.NAME]: containers that run one after the other before the nodes start.
- [jobs.NAME]: set-up containers that start with the nodes, without waiting for them.
- [serves] or [stops]: what must then happen.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.certificates import lasting_authority
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.login import Login
from harness.secured import SECRET
from harness.suites.container.engine import (
    TOPIC,
    Client,
    Container,
    Engine,
    Service,
    Volume,
    new_engine,
)


@dataclass(frozen=True)
class Serves:
    """A fixture's [serves] table."""

    data: str
    """The data directory that the node must use."""
    host: Sequence[str] = ()
    """The broker addresses that a client on the host must be given.

    It bootstraps from the first.
    """
    sibling: Sequence[str] = ()
    """The broker addresses that a client in another container must be given."""
    log: Sequence[str] = ()
    """Text that the container must log as it starts."""
    topics: Sequence[str] = ()
    """The topics that must exist once the nodes are ready and the jobs have ended."""
    login: Mapping[str, str] | None = None
    """The clients' mechanism, user and password. A wrong password must be refused."""
    tls: bool = True
    """Whether the login is over TLS."""
    replaceable: bool = True
    """Whether PID 1 obeys the stop signal, and a new container on its volumes has the records."""


@dataclass(frozen=True)
class Stops:
    """A fixture's [stops] table: the exit status and logged remedy of each of its containers."""

    status: int
    remedy: str


@dataclass(frozen=True)
class Job:
    """A container that must exit with status 0."""

    service: Service
    prints: Sequence[str]
    """Patterns that its standard output must match."""

    def expect_success(self, container: Container) -> None:
        container.process.wait(f"{self.service.name} to finish")
        for pattern in self.prints:
            expect_match(pattern, container.process.stdout)


def run_fixture(path: Path, context: Context) -> None:
    fixture = tomllib.loads(path.read_text())
    common = fixture.get("environment", {})
    services = [_service(name, table, common) for name, table in fixture["services"].items()]
    with new_engine(context) as engine:
        for job in _jobs(fixture.get("before", {})):
            job.expect_success(*engine.run(job.service))
        if "stops" in fixture:
            _expect_stop(engine, services, Stops(**fixture["stops"]))
        else:
            _expect_service(
                engine, services, _jobs(fixture.get("jobs", {})), Serves(**fixture["serves"])
            )


def _service(name: str, table: dict[str, Any], environment: dict[str, str]) -> Service:
    table["environment"] = environment | table.get("environment", {})
    table["volumes"] = {key: Volume(**each) for key, each in table.get("volumes", {}).items()}
    return Service(table.pop("hostname", name), **table)


def _jobs(tables: Mapping[str, dict[str, Any]]) -> list[Job]:
    prints = {name: table.pop("prints", ()) for name, table in tables.items()}
    return [Job(_service(name, table, {}), prints[name]) for name, table in tables.items()]


def _expect_stop(engine: Engine, services: Sequence[Service], stops: Stops) -> None:
    for container in engine.run(*services):
        expect_equal(container.process.exit_status(), stops.status, "the exit status")
        expect_match(re.escape(stops.remedy), container.log)


def _expect_service(
    engine: Engine, services: Sequence[Service], jobs: Sequence[Job], serves: Serves
) -> None:
    # The jobs start first, so that they meet a broker that is not listening yet.
    for service in services:
        engine.bridge.join(service.name)
    running = [(job, engine.run(job.service)[0]) for job in jobs]
    containers = _start(engine, services, serves)
    for job, container in running:
        job.expect_success(container)
    login = _login(serves)
    records = []
    clients = []
    for place, brokers in (("host", serves.host), ("sibling", serves.sibling)):
        if not brokers:
            continue
        machine = engine.bridge.host if place == "host" else engine.bridge.join(place)
        if login:
            _expect_refusal(engine.client(machine, brokers[0], login | {"sasl.password": "wrong"}))
        client = engine.client(machine, brokers[0], login)
        expect_equal(client.brokers(), sorted(brokers), f"the brokers, seen from the {place}")
        if serves.topics:
            listing = client.start("-L")
            listing.finish()
            for topic in serves.topics:
                expect_match(f'topic "{topic}" with [1-9]', listing.stdout)
        records.append(f"from-the-{place}")
        client.produce(records[-1])
        expect_equal(client.consume(), records, f"the records, read from the {place}")
        clients.append(client)
    expect(bool(clients), "the fixture names no brokers")
    expect(not any(SECRET in each.log for each in containers), "a password is in the log")

    if serves.replaceable:
        for container in containers:
            container.stop()
        containers = _start(engine, services, serves)
        expect_equal(clients[0].consume(), records, "the records in the new container")
        for container in containers:
            container.stop()


def _login(serves: Serves) -> dict[str, str]:
    if serves.login is None:
        return {}
    settings = Login(lasting_authority().certificate, **serves.login).librdkafka_settings()
    return settings if serves.tls else settings | {"security.protocol": "SASL_PLAINTEXT"}


def _expect_refusal(client: Client) -> None:
    producer = client.start("-P", "-t", TOPIC)
    producer.finish("refused\n", status=1)
    expect_match("SASL authentication error", producer.stderr)


def _start(engine: Engine, services: Sequence[Service], serves: Serves) -> list[Container]:
    containers = engine.run(*services)
    for container in containers:
        for text in serves.log:
            container.wait_for_log(text)
        container.wait_until_healthy()
        # In a cluster, the image's check also passes while the quorum forms.
        container.wait_for_shell("ottla health")
        for script in container.service.health_checks:
            container.shell(script)
        container.shell(f"test -f {serves.data}/meta.properties")
    return containers
