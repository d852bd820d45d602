"""A container without `log.dirs`, whose volume is where another Kafka image keeps its data."""

import re

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.container.engine import Client, Container, Engine, Service, Volume, new_engine

USUAL = "/var/lib/kafka/data"
OTHER_DEFAULTS = ("/tmp/kafka-logs", "/tmp/kraft-combined-logs")
PORTS = ("9092:9092",)


def at_another_default(path: str, context: Context) -> None:
    """A volume at another image's default path is used, so the records outlive the container."""
    with new_engine(context) as engine:
        service = Service(ports=PORTS, volumes={path: _named_volume(engine, path)})
        container = _start(engine, service)
        _client(engine).produce("kept")
        container.shell(f"test -f {path}/meta.properties")
        container.stop()
        engine.remove_anonymous_volumes(service)
        container = _start(engine, service)
        expect_equal(_client(engine).consume(), ["kept"], "the records in a new container")
        container.stop()


def beside_data_at_the_usual_path(context: Context) -> None:
    """Data at the usual path wins over a volume at another default path.

    An earlier release ignored that volume, so switching to it in an upgrade would hide the data.
    """
    other = OTHER_DEFAULTS[0]
    with new_engine(context) as engine:
        container = _start(engine, Service(ports=PORTS))
        _client(engine).produce("kept")
        container.stop()
        expect_equal(_warnings(container, USUAL), [], "the warnings with no other volume")
        container = _start(engine, Service(ports=PORTS, volumes={other: Volume(owner="1000:0")}))
        expect_equal(_client(engine).consume(), ["kept"], "the records")
        expect_equal(container.shell(f"ls -A {other}"), "", "the files in the other volume")
        expect(bool(_warnings(container, other)), f"no warning names {other}")
        container.stop()


def at_the_parent_of_the_usual_path(context: Context) -> None:
    """A volume at /var/lib/kafka causes a warning, as the image's own volume hides its data/."""
    with new_engine(context) as engine:
        container = _start(engine, Service(volumes={"/var/lib/kafka": Volume(owner="1000:0")}))
        expect(bool(_warnings(container, USUAL)), f"no warning names {USUAL}")
        container.stop()


def _named_volume(engine: Engine, path: str) -> Volume:
    """Returns a new named volume as Docker creates it.

    It takes the mode of the image's directory, and only root can write to it if the image has none.
    """
    directory = engine.image.root / path.lstrip("/")
    return Volume(mode=directory.stat().st_mode) if directory.exists() else Volume()


def _start(engine: Engine, service: Service) -> Container:
    [container] = engine.run(service)
    container.wait_until_healthy()
    return container


def _client(engine: Engine) -> Client:
    return engine.client(engine.bridge.host, "localhost:9092")


def _warnings(container: Container, path: str) -> list[str]:
    return re.findall(rf"(?im)^.*warn.*{re.escape(path)}.*$", container.log)
