"""What the log tells an operator: who changed what, what was deleted, and why clients wait."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from harness import secured
from harness.broker import Broker
from harness.check import Check, Context
from harness.cluster import Cluster, NodeSpec
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.jvm import tool_options
from harness.login import SCRAM_256, Login
from harness.metadata import wait_for_partitions
from harness.process import Process
from harness.suites.cluster.admin_tools import Reassignment
from harness.suites.commands.program import Program
from harness.suites.security.kcat import Kcat
from harness.toolchain import require

Line = dict[str, Any]
GUESSES = 4
DAY_MS = 86_400_000


def checks() -> list[Check]:
    needs = (partial(require, "kcat"), tool_options)
    return [
        Check("operations/audit/changes", changes, needs, ottla_only=True),
        Check("operations/audit/refusals", refusals, needs, ottla_only=True),
        Check("operations/retention-log", retention, ottla_only=True),
        Check("operations/unmet-replication-factor", unmet_factor, needs, ottla_only=True),
        Check("operations/rollback-file", rollback, needs),
    ]


def changes(context: Context) -> None:
    """Each change has one line, whether or not the node that gets the request forwards it."""
    cluster = _secured_cluster(context)
    expected: list[tuple[str, str]] = []
    for node in cluster.nodes:
        ottla = _program(context, node, secured.admin())
        name = f"via-{node.id}"
        ottla.run("topic", "create", name)
        ottla.run("topic", "alter", name, "--partitions", "2", "--config", "retention.ms=1234567")
        ottla.run("user", "create", name, "--mechanism", SCRAM_256, stdin=f"{secured.SECRET}\n")
        ottla.run("acl", "add", "--user", name, "--operation", "read", "--topic", name)
        ottla.run("acl", "remove", "--user", name, "--topic", name, "--execute")
        ottla.run("group", "reset", name, "--topic", name, "--to", "earliest", "--execute")
        ottla.run("group", "delete", name)
        ottla.run("topic", "delete", name)
        Kcat(context, node, secured.admin().librdkafka_settings()).produce(f"implied-{node.id}")
        on_topic = ["CreateTopic", "CreatePartitions", "AlterConfigs", "CreateAcl", "DeleteAcl"]
        expected += [(action, f"Topic:{name}") for action in [*on_topic, "DeleteTopic"]]
        expected += [(action, f"Group:{name}") for action in ("SetOffsets", "DeleteGroup")]
        expected += [("SetCredential", f"User:{name}"), ("CreateTopic", f"Topic:implied-{node.id}")]
    expected.append(("CreateTopic", "Topic:__consumer_offsets"))

    processes = _stop(cluster)
    lines = [line for line in _audit_lines(processes) if line["outcome"] == "ok"]
    found = sorted((line["action"], line["object"]) for line in lines)
    expect_equal(found, sorted(expected), "the audited changes")
    actors = {(line["principal"], line["address"]) for line in lines}
    expect_equal(actors, {("User:admin", "127.0.0.1")}, "who made the changes")
    settings = {line["detail"] for line in lines if line["action"] == "AlterConfigs"}
    expect_equal(settings, {"retention.ms=1234567"}, "the changed settings")
    implied = {line["client_id"] for line in lines if "implied" in line["object"]}
    expect_equal(implied, {"auto-create:rdkafka"}, "the clients that caused topics to be created")
    expect(all(secured.SECRET not in each.stderr for each in processes), "a log has a password")


def refusals(context: Context) -> None:
    """Failed logins and denials name who tried, and their counts add up."""
    cluster = _secured_cluster(context)
    first = cluster.node(1)

    def count(outcome: str, principal: str) -> int:
        lines = _audit_lines([node.process for node in cluster.nodes])
        own = [line for line in lines if line["principal"] == principal]
        return sum(line["count"] for line in own if line["outcome"] == outcome)

    for user, login in (("plain", secured.user()), ("scram", secured.user(SCRAM_256))):
        guesser = _program(context, first, replace(login, user=user))
        for _ in range(GUESSES):
            guesser.finished("topic", "list", status=1)
    tried = ("User:plain", "User:scram")
    wait_until(
        lambda: all(count("unauthenticated", user) == GUESSES for user in tried),
        "the counts of the failed logins, which nothing else prompts",
        seconds=30,
    )

    node_listener = expect_match(r"BROKER://([^,]+)", first.settings["listeners"])[1]
    without_certificate = {**secured.user().java_settings(), "security.protocol": "SSL"}
    file = context.properties("no-certificate", without_certificate)
    Program(context, "-b", node_listener, "--command-config", file).finished(
        "topic", "list", "--timeout", "2s", status=1
    )

    for node in cluster.nodes:
        _program(context, node, secured.user()).finished("topic", "create", "forbidden", status=1)
    lines = _audit_lines(_stop(cluster))
    denials = [line for line in lines if line["outcome"] == "denied"]
    found = {(each["principal"], each["action"], each["object"]) for each in denials}
    expect_equal(found, {("User:app", "Create", "Topic:forbidden")}, "the denials")
    expect_equal(sum(each["count"] for each in denials), 3, "the denials that were counted")
    refused = {each["object"] for each in lines if "has no certificate" in each["detail"]}
    expect_equal(refused, {"Listener:BROKER"}, "the listeners that refused a client's certificate")


def retention(context: Context) -> None:
    broker = context.broker({"log.retention.check.interval.ms": "100"})
    ottla = Program(context, "-b", broker.address)
    settings = ("retention.ms=1000", f"message.timestamp.after.max.ms={10 * DAY_MS}")
    for topic in ("future", "old"):
        ottla.run("topic", "create", topic, *(f"--config={setting}" for setting in settings))
    record = {"value": "early", "timestamp": int(time.time() * 1000) + 2 * DAY_MS}
    ottla.run("produce", "future", "--json", stdin=json.dumps(record) + "\n")
    ottla.produce("old", "one", "two", "three")

    _await_line(
        broker,
        r"retention deletes 1 segment\(s\) of old-0 with offsets 0 to 2 and \d+ bytes, "
        r"because their records are older than retention\.ms=1000",
    )
    warnings = re.findall(r"WARN .* of future-0 .* in the future.*", broker.process.stderr)
    expect_equal(len(warnings), 1, "the warnings about the future timestamp")
    expect_match(r"set retention\.bytes", warnings[0])

    ottla.run("topic", "alter", "future", "--config", "retention.bytes=0")
    _await_line(broker, r"of future-0 with offsets 0 to 0 .* exceeds retention\.bytes=0")
    ottla.run("topic", "delete", "old")
    _await_line(broker, r"deleting 1 replica\(s\) of old .* the topic has been deleted")


def unmet_factor(context: Context) -> None:
    settings = {"offsets.topic.replication.factor": "3", "default.replication.factor": "2"}
    # A standalone node refuses to start with these settings, but a cluster may yet grow.
    broker = context.cluster([NodeSpec()], settings).node(1)
    ottla = Program(context, "-b", broker.address)
    ottla.expect_refusal("topic", "create", "orders", saying=r"default\.replication\.factor is 2")
    ottla.run("topic", "create", "orders", "--replication-factor", "1")

    consumer = Kcat(context, broker, {}).start("-G", "billing", "orders")
    remedy = r"asks for 3 replicas, and the cluster has 1 broker\(s\)\. Start 2 more, or lower"
    _await_line(broker, rf"WARN __consumer_offsets .* offsets\.topic\.replication\.factor {remedy}")
    consumer.kill()
    ottla.expect_refusal("group", "describe", "billing", "--timeout", "2s", saying=remedy)
    ottla.finished("produce", "implied", "--timeout", "2s", stdin="record\n", status=1)
    _await_line(broker, r"WARN implied .* default\.replication\.factor asks for 2 replicas")
    expect_equal(broker.process.stderr.count("cannot be created on first use"), 2, "the warnings")


def rollback(context: Context) -> None:
    """The rollback file names each replica's directory, also of one that the move deletes."""
    cluster = context.cluster()
    context.tool(cluster, "topics", "--create", "--topic", "moved", "--replica-assignment", "1:2")
    Kcat(context, cluster, {}).produce("moved")
    plan = context.scratch / "plan.json"
    move = {"topic": "moved", "partition": 0, "replicas": [2, 3]}
    plan.write_text(json.dumps({"version": 1, "partitions": [move]}))
    flags = ("--execute", "--reassignment-json-file", plan)
    saved = expect_match(r"^\{.*", context.tool(cluster, "reassign-partitions", *flags))[0]
    directories = [str(cluster.node(node).data.resolve()) for node in (1, 2)]
    expect_equal(json.loads(saved)["partitions"][0]["log_dirs"], directories, "the directories")
    wait_for_partitions(cluster, lambda each: each.in_sync_on(2, 3), "the move to end")
    wait_until(lambda: not (cluster.node(1).data / "moved-0").exists(), "the old replica to go")

    back = Reassignment(context, cluster, saved)
    back.execute()
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2), "the rollback to end")
    verified = context.tool(
        cluster,
        "reassign-partitions",
        "--verify",
        "--reassignment-json-file",
        context.scratch / "reassignment.json",
    )
    expect_match("^Reassignment of replica moved-0-1 completed successfully", verified)
    expect_equal(Kcat(context, cluster, {}).consume("moved"), ["record"], "the records")


def _secured_cluster(context: Context) -> Cluster:
    """At the least verbose log level, which must not silence the audit lines."""
    settings = {**secured.settings(), "logging.format": "json", "logging.level": "error"}
    return context.cluster([secured.NODE] * 3, settings)


def _program(context: Context, node: Broker, login: Login) -> Program:
    file = context.properties(f"{login.user}-{login.mechanism}", login.java_settings())
    return Program(context, "-b", node.address, "--command-config", file)


def _stop(cluster: Cluster) -> list[Process]:
    """Stops the nodes, which makes them write their last counts, and returns their processes."""
    processes = [node.process for node in cluster.nodes]
    cluster.stop()
    return processes


def _audit_lines(processes: Sequence[Process]) -> list[Line]:
    whole_lines = (text for process in processes for text in process.stderr.split("\n")[:-1])
    return [line for line in map(json.loads, whole_lines) if line["message"] == "audit"]


def _await_line(broker: Broker, pattern: str) -> None:
    def is_logged() -> bool:
        return re.search(pattern, broker.process.stderr) is not None

    wait_until(is_logged, f"a log line that matches {pattern!r}", seconds=30)
