"""Key stores as keytool and openssl make them, client certificates, and changed files."""

import ssl
from pathlib import Path

from harness.broker import Settings
from harness.certificates import RSA, Authority, Identity, lasting_authority
from harness.check import Context
from harness.cluster import Node
from harness.expect import expect, wait_until
from harness.process import wait_while_running
from harness.secured import STORE_PASSWORD
from harness.suites.security.kcat import DENIED, Kcat
from harness.suites.security.node import secured_node

OWN = "listener.name.client.ssl"
MUTUAL = {
    "listener.security.protocol.map": "CLIENT:SSL,BROKER:SSL,CONTROLLER:SASL_SSL",
    f"{OWN}.client.auth": "required",
    "ssl.principal.mapping.rules": "RULE:^CN=([^,]+),OU=Staff,O=Example$/$1/L,DEFAULT",
}
"""Settings for mutual TLS. They map CN=Admin,OU=Staff,O=Example to the super user `admin`."""
ADMIN = "/O=Example/OU=Staff/CN=Admin"
BAD_CERTIFICATE = "All broker connections are down"
"""What kcat prints when its certificate is rejected.

The TLS alert with the reason cannot be relied on, because the connection reset can arrive first.
"""


def keytool_stores(context: Context) -> None:
    authority = Authority(context.scratch / "authority")
    truststore = authority.truststore(STORE_PASSWORD)

    def stores(prefix: str, name: str, subject: str) -> Settings:
        keystore = authority.keystore(name, subject, STORE_PASSWORD)
        return {
            f"{prefix}.{store}.{key}": value
            for store, path in (("keystore", keystore), ("truststore", truststore))
            for key, value in (
                ("type", "PKCS12"),
                ("location", str(path)),
                ("password", STORE_PASSWORD),
            )
        }

    with secured_node(context, {**MUTUAL, **stores(OWN, "server", "CN=server")}) as node:
        client = stores("ssl", "client", "CN=Admin,OU=Staff,O=Example")
        file = context.properties("client", {"security.protocol": "SSL", **client})
        allow = ("--add", "--allow-principal", "User:CN=app,O=Example", "--producer")
        context.tool(node, "acls", "--command-config", file, *allow, "--topic", "t")
        app = _client(context, node, authority, authority.issue("app", "/O=Example/CN=app"))
        app.wait_until_accepted("t")


def openssl_stores(context: Context) -> None:
    authority = lasting_authority()
    keystore = authority.issue("rsa-server", key=RSA).pkcs12(STORE_PASSWORD)
    with secured_node(context, {**MUTUAL, f"{OWN}.keystore.location": str(keystore)}) as node:
        _client(context, node, authority, authority.issue("staff", ADMIN)).produce("t")
        guest = authority.issue("guest", ADMIN.replace("Staff", "Guests"))
        _client(context, node, authority, guest).expect_refusal("t", DENIED)

        # Give the forging authority the real one's name, because a client presents a certificate
        # only if the broker lists its issuer's name.
        namesake = Authority(context.scratch / authority.name)
        for identity in (namesake.issue("forged", ADMIN), None):
            _client(context, node, authority, identity).expect_refusal("t", BAD_CERTIFICATE)


def rotation(context: Context) -> None:
    old, new = (Authority(context.scratch / name) for name in ("old", "new"))
    keystore, truststore = context.scratch / "server.pem", context.scratch / "trusted.pem"
    first, second = old.issue("server"), new.issue("server")
    _replace(keystore, first.pem(STORE_PASSWORD).read_text())
    _replace(truststore, old.certificate.read_text())
    settings = {
        **MUTUAL,
        f"{OWN}.keystore.type": "PEM",
        f"{OWN}.keystore.location": str(keystore),
        f"{OWN}.key.password": STORE_PASSWORD,
        f"{OWN}.truststore.location": str(truststore),
    }
    old_user, new_user = old.issue("user", ADMIN), new.issue("user", ADMIN)
    with secured_node(context, settings) as node:
        _client(context, node, old, old_user).produce("t", "before\n")
        _client(context, node, old, new_user).expect_refusal("t", BAD_CERTIFICATE)
        reader = _client(context, node, old, old_user).start("-C", "-u", "-t", "t", "-p", "0")
        wait_while_running([reader], lambda: "before" in reader.lines(), "the first record")

        logged = len(node.process.stderr)
        _replace(keystore, second.key.read_text() + first.certificate.read_text())

        def complained() -> bool:
            expect(_presents(node, first), "a key that does not fit replaced the good one")
            return keystore.name in node.process.stderr[logged:]

        wait_until(complained, "a line in the log that names the bad file")

        _replace(keystore, second.pem(STORE_PASSWORD).read_text())
        wait_until(lambda: _presents(node, second), "the new certificate")
        _replace(truststore, new.certificate.read_text())
        _client(context, node, new, new_user).wait_until_accepted("t")
        _client(context, node, new, old_user).expect_refusal("t", BAD_CERTIFICATE)

        # The reader's certificate is no longer trusted, so it can read on only over its old
        # connection.
        _client(context, node, new, new_user).produce("t", "after\n")
        wait_while_running([reader], lambda: "after" in reader.lines(), "the last record")
        reader.kill()


def _client(context: Context, node: Node, trusted: Authority, own: Identity | None) -> Kcat:
    settings = {"security.protocol": "SSL", "ssl.ca.location": str(trusted.certificate)}
    if own is not None:
        settings["ssl.keystore.location"] = str(own.pkcs12(STORE_PASSWORD))
        settings["ssl.keystore.password"] = STORE_PASSWORD
    return Kcat(context, node, settings)


def _presents(node: Node, identity: Identity) -> bool:
    """Whether the node presents this certificate.

    No client certificate is needed to find out: in TLS 1.3 the server sends its own first.
    """
    found = ssl.get_server_certificate((node.host, node.port), timeout=30)
    return found.split() == identity.certificate.read_text().split()


def _replace(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)
