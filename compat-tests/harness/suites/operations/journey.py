"""The life of a cluster, from one open node to a disaster and back, with only ottla's commands.

An application runs all the while, and every record that is acknowledged to it is accounted for.
"""

import random
import time
from dataclasses import replace

from harness.check import Check, Context
from harness.cluster import Node
from harness.expect import expect, expect_equal
from harness.faults.programs import build_python
from harness.suites.commands.program import Program, as_lines, expect_soon
from harness.suites.disks.server import report
from harness.suites.operations.journey_load import (
    COPIER,
    PARTITIONS,
    SOURCE,
    TARGET,
    Application,
    by_writer,
    expect_prefix,
)
from harness.suites.operations.journey_site import Site
from harness.suites.operations.rolling import (
    AUTHORIZER,
    NODE_LOGIN,
    OPEN,
    SECURED,
    Stage,
)

TO_THE_END = ("--execute", "--wait")
ARCHIVE = "archive"
"""A topic that is written once, so that moves and backups have some bytes to copy."""
ARCHIVED = [f"{number:06}".ljust(1000, "x") for number in range(3000)]
CACHE = "cache"
"""A topic with one replica, of which the disaster must lose a part."""
ENFORCING = {**AUTHORIZER, "super.users": "User:admin;User:node"}


def checks() -> list[Check]:
    return [Check("operations/journey", _travel, [build_python], seconds=600, ottla_only=True)]


def _travel(context: Context) -> None:
    journey = Journey(context)
    steps = (
        journey.start_one_open_node,
        journey.grow_to_three,
        journey.secure,
        journey.add_a_fourth_and_balance,
        journey.replace_a_dead_voter,
        journey.rotate_the_clients_password,
        journey.rotate_the_nodes_password,
        journey.back_up_and_restore,
        journey.lose_two_disks_and_recover,
        journey.grow_again,
    )
    for step in steps:
        name = step.__name__.replace("_", " ")
        began = time.monotonic()
        step()
        journey.site.expect_clean(f"after the step: {name}")
        journey.application.expect_progress(f"after the step: {name}")
        report(f"{name}: {time.monotonic() - began:.1f} s")
    journey.account_for_every_record()
    journey.site.cluster.stop()


class Journey:
    def __init__(self, context: Context) -> None:
        self.site = Site(context)
        self.application = Application(context)
        self._context = context
        self._offline = Program(context)
        self._chance = random.Random(context.seed)
        self._shop = self.site.login("shop", "first-shop-secret")
        self._restored: list[str] = []

    def start_one_open_node(self) -> None:
        first = self.site.production[0]
        self.site.configure_first(first)
        first.start()
        for topic in SOURCE, TARGET, ARCHIVE:
            self.site.ottla.run("topic", "create", topic, f"--partitions={PARTITIONS}")
        for index in range(PARTITIONS):
            lines = as_lines(*ARCHIVED[index::PARTITIONS])
            self.site.ottla.run("produce", ARCHIVE, f"--partition={index}", stdin=lines)
        self.application.start_writer(self.site.client(None, first))
        self.application.start_copier(self.site.client(None, first))

    def grow_to_three(self) -> None:
        first, *others = self.site.voters
        self._restart(first)
        self._grow_with(others)

    def secure(self) -> None:
        """Takes the steps of "Securing a live cluster" in docs/security.md."""
        self._roll(Stage([OPEN, SECURED]))
        self._roll(Stage([SECURED, OPEN]))
        self.site.ottla.run("user", "create", "shop", stdin=f"{self._shop.password}\n")
        self.application.stop_copier()
        self._start_as_shop()
        self._roll(Stage([SECURED]))
        self._roll(Stage(more={**ENFORCING, "allow.everyone.if.no.acl.found": "true"}))
        own = ("--topic=shop.", "--group=shop.", "--transactional-id=shop.", "--prefixed")
        self.site.ottla.run("acl", "add", "--user=shop", "--operation=read,write", *own)
        self._roll(Stage(more=ENFORCING))
        as_shop = self.site.commands(self._shop)
        as_shop.expect_refusal("consume", ARCHIVE, saying="authoriz")
        expect(not self.site.commands(None).succeeds("topic", "list", "--timeout=1s"), "it is open")

    def add_a_fourth_and_balance(self) -> None:
        fourth = self.site.production[3]
        self.site.configure(fourth)
        fourth.start()
        self.site.expect_clean("with an empty fourth node")
        done = self.site.ottla.json("cluster", "balance", "--throttle=500KB", *TO_THE_END)
        expect(done["finished"] and done["throttle"] == 500_000, f"the balance ended with {done}")

        def replica_spread() -> int:
            counts = [it["replicas"] for it in self.site.ottla.json("cluster", "status")["nodes"]]
            return int(max(counts) - min(counts))

        expect_soon(lambda: replica_spread() <= 1, True, "as many replicas on each node")

    def replace_a_dead_voter(self) -> None:
        dead = self.site.cluster.node(self.site.ottla.json("cluster", "status")["controller"])
        dead.kill()
        self.site.expect_problem("node_down")
        self.application.expect_progress("without the dead node")
        self.site.ottla.run("cluster", "voter", "add", "4", "--execute")
        self.site.ottla.run("cluster", "remove", str(dead.id), *TO_THE_END)
        self.site.voters = self.site.cluster.running
        self.site.expect_members(self.site.voters)

    def rotate_the_clients_password(self) -> None:
        """The old writer goes on over its open connections until the new one has taken over."""
        retired = self.site.commands(self._shop)
        self._shop = replace(self._shop, password="second-shop-secret")
        self.application.stop_copier()
        self.site.ottla.run("user", "password", "shop", stdin=f"{self._shop.password}\n")
        self._start_as_shop()
        retired.expect_refusal("topic", "list", saying="password")

    def rotate_the_nodes_password(self) -> None:
        retired = NODE_LOGIN["password"]
        login = {"username": "node", "password": "second-secret"}
        self._roll(replace(self.site.stage, login={**login, "previous_password": retired}))
        self._roll(replace(self.site.stage, login=login))
        as_node = self.site.commands(self.site.login("node", retired))
        as_node.expect_refusal("topic", "list", saying="password")

    def back_up_and_restore(self) -> None:
        backup = self._context.scratch / "backup"
        self.site.ottla.run("backup", "--to", backup)
        self.application.expect_progress("between the backups")
        promised = self.application.acknowledged()
        second = self.site.ottla.json("backup", "--to", backup)
        expect(0 < second["copied_bytes"] < second["bytes"] / 2, f"the second backup was {second}")
        self._offline.run("backup", "--verify", backup)

        spare = self.site.spare
        self._offline.run("restore", "--from", backup, "--data-dir", spare.data, "--node-id=5")
        self.site.configure_spare()
        spare.start()
        restored = self.site.commands(self.site.admin, spare)
        restored.run("cluster", "check")
        for listing in ("user", "list"), ("acl", "list"):
            expect_equal(restored.json(*listing), self.site.ottla.json(*listing), f"{listing}")
        ids = {it.json("cluster", "status")["cluster_id"] for it in (restored, self.site.ottla)}
        expect_equal(len(ids), 2, "the number of different cluster ids")
        expect_equal(sorted(restored.values(ARCHIVE)), ARCHIVED, "the restored archive")

        client = self.site.client(self.site.admin, spare)
        self._restored = self.application.read(client, SOURCE)
        expect_equal(set(promised) - set(self._restored), set(), "records that the backup lacks")
        copies = self.application.read(client, TARGET)
        expect_prefix(copies, self._restored, "the restored copies")
        committed = len(self._restored) - len(restored.values(SOURCE, "--group", COPIER))
        expect(0 < committed <= len(copies), f"{committed} are committed, of {len(copies)} copied")
        self.site.expect_members(self.site.voters)
        spare.stop()

    def lose_two_disks_and_recover(self) -> None:
        ottla = self.site.ottla
        ottla.run("topic", "create", CACHE, f"--partitions={PARTITIONS}", "--replication-factor=1")
        for index in range(PARTITIONS):
            ottla.produce(CACHE, str(index), partition=index)
        self.site.expect_clean("before the disks are lost")
        self.application.expect_no_failure()
        report(f"no send has failed, and the slowest took {self.application.longest_send():.1f} s")

        survivor, *lost = self._chance.sample(self.site.voters, 3)
        for node in lost:
            node.kill()
        for node in lost:
            node.wipe()
        self.site.expect_problem("no_controller")
        survivor.stop()
        plan = self._offline.json("recover", "--data-dir", survivor.data, "--execute")
        survivor.start()
        self.site.expect_members([survivor])

        # Every other topic had a replica in sync on the survivor, so it may lose nothing.
        at_risk = [each for each in plan["partitions"] if each["state"] != "in-sync"]
        states = {(each["topic"], each["state"]) for each in at_risk}
        expect_equal(states, {(CACHE, "lost")}, "what the plan says is at risk")
        kept = set(range(PARTITIONS)) - {each["partition"] for each in at_risk}
        expect_equal(sorted(map(int, ottla.values(CACHE))), sorted(kept), f"what {CACHE} has kept")

    def grow_again(self) -> None:
        self._grow_with([node for node in self.site.voters if not node.started])

    def account_for_every_record(self) -> None:
        self.application.stop_writer()
        stored = self.application.stored(self.site.client(self.site.admin))
        self.application.stop_copier()
        expect_equal(by_writer(stored), self.application.acknowledged(), "the stored records")
        expect_prefix(self._restored, stored, "the restored records")
        expect_equal(sorted(self.site.ottla.values(ARCHIVE)), ARCHIVED, "the archive")
        unread = self.site.ottla.values(SOURCE, "--group", COPIER)
        expect_equal(unread, [], "the records after the copier's offsets")
        report(f"all {len(stored)} acknowledged records are stored and copied, once and in order")

    def _grow_with(self, blank: list[Node]) -> None:
        for node in blank:
            self.site.configure(node)
            node.start()
        self.site.expect_members(self.site.voters)
        self.site.expect_problem("internal_topic_replicas")
        self.site.ottla.run("topic", "alter", "--all", "--replication-factor=3", *TO_THE_END)

    def _roll(self, stage: Stage) -> None:
        self.site.stage = stage
        for node in self.site.cluster.running:
            self._restart(node)
        self.site.expect_clean("after a roll")

    def _restart(self, node: Node) -> None:
        node.stop()
        self.site.configure(node)
        node.start()
        self.application.expect_progress(f"after {node.name} came back")

    def _start_as_shop(self) -> None:
        self.application.start_writer(self.site.client(self._shop))
        self.application.start_copier(self.site.client(self._shop))
