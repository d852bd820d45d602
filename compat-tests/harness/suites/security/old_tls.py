"""TLS set-ups from before today's habits: version 1 certificates, and old protocol versions."""

import socket
import ssl
import warnings
from dataclasses import replace

from harness.certificates import lasting_authority
from harness.check import Context
from harness.cluster import Node, NodeSpec
from harness.expect import expect_equal, expect_match
from harness.secured import STORE_PASSWORD
from harness.suites.security.admin_client import own_client, tests_ottla
from harness.suites.security.kcat import DENIED, ssl_kcat
from harness.suites.security.node import single_node
from harness.suites.security.x509 import Certificate, Mint


def version_1_certificates(context: Context) -> None:
    """Three nodes and their clients use mutual TLS, and no certificate has any extension.

    The host name must then come from the common name, and the principal comes from the subject.
    """
    mint = Mint(context.scratch / "certificates", "Example")
    root = Certificate("root", version=1, key="RSA-2048")
    trusted = mint.bundle(root)
    server = Certificate("localhost", root, version=1, key="RSA-2048")
    specs = []
    for key_id in range(3):
        keystore = mint.identity(replace(server, key_id=key_id), root).pkcs12(STORE_PASSWORD)
        own = {"ssl.keystore.location": str(keystore)}
        specs.append(NodeSpec(host="localhost", listeners=["SSL"], settings=own))
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(trusted)}
    settings = {
        **trust,
        "listener.security.protocol.map": "SSL:SSL,CONTROLLER:SSL",
        "inter.broker.listener.name": "SSL",
        "ssl.keystore.password": STORE_PASSWORD,
        "ssl.client.auth": "required",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:CN=localhost,O=Example;User:CN=admin,O=Example",
    }
    cluster = context.cluster(specs, settings)

    admin, guest = (mint.identity(replace(server, name=name)) for name in ("admin", "guest"))
    # The topic has three replicas and min.insync.replicas=2, so this needs a follower's fetch.
    ssl_kcat(context, cluster, trusted, admin).produce("t", "replicated\n", "-X", "acks=all")
    expect_equal(ssl_kcat(context, cluster, trusted, admin).consume("t"), ["replicated"], "records")
    ssl_kcat(context, cluster, trusted, guest).expect_refusal("t", DENIED)
    keys = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(admin.pem())}
    file = context.properties("admin", {"security.protocol": "SSL", **trust, **keys})
    own_client(context).expect_accepted(cluster.address, file)


def protocols(context: Context) -> None:
    """Java has disabled TLS 1.0 and 1.1, so of this list from old manuals only TLS 1.2 is left."""
    authority = lasting_authority()
    enabled = {"ssl.enabled.protocols": "TLSv1.2,TLSv1.1,TLSv1"}
    keys = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(authority.issue("old").pem())}
    node = single_node(context, "SSL", enabled | keys)
    versions = [ssl.TLSVersion[name] for name in ("TLSv1", "TLSv1_1", "TLSv1_2", "TLSv1_3")]
    served = [version.name for version in versions if _serves(node, version)]
    expect_equal(served, ["TLSv1_2"], "the versions served")
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(authority.certificate)}
    file = context.properties("client", {"security.protocol": "SSL", **trust, **enabled})
    own_client(context).expect_accepted(node.address, file)
    if tests_ottla(context):
        expect_match(r"WARN .*TLSv1\.1", node.process.stderr)


def _serves(node: Node, version: ssl.TLSVersion) -> bool:
    tls = ssl.create_default_context(cafile=lasting_authority().certificate)
    tls.set_ciphers("DEFAULT:@SECLEVEL=0")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        tls.minimum_version = tls.maximum_version = version
    with socket.create_connection((node.host, node.port), timeout=30) as plain:
        try:
            tls.wrap_socket(plain, server_hostname=node.host).close()
        except (ssl.SSLError, ConnectionError):
            return False
    return True
