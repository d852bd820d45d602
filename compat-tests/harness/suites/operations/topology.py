"""ottla's commands grow, balance, drain and shrink a cluster, and no record is lost on the way.

kcat, and not the commands themselves, says where the partitions are.
"""

from collections import Counter
from functools import partial

from harness.check import Check, Context
from harness.cluster import PROMPT_GROUPS, THREE_NODES, Cluster, Node, NodeSpec, Quorum, Roles
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.metadata import partitions, wait_for_partitions
from harness.process import Process, wait_while_running
from harness.suites.commands.program import Program, as_lines, expect_row, expect_soon
from harness.toolchain import kafka_classpath, require

BROKER = NodeSpec(Roles.BROKER)
CONTROLLER = NodeSpec(Roles.CONTROLLER)
TOPIC = "orders"
PARTITIONS = 12
VALUES = [f"{number:06}".ljust(1000, "x") for number in range(6000)]
CRAWL = ("--throttle", "5KB")
"""At this rate a move of a few partitions takes minutes."""
TO_THE_END = ("--execute", "--wait")
FEW_INTERNAL_PARTITIONS = {**PROMPT_GROUPS, "offsets.topic.num.partitions": "4"}


def checks() -> list[Check]:
    kcat = partial(require, "kcat")
    on_ottla = {
        "grow": grow,
        "balance": balance,
        "drain": drain,
        "remove": remove,
        "lost-copy": lost_copy,
        "voters": voters,
    }
    return [
        *(
            Check(f"operations/topology/{name}", run, [kcat], ottla_only=True)
            for name, run in on_ottla.items()
        ),
        Check("operations/topology/kafka", on_kafka, [kcat, kafka_classpath], 480, ottla_only=True),
    ]


def grow(context: Context) -> None:
    """One command gives every topic of a grown single node three replicas."""
    single = context.broker(FEW_INTERNAL_PARTITIONS)
    alone = Program(context, "-b", single.address)
    _fill(alone, replication_factor=1)
    alone.run("consume", TOPIC, "--group", "billing")
    to_three = ("topic", "alter", "--all", "--replication-factor", "3")
    alone.expect_refusal(*to_three, saying="only 1 broker can take replicas.*add a broker")

    cluster = context.grow(single, FEW_INTERNAL_PARTITIONS)
    ottla = _commands(context, cluster)
    expect_match(" ".join(to_three), ottla.run("cluster", "balance"))
    plan = ottla.json(*to_three, "--wait")
    expect_equal((plan["applied"], len(plan["moves"])), (False, PARTITIONS + 4), "the plan")
    expect(plan["bytes_to_copy"] >= 2 * 1000 * len(VALUES), f"too few bytes to copy: {plan}")
    expect_equal(_replica_counts(cluster), {1: PARTITIONS + 4}, "replicas after only a plan")

    expect(ottla.json(*to_three, *TO_THE_END)["finished"], "the change has not finished")
    expect(all(p.in_sync_on(1, 2, 3) for p in partitions(cluster)), "--wait ended too early")
    expect_equal(ottla.json(*to_three, *TO_THE_END)["moves"], [], "the moves of a second run")
    wait_until(lambda: _voters(ottla) == [1, 2, 3], "three voters")
    cluster.node(1).kill()
    _expect_records(ottla)
    expect_equal(ottla.values(TOPIC, "--group", "billing"), [], "records after the group's offsets")


def balance(context: Context) -> None:
    """A throttled balance is cancelled, begun again, and sped up while the controller restarts."""
    cluster = context.cluster()
    ottla = _commands(context, cluster)
    _fill(ottla, replication_factor=3)
    cluster.add(BROKER)
    expect_row(ottla.run("cluster", "balance"), 4, "up", 0, "->", 9)

    waiting = _start_moves(ottla, "cluster", "balance", *CRAWL)
    listed = ottla.json("cluster", "moves")
    expect(listed["bytes_left"] > 0 and listed["throttle"] == 5000, f"not throttled: {listed}")
    ottla.run("cluster", "moves", "--cancel", "--execute")
    expect_equal(waiting.exit_status(), 1, "the exit status of a wait for cancelled moves")
    expect_match("^ottla: these moves were cancelled", waiting.stderr)

    waiting = _start_moves(ottla, "cluster", "balance", *CRAWL)
    cluster.node(ottla.json("cluster", "status")["controller"]).restart()
    waiting.expect_running()
    ottla.run("cluster", "moves", "--throttle", "100MB", "--execute")
    waiting.wait("the balance to end")
    expect_match(r"^\d+ of \d+ moves? done, .* of .* copied", waiting.stderr)
    expect_equal(_replica_counts(cluster), dict.fromkeys([1, 2, 3, 4], 9), "replicas per broker")
    ottla.run("cluster", "elect", "--execute")
    expect_soon(partial(_leader_counts, cluster), dict.fromkeys([1, 2, 3, 4], 3), "leaders")
    expect_equal(ottla.json("cluster", "balance")["moves"], [], "the moves of a second balance")
    expect_soon(lambda: ottla.json("cluster", "moves")["throttle"], None, "the throttle to end")
    _expect_records(ottla)


def drain(context: Context) -> None:
    """A drained node leads only what no other can, also after a restart, until it is resumed."""
    cluster = context.cluster()
    ottla = _commands(context, cluster)
    _fill(ottla, replication_factor=3)
    ottla.run("topic", "create", "lone", "--partitions", "3", "--replication-factor", "1")
    node = cluster.node(ottla.json("cluster", "status")["controller"])
    lone = [p.name for p in partitions(cluster) if p.replicas == [node.id]]
    led_before = _led_by(cluster, node)

    result = ottla.json("cluster", "drain", str(node.id), *TO_THE_END)
    expect_equal(result["only_leader_of"], lone, "what only the node can lead")
    expect_soon(partial(_led_by, cluster, node), lone, "what the drained node leads")
    expect(ottla.json("cluster", "status")["controller"] != node.id, "it is still the controller")
    node.restart()
    expect_equal(ottla.json("cluster", "elect", "--execute")["elections"], [], "elections")
    expect_equal(_led_by(cluster, node), lone, "what it leads after a restart")

    ottla.run("cluster", "resume", str(node.id), "--execute")
    expect_soon(partial(_led_by, cluster, node), led_before, "what the resumed node leads")
    _expect_records(ottla)


def remove(context: Context) -> None:
    """A removal can be cancelled and outlives its command, and a dead voter can be removed."""
    cluster = context.cluster([*THREE_NODES, BROKER, BROKER])
    ottla = _commands(context, cluster)
    _fill(ottla, replication_factor=3)
    ottla.expect_refusal("cluster", "remove", "9", saying="no node 9.*its nodes are 1, 2, 3, 4, 5")

    waiting = _start_removal(ottla, 5)
    ottla.run("cluster", "resume", "5", "--execute")
    expect_equal(waiting.exit_status(), 1, "the exit status of a wait for a cancelled removal")
    expect_equal(ottla.json("cluster", "moves")["moves"], [], "the moves after the resume")

    _start_removal(ottla, 5).kill()
    leaving = cluster.node(5).release()
    ottla.run("cluster", "moves", "--throttle", "100MB", "--execute")
    wait_until(lambda: not leaving.running, "the removed node to exit")
    expect(5 not in _replica_counts(cluster), "the removed node has replicas")

    cluster.node(3).kill()
    wait_for_partitions(cluster, lambda each: 3 not in each.isr, "node 3 to be fenced")
    expect_soon(
        lambda: "quorum would be lost" in _refusal(ottla, "cluster", "remove", "2"),
        True,
        "the refusal to remove a running voter",
    )
    expect(ottla.json("cluster", "remove", "3", *TO_THE_END)["finished"], "node 3 is not removed")
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 4), "three replicas again")
    expect_equal(_voters(ottla), [1, 2], "the voters")
    ottla.expect_refusal("cluster", "remove", "3", saying="has removed it already")
    ottla.expect_refusal("cluster", "remove", "4", saying="factor of 3 cannot be met.*add a broker")
    _expect_records(ottla)


def lost_copy(context: Context) -> None:
    """The removal of a dead node waits for the only copy of a partition until that is given up."""
    cluster = context.cluster([NodeSpec(), BROKER])
    ottla = _commands(context, cluster)
    ottla.run("topic", "create", "lone", "--partitions", "2", "--replication-factor", "1")
    (lost,) = (each for each in partitions(cluster) if each.replicas == [2])
    cluster.node(2).kill()
    wait_for_partitions(cluster, lambda each: each.leader != 2, "node 2 to be fenced")
    ottla.expect_refusal("cluster", "remove", "1", saying="the last voter")
    expect_equal(ottla.json("cluster", "remove", "2")["leaderless"], [lost.name], "the plan")

    waiting = ottla.start("cluster", "remove", "2", *TO_THE_END)
    reason = f"{lost.name}: it has no leader"
    wait_while_running([waiting], lambda: reason in waiting.stderr, "the reason for the wait")
    ottla.run("cluster", "elect", "--unclean", "--topic", f"lone:{lost.index}", "--execute")
    waiting.wait("the removal to end")
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1), "node 1 to have everything")


def voters(context: Context) -> None:
    """Dedicated controllers gain and lose votes by their ids alone."""
    nodes = [CONTROLLER, CONTROLLER, CONTROLLER, BROKER]
    cluster = context.cluster(nodes, quorum=Quorum.BOOTSTRAP_SERVERS)
    ottla = _commands(context, cluster)
    ottla.expect_refusal("cluster", "voter", "add", "5", saying="no node 5 follows the quorum")
    broker = ottla.finished("cluster", "voter", "add", "4", "--execute", "--timeout=2s", status=1)
    expect_match("process.roles", broker.stderr)

    cluster.add(CONTROLLER)
    wait_until(lambda: ottla.succeeds("cluster", "voter", "add", "5"), "node 5 to observe")
    expect_equal(_voters(ottla), [1, 2, 3], "the voters after only a plan")
    for _ in range(2):
        ottla.run("cluster", "voter", "add", "5", "--execute")
    expect_equal(_voters(ottla), [1, 2, 3, 5], "the voters")

    leader = ottla.json("cluster", "status")["controller"]
    ottla.run("cluster", "voter", "remove", str(leader), "--execute")
    dead, *others = (each for each in (1, 2, 3, 5) if each != leader)
    expect_soon(partial(_voters, ottla), [dead, *others], "the voters without the leader")
    cluster.node(dead).kill()
    ottla.run("cluster", "remove", str(dead), *TO_THE_END)
    expect_equal(_voters(ottla), others, "the voters without the dead one")


def on_kafka(context: Context) -> None:
    """On Apache Kafka the commands use Kafka's throttle, and take a removal's steps themselves."""
    settings = {"auto.leader.rebalance.enable": "false", "min.insync.replicas": "1"}
    cluster = context.kafka_cluster([NodeSpec(), BROKER], settings)
    ottla = _commands(context, cluster, "--timeout", "90s")
    _fill(ottla, replication_factor=1)
    ottla.expect_refusal("cluster", "drain", "2", saying="only an ottla cluster")

    to_two = ("topic", "alter", TOPIC, "--replication-factor", "2")
    expect_match("moves --wait --execute", ottla.run(*to_two, *CRAWL, "--execute"))
    expect(bool(ottla.json("cluster", "moves")["moves"]), "the throttle held no move back")
    expect_soon(partial(_throttle_lists, ottla), 2, "the topic's lists of throttled replicas")
    ottla.run("cluster", "moves", "--throttle", "100MB", *TO_THE_END)
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2), "two replicas")
    expect_soon(partial(_throttle_lists, ottla), 0, "the lists after the moves")

    third = cluster.add(BROKER)
    expect_soon(lambda: len(ottla.json("cluster", "status")["brokers"]), 3, "the brokers")
    ottla.run("cluster", "balance", "--throttle", "100MB", *TO_THE_END)
    expect_soon(partial(_replica_counts, cluster), dict.fromkeys([1, 2, 3], 8), "replicas")
    expect_soon(partial(_leader_counts, cluster), dict.fromkeys([1, 2, 3], 4), "leaders")
    expect_soon(lambda: ottla.json("cluster", "moves", "--wait")["warnings"], [], "no throttle")

    third.restart()
    wait_for_partitions(cluster, lambda each: len(each.isr) == 2, "node 3 to catch up")
    expect_equal(len(ottla.json("cluster", "elect", "--execute")["elections"]), 4, "elections")
    expect_soon(partial(_leader_counts, cluster), dict.fromkeys([1, 2, 3], 4), "leaders")

    expect_match("Stop it, and run this", ottla.run("cluster", "remove", "3", *TO_THE_END))
    third.stop()
    expect_soon(
        lambda: ottla.json("cluster", "remove", "3", "--execute")["finished"], True, "the removal"
    )
    expect_soon(lambda: ottla.succeeds("cluster", "remove", "3"), False, "node 3 to be unknown")
    _expect_records(ottla)


def _commands(context: Context, cluster: Cluster, *flags: str) -> Program:
    return Program(context, "-b", cluster.address, *flags)


def _fill(ottla: Program, replication_factor: int) -> None:
    factor = f"--replication-factor={replication_factor}"
    ottla.run("topic", "create", TOPIC, f"--partitions={PARTITIONS}", factor)
    wait_until(lambda: ottla.succeeds("topic", "describe", TOPIC), "the topic")
    for index in range(PARTITIONS):
        lines = as_lines(*VALUES[index::PARTITIONS])
        ottla.run("produce", TOPIC, f"--partition={index}", stdin=lines)


def _expect_records(ottla: Program) -> None:
    expect_equal(sorted(ottla.values(TOPIC)), VALUES, "the records")


def _start_moves(ottla: Program, *args: str) -> Process:
    """Starts a command that waits for its moves, and returns once it shows their progress."""
    waiting = ottla.start(*args, *TO_THE_END)
    wait_while_running([waiting], lambda: " done, " in waiting.stderr, "the first line of progress")
    return waiting


def _start_removal(ottla: Program, node_id: int) -> Process:
    return _start_moves(ottla, "cluster", "remove", str(node_id), *CRAWL)


def _refusal(ottla: Program, *args: str) -> str:
    """What a command that changes nothing prints on standard error, whether or not it fails."""
    process = ottla.start(*args)
    process.exit_status()
    return process.stderr


def _voters(ottla: Program) -> list[int]:
    return sorted(voter["id"] for voter in ottla.json("cluster", "status")["voters"])


def _throttle_lists(ottla: Program) -> int:
    (topic,) = ottla.json("topic", "describe", TOPIC)
    return sum(name.endswith(".throttled.replicas") for name in topic["configs"])


def _replica_counts(cluster: Cluster) -> dict[int, int]:
    return dict(Counter(node for each in partitions(cluster) for node in each.replicas))


def _leader_counts(cluster: Cluster) -> dict[int, int]:
    return dict(Counter(each.leader for each in partitions(cluster)))


def _led_by(cluster: Cluster, node: Node) -> list[str]:
    return sorted(each.name for each in partitions(cluster) if each.leader == node.id)
