"""Kafka's Java client re-authenticates on open connections (KIP-368), and loses no record."""

from dataclasses import replace

from harness import jvm, secured
from harness.broker import Settings
from harness.check import Context
from harness.cluster import Node
from harness.expect import expect, expect_equal, expect_match
from harness.login import OAUTHBEARER, PLAIN, SCRAM_256, jaas
from harness.suites.security.admin_client import build
from harness.suites.security.issuer import (
    ALLOWED_URLS,
    HANDLER,
    Issuer,
    serving,
    validator_settings,
)
from harness.suites.security.kcat import Kcat
from harness.suites.security.node import expect_not_in, published, secured_node

TOPIC = "t"
SESSION_MS = "1500"
"""The SASL session lifetime. Kafka refuses two re-authentications within one second."""


def scram(context: Context) -> None:
    settings = {"listener.name.client.scram-sha-256.connections.max.reauth.ms": SESSION_MS}
    with secured_node(context, settings) as node:
        login = replace(secured.admin(), mechanism=SCRAM_256)
        flags = ("--user", "admin", "--alter", "--add-config")
        credential = f"{SCRAM_256}=[password={login.password}]"
        context.tool(node, "configs", *flags, credential, login=secured.admin())
        _expect_unbroken(context, node, login.java_settings())


def oauth(context: Context) -> None:
    """The client gets its token from the issuer, and the broker gets the issuer's keys."""
    with serving(Issuer(context.scratch, subject="admin")) as issuer:
        settings = {
            **validator_settings("CLIENT", f"{issuer.url}/keys"),
            "listener.name.client.sasl.enabled.mechanisms": f"{PLAIN},{OAUTHBEARER}",
            "listener.name.client.oauthbearer.connections.max.reauth.ms": SESSION_MS,
        }
        client = {
            **secured.admin().java_settings(),
            "sasl.mechanism": OAUTHBEARER,
            "sasl.jaas.config": jaas(OAUTHBEARER),
            "sasl.oauthbearer.client.credentials.client.id": "admin",
            "sasl.oauthbearer.client.credentials.client.secret": "unchecked",
            "sasl.login.callback.handler.class": HANDLER.format("Login"),
            "sasl.oauthbearer.token.endpoint.url": f"{issuer.url}/token",
        }
        allow = ALLOWED_URLS + issuer.url
        spec = replace(secured.NODE, prefix=["env", f"KAFKA_OPTS={allow}/keys"])
        with secured_node(context, settings, spec) as node:
            _expect_unbroken(context, node, client, f"{allow}/token")
            expect(bool(issuer.tokens), "the client asked for no token")
            for token in issuer.tokens:
                expect_not_in(published(node), token.rpartition(".")[2], "the output and metrics")


def _expect_unbroken(context: Context, node: Node, client: Settings, *jvm_flags: str) -> None:
    # Produce first, as a barrier: once the broker knows the new topic, it has applied every earlier
    # metadata change.
    admin = Kcat(context, node, secured.admin().librdkafka_settings())
    admin.produce(TOPIC, "first\n")
    file = context.properties("client", {**client, "bootstrap.servers": node.address})
    java = [*jvm.java(build()), jvm.LOG4J, *jvm_flags]
    producer = context.processes.start("producer", [*java, "Reauthenticator", file, TOPIC])
    producer.wait("two re-authentications")
    sent = int(expect_match(r"^sent (\d+) failed 0$", producer.stdout)[1])
    expect_equal(admin.consume(TOPIC), ["first", *map(str, range(sent))], "the records")
