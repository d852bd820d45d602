"""The formats of key stores and trust stores that Kafka reads, in a broker and in a client."""

from collections.abc import Mapping
from pathlib import Path

from harness.broker import Settings
from harness.certificates import RSA, Authority, Identity, keytool
from harness.check import Context
from harness.expect import expect_match
from harness.secured import SECRET, STORE_PASSWORD
from harness.suites.security.admin_client import own_client, tests_ottla
from harness.suites.security.kcat import ssl_kcat
from harness.suites.security.node import Listener, expect_not_in, published, single_node
from harness.suites.security.tls import BAD_CERTIFICATE

KEY_PASSWORD = f"key-{SECRET}"
CLEAR_CERTIFICATES = "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE"
_SSL = {"security.protocol": "SSL"}
NO_MAC = "-J-Dkeystore.pkcs12.macAlgorithm=NONE"


def formats(context: Context) -> None:
    """Each format gets a listener with mutual TLS. kcat, and a client with that format, connect."""
    authority = Authority(context.scratch / "authority")
    table = _formats(context, authority)
    settings = {"ssl.client.auth": "required"} | {
        f"listener.name.{name.lower()}.{key}": value
        for name, stores in table.items()
        for key, value in stores.items()
    }
    node = single_node(context, "SSL", settings, listeners=list(table))
    client = own_client(context)
    user = authority.issue("user")
    for name, stores in table.items():
        listener = Listener(node, name)
        ssl_kcat(context, listener, authority.certificate, user).produce("t")
        file = context.properties(name, {"security.protocol": "SSL", **stores})
        client.expect_accepted(listener.address, file)

    (context.scratch / "forger").mkdir()
    forged = Authority(context.scratch / "forger" / authority.name).issue("user")
    for name in table:
        ssl_kcat(context, Listener(node, name), authority.certificate, forged).expect_refusal(
            "t", BAD_CERTIFICATE
        )
    expect_not_in(published(node), SECRET, "the output and metrics")


def _formats(context: Context, authority: Authority) -> Mapping[str, Settings]:
    def store(name: str, *flags: str) -> Path:
        return _truststore(context.scratch / name, authority, *flags)

    # As in Kafka's manual, the key store also holds the authority's certificate.
    keys = _jks(authority.issue("rsa", key=RSA), KEY_PASSWORD)
    authority.add_to(keys, STORE_PASSWORD)
    trusted = store("trusted.jks", "-storetype", "JKS")
    for alias in "another", "other":
        _truststore(trusted, Authority(context.scratch / alias))

    jks_keys = _keystore(keys) | {"ssl.key.password": KEY_PASSWORD}
    one_password = _keystore(_jks(authority.issue("elliptic"), STORE_PASSWORD))
    pem_trust = _trust(authority.certificate) | {"ssl.truststore.type": "PEM"}
    triple_des = authority.issue("file", key=RSA).pem(KEY_PASSWORD, "-v1", "PBE-SHA1-3DES")
    text = authority.issue("text").pem(KEY_PASSWORD, "-v1", "PBE-SHA1-3DES").read_text()
    key, begin, certificate = text.replace("\n", " ").partition("-----BEGIN CERTIFICATE")
    pem_key = {"ssl.keystore.type": "PEM", "ssl.key.password": KEY_PASSWORD}
    pem_text = {"ssl.keystore.key": key, "ssl.keystore.certificate.chain": begin + certificate}
    pkcs12 = {"ssl.truststore.type": "PKCS12"}
    return {
        "JKS": jks_keys | _trust(trusted, STORE_PASSWORD),
        "JKS_OPEN_TRUST": one_password | _trust(trusted),
        "JKS_CALLED_PKCS12": one_password | _trust(trusted, STORE_PASSWORD) | pkcs12,
        "JKS_FOR_BOTH": jks_keys | _trust(keys, STORE_PASSWORD),
        "PKCS12_NO_MAC": one_password | _trust(store("bare", CLEAR_CERTIFICATES, NO_MAC)) | pkcs12,
        "PKCS12_UNCHECKED_MAC": one_password | _trust(store("clear", CLEAR_CERTIFICATES)),
        "DES_FILE": pem_key | {"ssl.keystore.location": str(triple_des)} | pem_trust,
        "DES_TEXT": pem_key | pem_text | pem_trust,
    }


def unreadable_truststore(context: Context) -> None:
    """keytool encrypts the certificates in a PKCS#12 store, so without a password it is empty.

    A broker starts with it, and serves the clients that present no certificate.
    """
    authority = Authority(context.scratch / "authority")
    truststore = authority.truststore(STORE_PASSWORD)
    settings = {
        **_keystore(authority.issue("server").pkcs12(STORE_PASSWORD)),
        **_trust(truststore),
        "ssl.truststore.type": "PKCS12",
        "listener.name.mutual.ssl.client.auth": "required",
    }
    node = single_node(context, "SSL", settings, listeners=["CLIENT", "MUTUAL"])
    ssl_kcat(context, node, authority.certificate, None).produce("t")
    for identity in authority.issue("user"), None:
        mutual = ssl_kcat(context, Listener(node, "MUTUAL"), authority.certificate, identity)
        mutual.expect_refusal("t", BAD_CERTIFICATE)
    if tests_ottla(context):
        expect_match(rf"WARN .*({truststore.name}|truststore\.password)", node.process.stderr)


def wrong_passwords(context: Context) -> None:
    """A wrong password or a changed store stops a client, and it stops a broker's start."""
    authority = Authority(context.scratch / "authority")
    identity = authority.issue("server")
    keys = _jks(identity, KEY_PASSWORD)
    trusted = _truststore(context.scratch / "trusted.jks", authority, "-storetype", "JKS")
    right = _keystore(keys) | {"ssl.key.password": KEY_PASSWORD} | _trust(trusted, STORE_PASSWORD)
    changed, cut = context.scratch / "changed.jks", context.scratch / "cut.jks"
    changed.write_bytes(trusted.read_bytes().replace(b"authority", b"authoritY", 1))
    cut.write_bytes(keys.read_bytes()[:200])
    wrong = f"wrong-{SECRET}"
    triple_des = identity.pem(wrong, "-v1", "PBE-SHA1-3DES")
    mistakes = {
        "store": right | {"ssl.keystore.password": wrong},
        "key": right | {"ssl.key.password": wrong},
        "no-key-password": _keystore(keys) | _trust(trusted),
        "trust": right | {"ssl.truststore.password": wrong},
        "changed": right | {"ssl.truststore.location": str(changed)},
        "cut": right | {"ssl.keystore.location": str(cut)},
        "pem": {
            **_trust(trusted),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(triple_des),
            "ssl.key.password": KEY_PASSWORD,
        },
    }
    cause = r"password|keystore|\.jks|\.pem|recover key"
    node = single_node(context, "SSL", right | {"ssl.client.auth": "required"})
    client = own_client(context)
    client.expect_accepted(node.address, context.properties("right", _SSL | right))
    for name, settings in mistakes.items():
        client.expect_refused(node.address, context.properties(name, _SSL | settings), cause)

    node.stop()
    others = {key: value for key, value in node.settings.items() if key not in right}
    for settings in mistakes.values():
        node.settings = others | settings
        node.launch()
        refusal = node.expect_exit()
        expect_match(f"(?i){cause}", refusal)
        expect_not_in(refusal, SECRET, "the refusal")


def _jks(identity: Identity, key_password: str) -> Path:
    path = identity.key.with_suffix(".jks")
    source = ["-srckeystore", str(identity.pkcs12(STORE_PASSWORD)), "-srcstorepass", STORE_PASSWORD]
    target = ["-destkeystore", str(path), "-deststoretype", "JKS", "-destkeypass", key_password]
    keytool(STORE_PASSWORD, "-importkeystore", *source, "-srcalias", "1", *target)
    return path


def _truststore(path: Path, authority: Authority, *flags: str) -> Path:
    entry = ["-alias", authority.name, "-file", str(authority.certificate)]
    keytool(STORE_PASSWORD, "-importcert", "-keystore", path, *entry, *flags)
    return path


def _keystore(path: Path) -> dict[str, str]:
    return {"ssl.keystore.location": str(path), "ssl.keystore.password": STORE_PASSWORD}


def _trust(path: Path, password: str = "") -> dict[str, str]:
    location = {"ssl.truststore.location": str(path)}
    return location | {"ssl.truststore.password": password} if password else location
