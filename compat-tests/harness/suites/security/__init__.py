"""Checks TLS, authentication, ACLs and quotas, with real clients and Kafka's tools."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.jvm import tool_options
from harness.suites.security import admin, admin_client, chains, guide, intruders, reauthentication, secrets, tls
from harness.toolchain import require


def checks() -> list[Check]:
    as_in_kafka: dict[str, Callable[[Context], None]] = {
        "acls": admin.acls,
        "quotas": admin.quotas,
        "chains/clients": chains.of_clients,
        "chains/servers": chains.of_servers,
        "mutual-tls/keytool": tls.keytool_stores,
        "mutual-tls/openssl": tls.openssl_stores,
        "reauthentication/scram": reauthentication.scram,
        "reauthentication/oauth": reauthentication.oauth,
    }
    own: dict[str, Callable[[Context], None]] = {
        "scram-users": admin.scram_users,
        "jks": tls.jks,
        "rotation": tls.rotation,
        "intruders/certificate": intruders.untrusted_certificate,
        "intruders/password": intruders.wrong_password,
        "secrets": secrets.never_shown,
        "guide": guide.follow,
    }
    needs = (partial(require, "kcat"), tool_options, admin_client.build)
    return [
        Check(f"security/{name}", run, needs, ottla_only=name in own)
        for name, run in (as_in_kafka | own).items()
    ]
