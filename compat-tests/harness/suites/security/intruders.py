"""A node without the cluster's credentials is kept out, and gets in once it has them."""

import re
from dataclasses import replace

from harness import secured
from harness.broker import Settings
from harness.certificates import Authority, lasting_authority
from harness.check import Context
from harness.cluster import Node, Roles
from harness.expect import expect, expect_equal
from harness.login import SCRAM_256, jaas
from harness.process import wait_while_running
from harness.suites.security.node import expect_not_in


def untrusted_certificate(context: Context) -> None:
    forged = Authority(context.scratch / lasting_authority().name).issue("node")
    right = {
        "listener.security.protocol.map": "CLIENT:SASL_SSL,BROKER:SSL,CONTROLLER:SSL",
        "listener.name.controller.ssl.client.auth": "required",
    }
    wrong = {"ssl.keystore.location": str(forged.pkcs12(secured.STORE_PASSWORD))}
    _expect_kept_out(context, right, wrong, "certificate")


def wrong_password(context: Context) -> None:
    key = "listener.name.controller.scram-sha-256.sasl.jaas.config"
    right = {
        "sasl.mechanism.controller.protocol": SCRAM_256,
        "listener.name.controller.sasl.enabled.mechanisms": SCRAM_256,
        key: jaas(SCRAM_256, username="node", password=secured.NODE_PASSWORD),
    }
    wrong = {key: jaas(SCRAM_256, username="node", password=f"wrong-{secured.SECRET}")}
    _expect_kept_out(context, right, wrong, "password")


def _expect_kept_out(context: Context, right: Settings, wrong: Settings, reason: str) -> None:
    cluster = context.cluster([secured.NODE], {**secured.settings(), **right})
    member, intruder = cluster.node(1), cluster.enrol(replace(secured.NODE, roles=Roles.BROKER))
    good = intruder.settings
    intruder.settings = {**good, **wrong}
    intruder.launch()

    def told_why() -> bool:
        return re.search(f"WARN .*{reason}", intruder.process.stderr, re.IGNORECASE) is not None

    wait_while_running([member.process, intruder.process], told_why, "the intruder to log why")
    expect(not intruder.is_ready(), "the intruder is ready")
    expect_equal(_registered(context, member), [1], "the registered brokers")
    for node in cluster.nodes:
        expect_not_in(node.process.stderr, secured.SECRET, f"{node.name}'s log")

    intruder.stop()
    intruder.settings = good
    intruder.start()
    expect_equal(_registered(context, intruder), [1, 2], "the registered brokers")


def _registered(context: Context, node: Node) -> list[int]:
    file = context.properties("admin", secured.admin().java_settings())
    flags = ["--bootstrap-server", node.address, "--command-config", str(file)]
    tool = context.start_tool("cluster", "list-endpoints", "--include-fenced-brokers", *flags)
    tool.finish()
    return sorted(map(int, re.findall(r"^(\d+) ", tool.stdout, re.MULTILINE)))
