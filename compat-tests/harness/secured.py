"""Settings under which every listener of a node is encrypted and authenticated.

Clients authenticate by SASL, brokers to each other by mutual TLS, and the controller listener takes
SASL/PLAIN. Apache Kafka runs with the same settings.
"""

from functools import cache

from harness.broker import Settings
from harness.certificates import lasting_authority
from harness.cluster import NodeSpec
from harness.login import MECHANISMS, PLAIN, SCRAM_256, SCRAM_512, Login, jaas

NODE = NodeSpec(listeners=("CLIENT", "BROKER"))
SECRET = "s3cr3t"
"""Every password contains this, so that one search finds any that leaks."""
STORE_PASSWORD = f"store-{SECRET}"
NODE_PASSWORD = f"node-{SECRET}"


def admin() -> Login:
    """A super user."""
    return Login(lasting_authority().certificate, PLAIN, "admin", f"admin-{SECRET}")


def user(mechanism: str = PLAIN) -> Login:
    """An ordinary user, who at first has no ACLs and only a PLAIN password.

    The password differs for each mechanism.
    """
    return Login(lasting_authority().certificate, mechanism, "app", f"{mechanism}-{SECRET}")


@cache
def settings() -> Settings:
    authority = lasting_authority()
    clients = jaas(PLAIN, user_admin=admin().password, user_app=user().password)
    nodes = jaas(PLAIN, username="node", password=NODE_PASSWORD, user_node=NODE_PASSWORD)
    return {
        "listener.security.protocol.map": "CLIENT:SASL_SSL,BROKER:SSL,CONTROLLER:SASL_SSL",
        "inter.broker.listener.name": "BROKER",
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": str(authority.issue("node").pkcs12(STORE_PASSWORD)),
        "ssl.keystore.password": STORE_PASSWORD,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(authority.certificate),
        "listener.name.broker.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.client.plain.sasl.jaas.config": clients,
        "listener.name.client.scram-sha-256.sasl.jaas.config": jaas(SCRAM_256),
        "listener.name.client.scram-sha-512.sasl.jaas.config": jaas(SCRAM_512),
        "sasl.mechanism.controller.protocol": PLAIN,
        "listener.name.controller.sasl.enabled.mechanisms": PLAIN,
        "listener.name.controller.plain.sasl.jaas.config": nodes,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:node;User:CN=node",
    }
