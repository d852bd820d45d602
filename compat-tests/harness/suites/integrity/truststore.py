"""One PKCS#12 file that holds a key with its chain, and is also given as the trust store."""

import socket
import ssl

from harness.certificates import Authority, Identity, lasting_authority
from harness.check import Context
from harness.cluster import Node
from harness.expect import expect
from harness.secured import STORE_PASSWORD
from harness.suites.disks.wire import Api, frame
from harness.suites.security.node import secured_node
from harness.suites.security.tls import MUTUAL, OWN


def ignores_the_chain_of_a_key(context: Context) -> None:
    """The authority in the server key's own chain must not be trusted for client certificates.

    It may be a public one, which also signs certificates for strangers.
    """
    public, private = (Authority(context.scratch / name) for name in ("public", "private"))
    store = public.keystore("server", "CN=server", STORE_PASSWORD)
    private.add_to(store, STORE_PASSWORD)
    settings = {
        **MUTUAL,
        f"{OWN}.truststore.type": "PKCS12",
        f"{OWN}.truststore.location": str(store),
        f"{OWN}.truststore.password": STORE_PASSWORD,
    }
    with secured_node(context, settings) as node:
        expect(_is_let_in(node, private.issue("app")), "a trusted authority's client is refused")
        stranger = public.issue("stranger")
        expect(not _is_let_in(node, stranger), "the authority in the key's chain is trusted")


def _is_let_in(node: Node, identity: Identity) -> bool:
    """Whether the node serves a client with this certificate.

    Unlike Kafka's clients, this one presents it even if the broker does not list its issuer.
    """
    tls = ssl.create_default_context(cafile=lasting_authority().certificate)
    tls.load_cert_chain(identity.certificate, identity.key)
    with socket.create_connection((node.host, node.port), timeout=30) as connection:
        try:
            with tls.wrap_socket(connection, server_hostname=node.host) as secured:
                secured.sendall(frame(Api.API_VERSIONS, 0, b""))
                return bool(secured.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False
