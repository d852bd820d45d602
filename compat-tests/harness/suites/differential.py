"""Starts both brokers for differential/run, which compares their answers to the same requests."""

from collections.abc import Sequence
from functools import partial

from harness.broker import Settings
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
    return [Check("differential", run, needs=[kafka_classpath], seconds=1800, parts=parts)]


def _compare(cases: Sequence[str], context: Context) -> None:
    settings = _settings()
    tested, reference = context.broker(settings), context.kafka(settings)
    command = [str(RUN), "--ottla", tested.address, "--kafka", reference.address, *cases]
    process = context.processes.start("differential", command)
    process.follow()
    process.finish()


def _settings() -> Settings:
    lines = map(str.strip, (DIFFERENTIAL / "broker.properties").read_text().splitlines())
    pairs = (line.split("=", 1) for line in lines if line and not line.startswith("#"))
    return {key.strip(): value.strip() for key, value in pairs}
