"""A password with letters beyond ASCII, in the properties files of a broker and of its clients.

Java reads every properties file as ISO 8859-1. From a UTF-8 file it therefore takes two wrong
letters for each such letter. A Java client and Kafka agree on them if their files are the same.
"""

from pathlib import Path

from harness.check import Context
from harness.cluster import Node
from harness.expect import wait_until
from harness.login import PLAIN, SCRAM_256, jaas
from harness.suites.security.admin_client import JavaClient, own_client, tests_ottla
from harness.suites.security.kcat import BAD_LOGIN, Kcat
from harness.suites.security.node import single_node

PASSWORD = "gehäim-à"
"""In UTF-8, its last byte is one that ISO 8859-1 has for a kind of space."""
MISREAD = PASSWORD.encode().decode("latin-1")
SPELLINGS = {
    "utf-8": PASSWORD.encode(),
    "latin-1": PASSWORD.encode("latin-1"),
    "escaped": rb"geh\u00e4im-\u00e0",
}


def declared(spelling: str, context: Context) -> None:
    """Kafka takes a password in its file as Java reads it. ottla takes both readings."""
    node = _node(context, spelling)
    java, own = JavaClient(context), own_client(context)
    accepted = {_as_java_reads(spelling)}
    mechanisms = [PLAIN]
    if tests_ottla(context):
        accepted = {PASSWORD, MISREAD}
        # Kafka has no way to declare a SCRAM user in its settings.
        mechanisms.append(SCRAM_256)
    for mechanism in mechanisms:
        own.expect_accepted(node.address, _client_file(context, mechanism, spelling))
        _expect_java_logins(context, java, node, mechanism, accepted)
        for password in PASSWORD, MISREAD, "gehaim-a":
            kcat = _kcat(context, node, mechanism, password)
            if password in accepted:
                kcat.produce("t")
            else:
                kcat.expect_refusal("t", BAD_LOGIN)


def stored(context: Context) -> None:
    """A SCRAM password that is stored through the admin API has only one reading."""
    node = _node(context, "escaped")
    file = context.scratch / "credential.properties"
    file.write_bytes(f"{SCRAM_256}=password=".encode() + SPELLINGS["escaped"])
    login = "--command-config", _client_file(context, PLAIN, "escaped")
    context.tool(node, "configs", *login, "--alter", "--user", "app", "--add-config-file", file)
    java, misreading = JavaClient(context), _client_file(context, SCRAM_256, "utf-8")
    client = _client_file(context, SCRAM_256, "escaped")

    def applied() -> bool:
        return not java.error(node.address, client) and bool(java.error(node.address, misreading))

    wait_until(applied, "the broker to take the stored password, and no other")
    _expect_java_logins(context, java, node, SCRAM_256, {PASSWORD})
    own_client(context).expect_accepted(node.address, client)


def _as_java_reads(spelling: str) -> str:
    return MISREAD if spelling == "utf-8" else PASSWORD


def _expect_java_logins(
    context: Context, java: JavaClient, node: Node, mechanism: str, accepted: set[str]
) -> None:
    for spelling in SPELLINGS:
        file = _client_file(context, mechanism, spelling)
        if _as_java_reads(spelling) in accepted:
            java.expect_accepted(node.address, file)
        else:
            java.expect_refused(node.address, file, "authentication")


def _node(context: Context, spelling: str) -> Node:
    modules = {
        f"listener.name.client.{each.lower()}.sasl.jaas.config": jaas(each, user_app="PASSWORD")
        for each in (PLAIN, SCRAM_256)
    }
    file = _spell(context.properties("server", modules), spelling)
    prefix = ["sh", "-c", 'exec "$@" --config "$0"', str(file)]
    settings = {"sasl.enabled.mechanisms": f"{PLAIN},{SCRAM_256}"}
    return single_node(context, "SASL_PLAINTEXT", settings, prefix)


def _client_file(context: Context, mechanism: str, spelling: str) -> Path:
    settings = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.jaas.config": jaas(mechanism, username="app", password="PASSWORD"),
    }
    return _spell(context.properties(f"{mechanism}-{spelling}", settings), spelling)


def _spell(file: Path, spelling: str) -> Path:
    file.write_bytes(file.read_bytes().replace(b"PASSWORD", SPELLINGS[spelling]))
    return file


def _kcat(context: Context, node: Node, mechanism: str, password: str) -> Kcat:
    """librdkafka sends the bytes that it is given, here the password in UTF-8."""
    settings = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.username": "app",
        "sasl.password": password,
    }
    return Kcat(context, node, settings)
