"""Kafka's metadata-quorum tool describes a quorum of dedicated controllers, and changes it."""

import json
from collections.abc import Sequence
from pathlib import Path

from harness.check import Context
from harness.cluster import PROMPT_GROUPS, Node, NodeSpec, Quorum, Roles, meta_property
from harness.driver import Driver, make_records
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.matrix import LIBRDKAFKA
from harness.suites.cluster.admin_tools import quorum_replicas, wait_for_voters
from harness.suites.cluster.load import expect_log

CONTROLLER = NodeSpec(Roles.CONTROLLER)


def quorum(context: Context) -> None:
    nodes = [CONTROLLER, CONTROLLER, CONTROLLER, NodeSpec(Roles.BROKER)]
    cluster = context.cluster(nodes, PROMPT_GROUPS, Quorum.BOOTSTRAP_SERVERS)
    founders, (broker,) = cluster.controllers, cluster.brokers
    driver = Driver(context, broker, LIBRDKAFKA)
    driver.create("before", 1)
    _expect_status(context, ["--bootstrap-server", broker.address], founders, [broker])

    joiner = cluster.add(CONTROLLER)
    _wait_for_observer(context, broker, joiner)
    at_controller = ["--bootstrap-controller", founders[0].controller_address]
    _expect_status(context, at_controller, founders, [broker, joiner])

    config = _properties(context, joiner)
    added = context.tool(broker, "metadata-quorum", "--command-config", config, "add-controller")
    expect_match(f"^Added controller {joiner.id} with directory id {joiner.directory_id}", added)
    replicas = wait_for_voters(context, broker, [*founders, joiner])

    # Removing the leader is the hard case: it must commit the change, and then step down.
    (leader,) = (cluster.node(each.node_id) for each in replicas if each.status == "Leader")
    flags = ("--controller-id", str(leader.id), "--controller-directory-id", leader.directory_id)
    removed = _tool(context, *at_controller, "remove-controller", *flags)
    expect_match(rf"^Removed KRaft controller {leader.id} ", removed)
    voters = [node for node in cluster.controllers if node is not leader]
    wait_for_voters(context, broker, voters)

    # Leave two controllers running. They are a majority only if both voter changes took effect.
    leader.stop()
    voters[0].kill()
    driver.create("after", 1)
    records = make_records(1, range(10))
    for topic in ("before", "after"):
        driver.produce(topic, records)
        expect_log(driver.consume(topic, topic, len(records)), records, f"records of {topic}")


def _tool(context: Context, *args: str) -> str:
    process = context.start_tool("metadata-quorum", *args)
    process.finish()
    return process.stdout


def _expect_status(
    context: Context, bootstrap: Sequence[str], voters: Sequence[Node], observers: Sequence[Node]
) -> None:
    lines = _tool(context, *bootstrap, "describe", "--status").splitlines()
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    expect_equal(status["ClusterId"], meta_property(voters[0].data, "cluster.id"), "cluster id")
    expect(int(status["LeaderId"]) in [node.id for node in voters], f"no voter leads: {status}")
    expect(int(status["HighWatermark"]) > 0, f"nothing is committed: {status}")
    expect_equal(
        {v["id"]: (v["directoryId"], v["endpoints"]) for v in json.loads(status["CurrentVoters"])},
        {n.id: (n.directory_id, [f"CONTROLLER://{n.controller_address}"]) for n in voters},
        "voters",
    )
    expect_equal(
        {each["id"]: each["directoryId"] for each in json.loads(status["CurrentObservers"])},
        {node.id: node.directory_id for node in observers},
        "observers",
    )


def _wait_for_observer(context: Context, broker: Node, joiner: Node) -> None:
    def follows() -> bool:
        return any(
            (each.node_id, each.status) == (joiner.id, "Observer") and each.log_end_offset > 0
            for each in quorum_replicas(context, broker)
        )

    wait_until(follows, f"{joiner.name} to copy the metadata log as an observer")


def _properties(context: Context, node: Node) -> Path:
    """add-controller learns of the new controller from its settings and its data directory."""
    return context.properties("controller", {**node.settings, "log.dirs": str(node.data)})
