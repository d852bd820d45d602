"""Set-ups written for Kafka's images, from compat-tests/container/*.toml."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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
    """The topics that must exist once the container is healthy."""
    login: Mapping[str, str] | None = None
    """The clients' mechanism, user and password, over TLS. A wrong password must be refused."""
    replaceable: bool = True
    """Whether PID 1 obeys the stop signal, and a new container on its volumes has the records."""


@dataclass(frozen=True)
class Stops:
    """A fixture's [stops] table: the exit status and logged remedy of each of its containers."""

    status: int
    remedy: str


def run_fixture(path: Path, context: Context) -> None:
    fixture = tomllib.loads(path.read_text())
    services = []
    for name, table in fixture["services"].items():
        table["environment"] = fixture.get("environment", {}) | table.get("environment", {})
        table["volumes"] = {key: Volume(**each) for key, each in table.get("volumes", {}).items()}
        services.append(Service(name, **table))
    with new_engine(context) as engine:
        if "stops" in fixture:
            _expect_stop(engine, services, Stops(**fixture["stops"]))
        else:
            _expect_service(engine, services, Serves(**fixture["serves"]))


def _expect_stop(engine: Engine, services: Sequence[Service], stops: Stops) -> None:
    for container in engine.run(*services):
        expect_equal(container.process.exit_status(), stops.status, "the exit status")
        expect_match(re.escape(stops.remedy), container.log)


def _expect_service(engine: Engine, services: Sequence[Service], serves: Serves) -> None:
    containers = _start(engine, services, serves)
    login = Login(lasting_authority().certificate, **serves.login) if serves.login else None
    records = []
    clients = []
    for place, brokers in (("host", serves.host), ("sibling", serves.sibling)):
        if not brokers:
            continue
        machine = engine.bridge.host if place == "host" else engine.bridge.join(place)
        if login is not None:
            _expect_refusal(engine.client(machine, brokers[0], replace(login, password="wrong")))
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
        for script in [*container.service.health_checks, f"test -f {serves.data}/meta.properties"]:
            container.shell(script)
    return containers
