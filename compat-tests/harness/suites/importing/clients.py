"""Steers the clients that live through a migration: the program in client/, and a Java producer."""

import json
from typing import Any

from harness import programs
from harness.check import Context
from harness.cluster import Cluster
from harness.expect import expect_equal
from harness.faults.programs import build_python
from harness.paths import COMPAT
from harness.process import Process, wait_while_running

Survey = dict[str, object]


class Clients:
    def __init__(self, context: Context, cluster: Cluster, release: str) -> None:
        listeners = cluster.brokers[0].settings["listeners"].split(",")
        sasl = listeners[1].partition("://")[2]
        command = [build_python(), "-m", f"{__package__}.client", cluster.address, sasl, release]
        self._python = context.processes.start("clients", command, {"PYTHONPATH": str(COMPAT)})
        arguments = cluster.address, "java", "900000"
        self._java = programs.start(context, build_java(), "Transactor", *arguments)

    def step(self, name: str) -> Any:
        """Runs one of the steps in client/__main__.py, and returns its result."""
        return json.loads(_ask(self._python, name))

    def survey(self) -> Survey:
        return dict(self.step("survey"))

    def java(self, *calls: str) -> None:
        """Has the Java producer make these calls.

        On Kafka 4 it uses transaction version 2 (KIP-890), which librdkafka lacks.
        """
        for call in calls:
            expect_equal(_ask(self._java, call), "ok", f"the Java producer's answer to {call!r}")


def build_java() -> str:
    return programs.with_client("java-4")


def expect_same(found: Survey, expected: Survey, where: str) -> None:
    for subject, facts in expected.items():
        expect_equal(found[subject], facts, f"{subject} {where}")


def settled(survey: Survey) -> Survey:
    """Drops the parts of a survey that can change as clients time out or coordinators load."""
    moving = "group members", "producers", "transactions", "committed records", "log bounds"
    return {subject: facts for subject, facts in survey.items() if subject not in moving}


def _ask(process: Process, line: str) -> str:
    answered = len(process.lines())
    process.write(f"{line}\n")
    wait_while_running([process], lambda: len(process.lines()) > answered, f"{line!r}", 180)
    return process.lines()[answered]
