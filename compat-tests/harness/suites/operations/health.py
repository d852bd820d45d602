"""`cluster status`, `cluster check` and the nodes' own health, while a cluster is in trouble."""

import http.client
import json
import re
import signal
import time
from contextlib import closing
from typing import Any

from harness.check import Check, Context
from harness.cluster import Cluster, Node, NodeSpec, OttlaNode, Roles
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.suites.commands.program import Program, expect_row, expect_soon

PARTITIONS = 6
QUICK_SECONDS = 9
"""Well below the commands' default timeout of 15 s."""
PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


def checks() -> list[Check]:
    cases = {
        "lost-quorum": lost_quorum,
        "frozen-node": frozen_node,
        "frozen-coordinator": frozen_coordinator,
        "refused-node": refused_node,
        "separate-roles": separate_roles,
        "missing-rights": missing_rights,
    }
    return [Check(f"operations/health/{name}", run, ottla_only=True) for name, run in cases.items()]


def lost_quorum(context: Context) -> None:
    """Two of three nodes die at once, so the survivor's metadata never hears of it."""
    cluster = context.cluster()
    survivor, *others = cluster.nodes
    ottla = _with_topic(context, cluster)
    for node in others:
        node.kill()

    began = time.monotonic()
    status = ottla.json("cluster", "status", status=1)
    expect(time.monotonic() - began < QUICK_SECONDS, "the status took too long")
    expect_equal(status["controller"], None, "the controller")
    expect_equal(_states(status), ["up", "unreachable", "unreachable"], "the nodes")
    counts = [status[key] for key in ("offline", "under_replicated", "under_min_isr")]
    expect_equal(counts, [4, 2, 2], "the partitions")
    expect("no_controller" in _problems(ottla), "the check does not name the lost quorum")

    missing = "no controller is active(?=.*voter 2 at )(?=.*voter 3 at )"
    wait_until(lambda: _get(survivor, "/readyz")[0] == 503, "the survivor to be unready", 30)
    expect_match(missing, _get(survivor, "/readyz")[1])
    expect_equal(_get(survivor, "/healthz")[0], 200, "the status of /healthz")
    expect_match(missing, _get(survivor, "/healthz")[1])
    Program(context).expect_refusal("health", "--http-listen", _http(survivor), saying=missing)
    names = ("leaderless_partitions", "under_replicated_partitions", "under_min_isr_partitions")
    expect_equal([_metric(survivor, name) for name in names], counts, "the metrics")
    expect_equal(_metric(survivor, "ready"), 0, "the metric of readiness")
    create = ("topic", "create", "more", "--timeout", "2s")
    ottla.expect_refusal(*create, saying="the broker runs, but no controller is active")
    warnings = re.findall("WARN .*no controller is active", survivor.process.stderr)
    expect_equal(len(warnings), 1, "the warnings of the lost quorum")

    cluster.start()
    _await_problems(ottla)
    expect_match("INFO .*in touch with an active controller", survivor.process.stderr)


def frozen_node(context: Context) -> None:
    """The first bootstrap server freezes. Later it is shut down."""
    cluster = context.cluster()
    ottla = _with_topic(context, cluster)
    frozen = cluster.node(1)
    version = ottla.json("cluster", "status")["nodes"][0]["version"]
    frozen.process.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    ottla.run("topic", "list")
    expect(time.monotonic() - began < QUICK_SECONDS, "a frozen bootstrap server was waited for")
    alone = Program(context, "-b", frozen.address, "--timeout", "1s")
    alone.expect_refusal("topic", "list", saying="accepts connections but does not respond")

    _await_problems(ottla, "quorum_at_risk", "node_down", "under_replicated")
    status = ottla.json("cluster", "status")
    expect_equal(_states(status), ["fenced", "up", "up"], "the nodes")
    expect_equal(status["nodes"][0]["version"], version, "the version of the frozen node")
    responding = [voter["responding"] for voter in status["quorum"]["voters"]]
    expect_equal(responding, [False, True, True], "the voters")
    counted = sum(_metric(node, "under_replicated_partitions") for node in cluster.nodes[1:])
    expect_equal([status["under_replicated"], counted], [PARTITIONS] * 2, "under-replicated")
    for node in cluster.nodes[1:]:
        expect("not ready" not in node.process.stderr, f"an election made {node.name} unready")

    frozen.process.send_signal(signal.SIGCONT)
    _await_problems(ottla)
    frozen.stop()
    expect_row(ottla.run("cluster", "status"), 1, frozen.address, "shut down", version)


def frozen_coordinator(context: Context) -> None:
    """`group describe` follows the failover from a frozen coordinator and a frozen leader."""
    cluster = context.cluster()
    ottla = _with_topic(context, cluster)
    groups = [f"group-{number}" for number in range(6)]
    for group in groups:
        ottla.run("group", "reset", group, "--topic", "orders", "--to", "earliest", "--execute")
    frozen = cluster.node(3)
    frozen.process.send_signal(signal.SIGSTOP)
    # The timeout outlasts the check, so a command that waits it out for the frozen node fails it.
    flags = ("--json", "--timeout", "1h")
    for describing in [ottla.start("group", "describe", group, *flags) for group in groups]:
        expect_equal(describing.exit_status(), 0, "the exit status")
        lags = [offset["lag"] for offset in json.loads(describing.stdout)["offsets"]]
        expect_equal(lags, [0] * PARTITIONS, "the lags")
    frozen.process.send_signal(signal.SIGCONT)


def refused_node(context: Context) -> None:
    """A node comes back with a wrong password for the controllers, and then for the leaders."""
    settings = {
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,BROKER:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"
        ),
        "inter.broker.listener.name": "BROKER",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        **_node_login("broker", "right"),
        **_node_login("controller", "right"),
    }
    cluster = context.cluster([NodeSpec(listeners=("PLAINTEXT", "BROKER"))] * 3, settings)
    ottla = _with_topic(context, cluster)
    node = cluster.node(3)
    right = node.settings
    for listener, refuser in (("controller", "voter"), ("broker", "broker")):
        node.stop()
        node.settings = {**right, **_node_login(listener, "wrong")}
        node.launch()
        cause = f"{refuser} 1 .*refuses this node's login"
        _wait_for_warning(node, cause)
        expect_equal(_get(node, "/readyz")[0], 503, "the status of /readyz")
        expect_match(cause, _get(node, "/readyz")[1])
        expect(all(other.is_ready() for other in cluster.nodes[:2]), "another node is unready")
    expect("node_refused" in _problems(ottla), "the check does not name the refusal")
    node.settings = right
    node.restart()
    _await_problems(ottla)


def separate_roles(context: Context) -> None:
    """Controllers that are not brokers cannot be asked, so the active one speaks for them."""
    specs = [NodeSpec(Roles.CONTROLLER)] * 3 + [NodeSpec(Roles.BROKER)]
    cluster = context.cluster(specs)
    ottla = _with_topic(context, cluster)
    status = ottla.json("cluster", "status")
    roles = [node["roles"] for node in status["nodes"]]
    expect_equal(roles, [["controller"]] * 3 + [["broker"]], "the roles")
    expect_equal([each["id"] for each in status["quorum"]["observers"]], [4], "the observers")
    cluster.node(status["controller"]).kill()
    _await_problems(ottla, "quorum_at_risk", "voter_down")
    cluster.running[0].kill()
    _await_problems(ottla, "no_controller")
    wait_until(lambda: not cluster.node(4).is_ready(), "the broker to be unready", 30)
    cluster.kill()


def missing_rights(context: Context) -> None:
    """What a principal may not see is unknown, and the check does not pass."""
    authorizer = {"authorizer.class.name": AUTHORIZER}
    broker = context.broker({**authorizer, "super.users": "User:ANONYMOUS"})
    ottla = Program(context, "-b", broker.address)
    ottla.run("topic", "create", "hidden")
    ottla.run("acl", "add", "--user", "ANONYMOUS", "--operation", "alter", "--cluster")
    broker.settings = authorizer
    broker.restart()
    expect_match("1 topic that this user may not describe", ottla.run("cluster", "status"))
    expect_equal(_problems(ottla), ["unknown"], "the problems")

    ottla.run("acl", "add", "--user", "ANONYMOUS", "--operation", "describe", "--cluster", "--deny")
    expect_match(r"^Controller: +unknown$", ottla.run("cluster", "status"))
    expect_equal(set(_problems(ottla)), {"unknown"}, "the problems")
    process = broker.process
    broker.stop()
    expect("no controller" not in process.stderr, "a clean stop warned of the controller")


def _with_topic(context: Context, cluster: Cluster) -> Program:
    ottla = Program(context, "-b", cluster.address)
    ottla.run("topic", "create", "orders", "--partitions", str(PARTITIONS))
    _await_problems(ottla)
    return ottla


def _problems(ottla: Program) -> list[str]:
    """The codes of the check's problems. The exit status must agree with them."""
    process = ottla.start("cluster", "check", "--json")
    status = process.exit_status()
    findings = json.loads(process.stdout)["findings"]
    for finding in findings:
        expect_match("`ottla ", finding["remedy"])
    codes = [finding["code"] for finding in findings if finding["severity"] == "problem"]
    expect_equal(status, int(bool(codes)), f"the exit status with {codes}")
    # The machine's own disk may be almost full, which is none of these checks' doing.
    return [code for code in codes if code != "disk_almost_full"]


def _await_problems(ottla: Program, *codes: str) -> None:
    expect_soon(lambda: _problems(ottla), list(codes), "the problems")


def _states(status: Any) -> list[str]:
    return [node["state"] for node in status["nodes"]]


def _node_login(listener: str, password: str) -> dict[str, str]:
    line = f'{PLAIN} username="node" password="{password}" user_node="right";'
    return {f"listener.name.{listener}.plain.sasl.jaas.config": line}


def _wait_for_warning(node: Node, pattern: str) -> None:
    def has_warned() -> bool:
        return re.search(f"WARN .*not ready: .*{pattern}", node.process.stderr) is not None

    wait_until(has_warned, f"{node.name} to warn of {pattern!r}", 45)


def _http(node: Node) -> str:
    assert isinstance(node, OttlaNode)
    return f"{node.host}:{node.http_port}"


def _get(node: Node, path: str) -> tuple[int, str]:
    with closing(http.client.HTTPConnection(_http(node), timeout=10)) as server:
        server.request("GET", path)
        response = server.getresponse()
        return response.status, response.read().decode()


def _metric(node: Node, name: str) -> int:
    return int(expect_match(rf"^ottla_{name} (\d+)$", _get(node, "/metrics")[1])[1])
