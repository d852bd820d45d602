"""What clients and operators do during an upgrade, all of which must be there afterwards."""

from collections import Counter
from functools import cache, partial

from harness import programs, toolchain
from harness.check import Context
from harness.cluster import Cluster, Node
from harness.expect import expect_equal
from harness.metadata import partitions
from harness.paths import CLIENTS, COMPAT
from harness.process import wait_while_running
from harness.suites.cluster.load import Load
from harness.suites.commands.program import Program, expect_soon

LOADED_TOPIC = "loaded"
LOADED_PARTITIONS = 6
TRANSACTED = "transacted"
"""The topic, transactional id and group of the transactional producer."""
TRANSACTED_PARTITIONS = 3
TRANSACTIONS_IN_A_STEP = 4
"""How many transactions each step waits for, which is enough to include a commit and an abort."""


@cache
def build_transactor() -> str:
    """Builds the transactional producer.

    It is in Java, because librdkafka can hang in sending offsets when their coordinator stops.
    """
    client = toolchain.java_program("java-4", CLIENTS / "java", "java-4")
    return toolchain.java_classes("upgrade", [COMPAT / "upgrade" / "Transact.java"], client)


class Traffic:
    """Two idempotent producers, a group of each protocol, and a transactional producer."""

    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._program = Program(context, "--bootstrap-server", cluster.address)
        count = str(TRANSACTED_PARTITIONS)
        self._program.run("topic", "create", TRANSACTED, "--partitions", count)
        arguments = cluster.address, TRANSACTED, count
        self._transactor = programs.start(context, build_transactor(), "Transact", *arguments)
        modes = "default", "consumer-protocol"
        self._load = Load(context, cluster, LOADED_TOPIC, LOADED_PARTITIONS, modes)

    def expect_progress(self, when: str) -> None:
        transactor = self._transactor
        goal = len(transactor.lines()) + TRANSACTIONS_IN_A_STEP
        self._load.expect_progress(when)
        what = f"transactions {when}"
        wait_while_running([transactor], lambda: len(transactor.lines()) >= goal, what)

    def finish(self) -> None:
        """Requires each acknowledged record once and in order, in the groups and in the log."""
        self._transactor.finish()
        acknowledged = [
            (r.partition, r.offset, r.key, r.value) for r in sorted(self._load.finish())
        ]
        stored = [
            (record["partition"], record["offset"], record["key"], record["value"])
            for record in self._program.records(LOADED_TOPIC)
        ]
        expect_equal(stored, acknowledged, f"the records of {LOADED_TOPIC}")
        self._expect_transactions()

    def _expect_transactions(self) -> None:
        outcomes = [line.split() for line in self._transactor.lines()]
        committed = [number for outcome, number in outcomes if outcome == "committed"]
        everything = [number for _, number in outcomes]
        for partition in range(TRANSACTED_PARTITIONS):
            read = partial(self._program.values, TRANSACTED, "--partition", str(partition))
            name = f"{TRANSACTED}-{partition}"
            expect_soon(partial(read, "--read-committed"), committed, f"the commits in {name}")
            expect_equal(read(), everything, f"all records of {name}")

        def group_offsets() -> list[int]:
            group = self._program.json("group", "describe", TRANSACTED)
            return [each["committed"] for each in group["offsets"]]

        expect_soon(group_offsets, [int(committed[-1]) + 1], "the transactions' offset")


class Changes:
    """Changes topics, settings and users, so that each program reads the other's metadata."""

    KEPT = 3
    """How many steps a topic lasts before it is deleted."""

    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._cluster = cluster
        self._program = Program(context, "--bootstrap-server", cluster.address)
        self._step = 0
        self._partition_counts: dict[str, int] = {}
        self._settings: dict[str, dict[str, str]] = {}
        self._users: list[str] = []

    def make(self) -> None:
        """Makes one step of changes.

        All nodes must be up, since a new topic gets three replicas.
        """
        self._step += 1
        if self._partition_counts:
            self._alter(f"step-{self._step - 1}")
        if len(self._partition_counts) == self.KEPT:
            oldest = next(iter(self._partition_counts))
            self._program.run("topic", "delete", oldest)
            del self._partition_counts[oldest], self._settings[oldest]
        name = f"step-{self._step}"
        self._program.run("topic", "create", name, "--config", "retention.ms=-1")
        self._partition_counts[name] = 1
        self._settings[name] = {"retention.ms": "-1"}
        self._program.run("user", "create", name, stdin="secret\n")
        self._users.append(name)
        self.expect_all_there()

    def expect_all_there(self) -> None:
        for node in self._cluster.running:
            what = f"the topics that {node.name} lists"
            expect_soon(partial(_partition_counts, node), self._partition_counts, what)
        expect_soon(self._described_settings, self._settings, "the topics' settings")
        expect_soon(self._listed_users, sorted(self._users), "the users")

    def _alter(self, topic: str) -> None:
        size = str(1_000_000 + self._step)
        settings = "--config", f"retention.bytes={size}", "--delete-config", "retention.ms"
        self._program.run("topic", "alter", topic, "--partitions", "2", *settings)
        self._partition_counts[topic] = 2
        self._settings[topic] = {"retention.bytes": size}

    def _described_settings(self) -> dict[str, dict[str, str]]:
        described = self._program.json("topic", "describe", *self._settings)
        return {topic["name"]: topic["configs"] for topic in described}

    def _listed_users(self) -> list[str]:
        return sorted(user["name"] for user in self._program.json("user", "list"))


def _partition_counts(node: Node) -> dict[str, int]:
    return dict(Counter(each.topic for each in partitions(node) if each.topic.startswith("step-")))
