"""Starts both brokers for differential/run, which compares their answers to the same requests."""

from collections.abc import Sequence
from functools import partial

from harness.broker import Settings, free_port
from harness.check import Check, Context
from harness.expect import expect
from harness.paths import DIFFERENTIAL
from harness.toolchain import call, kafka_classpath

RUN = DIFFERENTIAL / "run"


def select(names: Sequence[str]) -> list[Check]:
    """One check for all the selected cases, so that Kafka starts once."""
    cases = [] if "differential" in names else [name.partition("/")[2] for name in names]
    known = call([RUN, "--list"]).split()
    for case in cases:
        expect(case in known, f"no check is named differential/{case}: see --list")
    parts = [f"differential/{case}" for case in cases or known]
    run = partial(_compare, cases)
    needs = [kafka_classpath]
    return [Check("differential", run, needs=needs, seconds=1800, parts=parts, ottla_only=True)]


def _compare(cases: Sequence[str], context: Context) -> None:
    command = [str(RUN), "--ottla", _start_ottla(context), "--kafka", _start_kafka(context), *cases]
    process = context.processes.start("differential", command)
    process.follow()
    process.finish()


def _start_ottla(context: Context) -> str:
    listeners, argument = _listeners()
    context.broker({**_read("broker.properties"), "listeners": listeners})
    return argument


def _start_kafka(context: Context) -> str:
    listeners, argument = _listeners()
    controller = f"127.0.0.1:{free_port()}"
    listeners += f",CONTROLLER://{controller}"
    addresses = {
        "listeners": listeners,
        "advertised.listeners": listeners,
        "controller.quorum.bootstrap.servers": controller,
    }
    context.kafka({**_read("broker.properties"), **_read("kafka.properties"), **addresses})
    return argument


def _listeners() -> tuple[str, str]:
    """Two new listeners, as a broker's setting and as an argument of differential/run."""
    plaintext, sasl = free_port(), free_port()
    setting = f"PLAINTEXT://127.0.0.1:{plaintext},SASL_PLAINTEXT://127.0.0.1:{sasl}"
    return setting, f"127.0.0.1:{plaintext},{sasl}"


def _read(name: str) -> Settings:
    lines = map(str.strip, (DIFFERENTIAL / name).read_text().splitlines())
    pairs = (line.split("=", 1) for line in lines if line and not line.startswith("#"))
    return {key.strip(): value.strip() for key, value in pairs}
