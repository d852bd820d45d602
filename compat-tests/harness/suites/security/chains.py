"""Presents each chain of the table to a broker as a client's, and to a client as a server's."""

import socket
import ssl
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from harness.broker import Broker
from harness.certificates import Identity, lasting_authority
from harness.check import Context
from harness.expect import expect
from harness.suites.security.admin_client import AdminClient, JavaClient, own_client, tests_ottla
from harness.suites.security.chain_table import ROOT, STRICTER, Row, rows, v1_leaf
from harness.suites.security.node import resolving, single_node
from harness.suites.security.x509 import Mint

VERSIONS = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 1, -1)


@dataclass(frozen=True)
class Case:
    row: Row
    identity: Identity
    trusted: Path


def of_clients(context: Context) -> None:
    """One trust store serves all rows, because each row's subjects have their own organization."""
    cases = list(_cases(context))
    truststore = context.scratch / "trusted.pem"
    truststore.write_text("".join(case.trusted.read_text() for case in cases))
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(lasting_authority().issue("server").pem()),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(truststore),
        "ssl.client.auth": "required",
    }
    node = single_node(context, "SSL", settings)
    refusals = {
        (case.row, version): _broker_refusal(node, case, version)
        for case in cases
        for version in VERSIONS
    }
    _compare(context, "client", refusals)


def of_servers(context: Context) -> None:
    cases = list(_cases(context))
    client = own_client(context, prefix=resolving(context, *{case.row.host for case in cases}))
    refusals = {
        (case.row, version): _client_refusal(context, client, case, version)
        for case in cases
        for version in VERSIONS
    }
    _compare(context, "server", refusals)


def without_the_key(context: Context) -> None:
    """A good certificate is of no use to a client that signs the handshake with another key."""
    mint = Mint(context.scratch / "certificates", "Example")
    own = mint.identity(v1_leaf(ROOT))
    stolen = replace(own, key=mint.identity(replace(v1_leaf(ROOT), key_id=1)).key)
    stores = {
        "ssl.keystore.type": "PEM",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(mint.bundle(ROOT)),
        "ssl.endpoint.identification.algorithm": "",
    }
    server = {"ssl.keystore.location": str(own.pem()), "ssl.client.auth": "required"}
    node = single_node(context, "SSL", stores | server)
    # OpenSSL would not load a key that does not fit its certificate, but Java does.
    java = JavaClient(context)
    for version in "TLSv1.2", "TLSv1.3":
        common = {"security.protocol": "SSL", "ssl.enabled.protocols": version, **stores}
        owner, thief = (
            context.properties(name, common | {"ssl.keystore.location": str(identity.pem())})
            for name, identity in (("owner", own), ("thief", stolen))
        )
        java.expect_accepted(node.address, owner)
        java.expect_refused(node.address, thief, "SslAuthenticationException")


def _cases(context: Context) -> Iterator[Case]:
    for row in rows():
        mint = Mint(context.scratch / row.name, row.name)
        yield Case(row, mint.identity(*row.sent), mint.bundle(*row.trusted))


def _compare(context: Context, role: str, refusals: dict[tuple[Row, ssl.TLSVersion], str]) -> None:
    """`refusals` holds the reason for each refusal, and "" where a chain was accepted."""
    verdicts, wrong = [], []
    for (row, version), refusal in refusals.items():
        case = f"{row.name} of a {role} over {version.name}"
        excepted = tests_ottla(context) and (row.name in STRICTER or case in STRICTER)
        expected = role in row.verdict.value and not excepted
        verdicts.append(f"{case}: {refusal or 'accepted'}")
        if expected == bool(refusal):
            wrong.append(verdicts[-1])
    (context.logs / "verdicts.txt").write_text("\n".join(verdicts) + "\n")
    expect(not wrong, f"{len(wrong)} of {len(verdicts)} verdicts are wrong:\n" + "\n".join(wrong))


def _lenient(side: int, identity: Identity, version: ssl.TLSVersion) -> ssl.SSLContext:
    """Returns a context that presents any chain, however weak, and checks none."""
    tls = ssl.SSLContext(side)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    tls.minimum_version = tls.maximum_version = version
    tls.set_ciphers("DEFAULT:@SECLEVEL=0")
    tls.load_cert_chain(identity.certificate, identity.key)
    return tls


def _broker_refusal(broker: Broker, case: Case, version: ssl.TLSVersion) -> str:
    tls = _lenient(ssl.PROTOCOL_TLS_CLIENT, case.identity, version)
    with socket.create_connection(("127.0.0.1", broker.port), timeout=30) as plain:
        try:
            with tls.wrap_socket(plain) as connection:
                connection.sendall(API_VERSIONS)
                return "" if connection.recv(4) else "closed"
        except (ssl.SSLError, ConnectionError) as error:
            return str(error)


def _client_refusal(
    context: Context, client: AdminClient, case: Case, version: ssl.TLSVersion
) -> str:
    """A client has accepted the chain if it sends a request."""
    settings = {
        "security.protocol": "SSL",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(case.trusted),
        "ssl.endpoint.identification.algorithm": "https" if case.row.check_host else "",
    }
    tls = _lenient(ssl.PROTOCOL_TLS_SERVER, case.identity, version)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"{case.row.host}:{server.getsockname()[1]}"
        client.begin(address, context.properties(case.row.name, settings))
        server.settimeout(0.05)
        while (outcome := client.outcome()) is None:
            try:
                plain, _ = server.accept()
            except TimeoutError:
                continue
            plain.settimeout(30)
            try:
                with tls.wrap_socket(plain, server_side=True) as connection:
                    return "" if connection.recv(4) else "closed"
            except (ssl.SSLError, ConnectionError) as error:
                return str(error)
    return f"did not connect: {outcome}"
