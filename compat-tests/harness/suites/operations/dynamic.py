"""Broker settings that change on running nodes, set with Kafka's own kafka-configs."""

import socket
import ssl
import struct
from collections.abc import Callable
from dataclasses import replace

from harness import secured
from harness.broker import Settings
from harness.certificates import Authority
from harness.check import Check, Context
from harness.cluster import Node, NodeSpec
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.jvm import tool_options
from harness.login import PLAIN, Login, jaas
from harness.suites.security.kcat import Kcat

LISTENERS = ("client", "broker", "controller")


def checks() -> list[Check]:
    def check(run: Callable[[Context], None]) -> Check:
        name = f"operations/dynamic/{run.__name__.replace('_', '-')}"
        return Check(name, run, [tool_options], ottla_only=True)

    return [check(run) for run in (limits, log_level, new_authority)]


def limits(context: Context) -> None:
    """A limit for all brokers keeps clients out, and the nodes can still restart and rejoin."""
    cluster = context.cluster(
        [NodeSpec(listeners=("CLIENT", "BROKER"))] * 3,
        {
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,BROKER:PLAINTEXT",
            "inter.broker.listener.name": "BROKER",
            "create.topics": "t:3:3",
        },
    )
    listeners = cluster.node(1).settings["listeners"]
    for_nodes = expect_match(r"BROKER://([^,]+)", listeners)[1]

    def alter(*flags: str, status: int = 0) -> str:
        defaults = ("--bootstrap-server", for_nodes, "--broker-defaults", "--alter")
        process = context.start_tool("configs", *defaults, *flags)
        process.finish(status=status)
        return process.stderr

    def served(source: str) -> list[bool]:
        return [_serves(node, source) for node in cluster.nodes]

    closed = "max.connections.per.ip=0"
    expect_match("lets some address connect", alter("--add-config", closed, status=1))
    alter("--add-config", f"{closed},max.connections.per.ip.overrides=127.0.0.2:5")
    wait_until(lambda: served("127.0.0.1") == [False] * 3, "every node to refuse the address")
    expect_equal(served("127.0.0.2"), [True] * 3, "nodes that serve the excepted address")

    # A node is ready only once it is back in every ISR, so its peers have let it in.
    cluster.node(3).restart()
    expect_equal(served("127.0.0.1"), [False] * 3, "nodes that serve the address after a restart")
    alter("--delete-config", "max.connections.per.ip")
    wait_until(lambda: served("127.0.0.1") == [True] * 3, "every node to serve the address again")


def log_level(context: Context) -> None:
    """A logger belongs to one process, while `logging.level` is stored for the cluster."""
    cluster = context.cluster()

    def configs(*flags: str) -> str:
        return context.tool(cluster, "configs", *flags)

    def level(node: int) -> str:
        return expect_match(r"root=(\w+)", configs("--broker-logger", str(node), "--describe"))[1]

    configs("--broker-logger", "2", "--alter", "--add-config", "root=DEBUG")
    expect_equal([level(1), level(2)], ["INFO", "DEBUG"], "levels after setting one logger")

    configs("--broker-defaults", "--alter", "--add-config", "num.io.threads=9")
    configs("--broker-defaults", "--alter", "--add-config", "logging.level=error")
    configs("--broker-defaults", "--alter", "--add-config", "log.cleaner.threads=2")
    configs("--broker-defaults", "--alter", "--delete-config", "logging.level")
    for node in cluster.nodes:
        log = node.process.stderr
        expect_equal(log.count("are ignored: num.io.threads"), 1, "lines for an ignored setting")
        expect("ignored: log.cleaner.threads" not in log, "a line was logged below the level")
        expect_match(r"the log level changes from \w+ to ERROR", log)
    expect_equal(level(2), "INFO", "the level after deleting logging.level")


def new_authority(context: Context) -> None:
    """A cluster moves to a new authority and a new user, and restarts without the old files."""
    old, new = (Authority(context.scratch / name) for name in ("old", "new"))
    old_store = old.issue("node").pkcs12(secured.STORE_PASSWORD)
    identity = new.issue("node")
    new_password = f"new-{secured.SECRET}"
    new_store = identity.pkcs12(new_password)
    both = context.scratch / "both.pem"
    both.write_text(old.certificate.read_text() + new.certificate.read_text())
    static = {
        **secured.settings(),
        "ssl.keystore.location": str(old_store),
        "ssl.truststore.location": str(old.certificate),
        "create.topics": "t:3:3",
    }
    cluster = context.cluster([secured.NODE] * 3, static)
    admin = replace(secured.admin(), authority=both)

    def alter(node: Node, settings: Settings, status: int = 0) -> str:
        file = context.properties("change", settings)
        flags = ("--broker", str(node.id), "--alter", "--add-config-file", file)
        process = context.start_tool(
            "configs", "--bootstrap-server", node.address, *flags, login=admin
        )
        process.finish(status=status)
        return process.stderr

    key_stores = _on_each_listener("ssl.keystore.location", str(new_store))
    passwords = _on_each_listener("ssl.keystore.password", new_password)
    first = cluster.node(1)
    expect_match("ssl.keystore.password is wrong", alter(first, key_stores, status=1))
    expect_match("first add the new authority", alter(first, key_stores | passwords, status=1))

    for node in cluster.nodes:
        alter(node, _on_each_listener("ssl.truststore.location", str(both)))
    rotated = Login(new.certificate, PLAIN, "admin", f"rotated-{secured.SECRET}")
    users = {
        "listener.name.client.plain.sasl.jaas.config": jaas(PLAIN, user_admin=rotated.password)
    }
    for node in cluster.nodes:
        alter(node, key_stores | passwords)
        presented = ssl.get_server_certificate((node.host, node.port), timeout=30)
        expect_equal(presented.split(), identity.certificate.read_text().split(), "certificate")
    for node in cluster.nodes:
        alter(node, users)
    Kcat(context, first, rotated.librdkafka_settings()).produce("t")
    described = context.tool(cluster, "configs", "--broker", "1", "--describe", login=rotated)
    expect_match(r"client\.ssl\.keystore\.password=null sensitive=true", described)
    printed = described + "".join(node.process.stderr for node in cluster.nodes)
    expect(secured.SECRET not in printed, "a password was described or logged")

    old_store.unlink()
    old.certificate.unlink()
    cluster.restart()
    Kcat(context, first, rotated.librdkafka_settings()).produce("t")


def _on_each_listener(name: str, value: str) -> dict[str, str]:
    return {f"listener.name.{listener}.{name}": value for listener in LISTENERS}


def _serves(node: Node, source: str) -> bool:
    """Whether the node responds to a client at the loopback address `source`."""
    api_versions_v0 = struct.pack(">ihhih", 10, 18, 0, 1, -1)
    try:
        with socket.create_connection((node.host, node.port), 30, (source, 0)) as connection:
            connection.sendall(api_versions_v0)
            return bool(connection.recv(4))
    except ConnectionError:
        return False
