"""`ottla recover` on the directories of real nodes, after most voters have been lost."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harness.check import Check, Context
from harness.cluster import Cluster, Node, NodeSpec, Roles
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.faults import wire
from harness.suites.commands.program import Program, expect_row, expect_soon
from harness.suites.disks.client import Client, Place, retrying
from harness.suites.disks.injection import (
    HELD_OFFLINE,
    WRITES,
    failing,
    first_segment,
    kills_at_each_step,
)
from harness.suites.disks.ledger import Ledger
from harness.toolchain import require

SETTINGS = {**HELD_OFFLINE, "offsets.topic.num.partitions": "1"}
WHOLE, BEHIND, LOST = Place("whole"), Place("behind"), Place("lost")
RECORDS = 3
"""How many each partition has at first."""
REFUSED = "made the only voter of this node's cluster by `ottla recover`"


def checks() -> list[Check]:
    runs = {"plan": plan, "separate-roles": separate_roles, "killed": killed}
    strace = partial(require, "strace")
    return [
        Check(f"operations/recovery/{name}", run, [strace], ottla_only=True)
        for name, run in runs.items()
    ]


def plan(context: Context) -> None:
    """The plan changes nothing and comes true, and the old nodes are refused."""
    cluster = context.cluster(settings=SETTINGS)
    survivor, stopped, running = cluster.nodes
    ledger = Ledger()
    for place, replicas in (WHOLE, [2, 3, 1]), (BEHIND, [2, 3, 1]), (LOST, [2, 3]):
        _create(cluster, ledger, place, replicas)
    with (
        Client(stopped.port) as client,
        failing(context, survivor, WRITES, first_segment(survivor, BEHIND)),
    ):
        ledger.begin(client, BEHIND, BEHIND)
    expect_soon(partial(_in_sync, survivor, BEHIND), [2, 3], f"the ISR of {BEHIND}")

    recover = _recover(context, survivor)
    recover.expect_refusal("recover", "--execute", saying="in use")
    survivor.kill()
    stopped.kill()
    files = _hashes(survivor.data)
    planned = recover.json("recover")
    found = {it["topic"]: (it["state"], it["end_offset"]) for it in planned["partitions"]}
    expected = {
        "whole": ("in-sync", RECORDS),
        "behind": ("behind", RECORDS),
        "lost": ("lost", None),
    }
    expect_equal(found, expected, "the partitions' states and end offsets")
    expect_equal((planned["dropped_nodes"], planned["applied"]), ([2, 3], False), "the plan")
    shown = recover.finished("recover")
    expect_row(shown.stdout, "behind", 0, "behind", 1, RECORDS)
    expect_match("something listens at .* where node 3 ran", shown.stderr)
    expect_equal(_hashes(survivor.data), files, "the files after only a plan")

    recover.run("recover", "--execute")
    expect_equal(recover.json("recover", "--execute")["needed"], False, "a second recovery's need")
    survivor.start()
    expect_match(REFUSED, running.expect_exit())
    stopped.launch()
    expect_match(REFUSED, stopped.expect_exit())

    status = Program(context, "-b", survivor.address).json("cluster", "status")
    expect_equal(status["cluster_id"], planned["cluster_id"], "the cluster id that clients see")
    with Client(survivor.port) as client:
        lost = [ledger.lost_records(client, place) for place in (WHOLE, BEHIND, LOST)]
        expect_equal(lost, [[], [RECORDS, RECORDS + 1], [*range(RECORDS)]], "the lost offsets")
        Ledger().begin(client, WHOLE, BEHIND, LOST)
    _expect_clean(context, survivor)


def separate_roles(context: Context) -> None:
    """One controller and two brokers survive. The longer of their two logs wins."""
    specs = [NodeSpec(Roles.CONTROLLER)] * 3 + [NodeSpec(Roles.BROKER)] * 3
    cluster = context.cluster(specs, SETTINGS)
    controller, stale, current, dropped = (cluster.node(each) for each in (1, 4, 5, 6))
    ledger = Ledger()
    _create(cluster, ledger, LOST, [6])
    _create(cluster, ledger, WHOLE, [6, 4, 5])
    stale.stop()
    with Client(dropped.port) as client:
        ledger.begin(client, WHOLE, WHOLE)
    cluster.kill()

    recover = _recover(context, controller)
    _recover(context, stale).expect_refusal("recover", "--execute", saying="only a broker")
    recover.expect_refusal("recover", "--execute", saying="only a controller.*--keep")
    recover.expect_refusal("recover", "--keep=4,7", "--execute", saying="no broker 7")
    done = recover.json("recover", "--keep=4,5", "--execute")
    found = {it["topic"]: (it["state"], it["survivors"]) for it in done["partitions"]}
    expect_equal(found, {"whole": ("in-sync", [4, 5]), "lost": ("lost", [])}, "the plan")
    controller.start()

    rejoin = ("recover", "--keep=4,5", f"--rejoin={done['rejoin']}", "--execute")
    _recover(context, dropped).expect_refusal(*rejoin, saying="--keep does not name")
    for node in stale, dropped:
        node.launch()
        expect_match(REFUSED, node.expect_exit())
    _recover(context, stale).run(*rejoin)
    outcomes = [_hashes(current.data) for _ in _interruptions(context, current, *rejoin)]
    expect(all(each == outcomes[0] for each in outcomes), "interrupted rejoins end differently")
    _recover(context, current).run(*rejoin)

    stale.launch()
    current.launch()
    wait_until(lambda: stale.is_ready() and current.is_ready(), "the kept brokers")
    _expect_clean(context, stale)
    expect_soon(partial(_in_sync, stale, WHOLE), [4, 5], f"the ISR of {WHOLE}")
    current.stop()
    with Client(stale.port) as client:
        ledger.verify(client, WHOLE)


def killed(context: Context) -> None:
    """Wherever a recovery is killed, repeating it gives a node that serves everything."""
    cluster = context.cluster(settings=SETTINGS)
    survivor = cluster.node(1)
    ledger = Ledger()
    _create(cluster, ledger, WHOLE, [2, 3, 1])
    expect_soon(partial(_in_sync, survivor, WHOLE), [1, 2, 3], f"the ISR of {WHOLE}")
    Program(context, "-b", cluster.address).run("consume", WHOLE.topic, "--group=billing")
    cluster.kill()

    for step in _interruptions(context, survivor, "recover", "--execute"):
        survivor.start()
        with Client(survivor.port) as client:
            expect_equal(ledger.lost_records(client, WHOLE), [], f"lost offsets after {step}")
            offset = retrying(partial(client.committed, "billing", WHOLE))
            expect_equal(offset, RECORDS, f"the group's offset after {step}")
            client.create_topic("new")
        survivor.kill()


def _interruptions(context: Context, node: Node, *args: str) -> Iterator[str]:
    """Kills the recovery of `node` at each step, and repeats it.

    Yields after each repetition, and then puts the old directory back.
    """
    recover = _recover(context, node)
    original = shutil.copytree(node.data, context.scratch / "original")
    refusals = 0
    for step in kills_at_each_step(context, recover.command(*args)):
        if (node.data / "ottla-recovery").exists():
            node.launch()
            expect_match("a recovery that did not finish; run `ottla recover`", node.expect_exit())
            refusals += 1
        recover.run(*args)
        yield step
        shutil.rmtree(node.data)
        shutil.copytree(original, node.data)
    expect(refusals >= 5, f"only {refusals} kills left an unfinished recovery")


def _recover(context: Context, node: Node) -> Program:
    return Program(context, "--data-dir", node.data)


def _create(cluster: Cluster, ledger: Ledger, place: Place, replicas: Sequence[int]) -> None:
    with Client(cluster.node(replicas[0]).port) as client:
        client.create_topic(place.topic, replicas=replicas)
        ledger.begin(client, *[place] * RECORDS)


def _in_sync(node: Node, place: Place) -> list[int]:
    """The ISR, as `node` knows it."""
    known = [each for each in wire.partitions(node) if each.name == str(place)]
    return sorted(replica for each in known for replica in each.in_sync)


def _expect_clean(context: Context, node: Node) -> None:
    ottla = Program(context, "-b", node.address)
    wait_until(lambda: ottla.succeeds("cluster", "check"), "a clean `cluster check`", seconds=30)


def _hashes(data: Path) -> dict[Path, str]:
    files = (path for path in data.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
