"""Passwords and keys stay out of the log, the metrics, DescribeConfigs and error messages."""

from dataclasses import replace

from harness import secured
from harness.certificates import lasting_authority
from harness.check import Context
from harness.expect import expect_match
from harness.login import MECHANISMS, SCRAM_256, jaas
from harness.secured import SECRET
from harness.suites.security.kcat import BAD_LOGIN, Kcat
from harness.suites.security.node import expect_not_in, published, secured_node


def never_shown(context: Context) -> None:
    identity = lasting_authority().issue("inline")
    key = identity.key.read_text()
    settings = {
        "listener.name.client.ssl.keystore.key": key,
        "listener.name.client.ssl.keystore.certificate.chain": identity.certificate.read_text(),
        "listener.name.client.scram-sha-256.sasl.jaas.config": jaas(SCRAM_256, user_app=SECRET),
    }

    def expect_clean(text: str, what: str) -> None:
        for secret in (SECRET, *key.splitlines()[1:-1]):
            expect_not_in(text, secret, what)

    with secured_node(context, settings) as node:
        for mechanism in MECHANISMS:
            login = replace(secured.user(mechanism), password=f"wrong-{SECRET}")
            Kcat(context, node, login.librdkafka_settings()).expect_refusal("t", BAD_LOGIN)
        flags = ("--broker", "1", "--describe", "--all")
        described = context.tool(node, "configs", *flags, login=secured.admin())
        expect_match(r"^ +ssl\.keystore\.password=null sensitive=true", described)
        expect_clean(described, "the described settings")
        expect_clean(published(node), "the output and metrics")

        own = [word for item in node.settings.items() for word in ("--set", "=".join(item))]
        check = context.processes.start("config-check", [context.ottla, "config", "check", *own])
        check.finish()
        expect_clean(check.stdout + check.stderr, "the output of config check")

        node.stop()
        good = node.settings
        for name, value in (
            ("ssl.keystore.password", f"wrong-{SECRET}"),
            ("ssl.keystore.pasword", SECRET),
            ("listener.name.client.plain.sasl.jaas.config", f'{jaas("PLAIN")} user_a="{SECRET}'),
            ("listener.name.client.ssl.keystore.key", key.replace("-----END", "")),
        ):
            node.settings = {**good, name: value}
            node.launch()
            expect_clean(node.expect_exit(), f"the complaint about {name}")
        node.settings = good
        node.start()
