"""Checks TLS, authentication, ACLs and quotas, with real clients and Kafka's tools."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.jvm import tool_options
from harness.suites.security import (
    admin,
    admin_client,
    chains,
    encodings,
    guide,
    intruders,
    oauth_clients,
    oauth_keys,
    old_tls,
    rate_quotas,
    reauthentication,
    secrets,
    stores,
    tls,
    token_rights,
    tokens,
)
from harness.toolchain import require


def checks() -> list[Check]:
    as_in_kafka: dict[str, Callable[[Context], None]] = {
        "acls": admin.acls,
        "quotas": admin.quotas,
        "connection-rate": rate_quotas.connections,
        "mutation-rate": rate_quotas.mutations,
        "delegation-tokens": tokens.life_cycle,
        "chains/clients": chains.of_clients,
        "chains/without-the-key": chains.without_the_key,
        "chains/servers": chains.of_servers,
        **{f"encodings/{each}": partial(encodings.declared, each) for each in encodings.SPELLINGS},
        "encodings/stored": encodings.stored,
        "stores/formats": stores.formats,
        "stores/unreadable-truststore": stores.unreadable_truststore,
        "stores/wrong-passwords": stores.wrong_passwords,
        "old-tls/version-1-certificates": old_tls.version_1_certificates,
        "old-tls/protocols": old_tls.protocols,
        "oauth/keys/redirect": oauth_keys.redirect,
        "oauth/keys/proxy": oauth_keys.proxy_by_properties,
        "oauth/keys/private-authority": oauth_keys.authority_by_options,
        "oauth/keys/jvm-truststore": oauth_keys.authority_by_properties,
        "oauth/keys/refused": oauth_keys.refused,
        "oauth/clients": oauth_clients.log_in,
        "mutual-tls/keytool": tls.keytool_stores,
        "mutual-tls/openssl": tls.openssl_stores,
        "reauthentication/scram": reauthentication.scram,
        "reauthentication/oauth": reauthentication.oauth,
    }
    own: dict[str, Callable[[Context], None]] = {
        "scram-users": admin.scram_users,
        "token-commands": tokens.own_commands,
        "token-rights/other-users": token_rights.other_users,
        "token-rights/super-user": token_rights.super_user,
        "token-rights/restored": token_rights.restored,
        "oauth/keys/variables": oauth_keys.by_variables,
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
