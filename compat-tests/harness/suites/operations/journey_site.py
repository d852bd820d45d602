"""The nodes of the journey, their settings, and the operator's view of them."""

import json
from dataclasses import replace
from typing import Any

from harness.broker import Settings
from harness.check import Context
from harness.cluster import Node, NodeSpec, Quorum
from harness.expect import expect_equal
from harness.login import SCRAM_512, Login
from harness.suites.commands.program import Program, expect_soon
from harness.suites.operations.rolling import (
    ADMIN_PASSWORD,
    OPEN,
    SECURED,
    RollingCluster,
    Stage,
)


class Site:
    """Four nodes for production, and a spare one on which to restore a backup."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._rolling = RollingCluster(context, "SASL_SSL", specs=[NodeSpec()] * 5)
        self.cluster = self._rolling.cluster
        *self.production, self.spare = self.cluster.nodes
        self.voters = self.production[:3]
        """The nodes that `configure` lists in `controller.quorum.voters`."""
        self.stage = Stage([OPEN])
        """What `configure` gives a node."""
        self.admin = Login(self._rolling.trusted, SCRAM_512, "admin", ADMIN_PASSWORD)

    def configure(self, node: Node) -> None:
        listener = f"CONTROLLER_{self.stage.listeners[0]}"
        voters = [f"{each.id}@{self._rolling.address(each, listener)}" for each in self.voters]
        node.settings = self._rolling.settings(node, self.stage)
        node.settings[Quorum.VOTERS.value] = ",".join(voters)

    def configure_first(self, node: Node) -> None:
        """Gives the node a port, and nothing else."""
        node.settings = {"listeners": f"PLAINTEXT://{self._rolling.address(node, OPEN)}"}

    def configure_spare(self) -> None:
        """Gives the spare node production's security, and no cluster settings."""
        settings = self._rolling.settings(self.spare, self.stage)
        settings["listeners"] = f"{SECURED}://{self._rolling.address(self.spare, SECURED)}"
        self.spare.settings = {
            key: value for key, value in settings.items() if not key.startswith("controller.")
        }

    def login(self, user: str, password: str) -> Login:
        return replace(self.admin, user=user, password=password)

    def client(self, login: Login | None, *nodes: Node) -> Settings:
        """librdkafka's settings for `nodes`, or for production. No login means the open port."""
        security = login.librdkafka_settings() if login else {}
        return {"bootstrap.servers": self._bootstrap(login, *nodes), **security}

    def commands(self, login: Login | None, *nodes: Node) -> Program:
        """ottla's commands for `nodes`, or for production. No login means the open port."""
        settings = login.java_settings() if login else {}
        name = f"{login.user}-{login.password}" if login else "open"
        file = self._context.properties(name, settings)
        servers = self._bootstrap(login, *nodes)
        return Program(self._context, "-b", servers, "--command-config", file)

    @property
    def ottla(self) -> Program:
        """The operator's commands for production."""
        return self.commands(self.admin if SECURED in self.stage.listeners else None)

    def problems(self) -> set[str]:
        """The codes of the problems that `cluster check` finds."""
        return {finding["code"] for finding in self._problems()}

    def expect_clean(self, when: str) -> None:
        none: list[dict[str, Any]] = []
        expect_soon(self._problems, none, f"a clean `cluster check` {when}")

    def expect_problem(self, code: str) -> None:
        expect_soon(lambda: code in self.problems(), True, f"`cluster check` to report {code}")

    def expect_members(self, nodes: list[Node]) -> None:
        """Requires that exactly these nodes are registered, and that they are the voters."""

        def members() -> list[list[int]]:
            status = self.ottla.json("cluster", "status")
            return [sorted(each["id"] for each in status[key]) for key in ("nodes", "voters")]

        expect_soon(members, [sorted(node.id for node in nodes)] * 2, "the nodes and the voters")

    def _problems(self) -> list[dict[str, Any]]:
        self.cluster.expect_running()
        check = self.ottla.start("cluster", "check", "--json")
        status = check.exit_status()
        findings = json.loads(check.stdout)["findings"]
        problems = [finding for finding in findings if finding["severity"] == "problem"]
        expect_equal(status, int(bool(problems)), f"the exit status of a check with {problems}")
        return problems

    def _bootstrap(self, login: Login | None, *nodes: Node) -> str:
        listener = SECURED if login else OPEN
        return ",".join(self._rolling.address(node, listener) for node in nodes or self.production)
