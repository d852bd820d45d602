"""Good and bad certificate chains, each with the verdict that Apache Kafka gives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from harness.suites.security import x509
from harness.suites.security.x509 import EXPIRED, NOT_YET_VALID, Certificate


class Verdict(Enum):
    """The roles in which a chain is accepted."""

    GOOD = ("client", "server")
    CLIENT_ONLY = ("client",)
    SERVER_ONLY = ("server",)
    BAD = ()


GOOD, CLIENT_ONLY, SERVER_ONLY, BAD = Verdict


@dataclass(frozen=True)
class Row:
    name: str
    verdict: Verdict
    sent: tuple[Certificate, ...]
    """What the peer presents, its own certificate first."""
    trusted: tuple[Certificate, ...]
    host: str = "localhost"
    """The name by which a client reaches a server with this chain."""
    check_host: bool = True


STRICTER = {
    "v1-intermediate-named-as-root": "a version 1 certificate issues only if it is a trusted root",
    "trusted-v1-intermediate": "a version 1 certificate issues only if it is a trusted root",
    "name-not-permitted-by-root": "a root's name constraints hold, where Java ignores them",
    "constrained-cn-wildcard-outside": "a wildcard does not escape name constraints",
    "leaf-named-as-intermediate": "the verifier takes such a leaf for self-signed",
    "p-521-leaf of a server over TLSv1_2": "the TLS library does not offer that curve",
    "rsa-1024-leaf": "a peer's RSA key has at least 2048 bits",
    "rsa-pss-leaf": "the TLS library has no signature scheme for a key of type RSASSA-PSS",
}
"""What Kafka accepts and ottla is known to refuse, with the reason.

A key names a whole row, or one of its cases.
"""

IS_CA = x509.basic_constraints(ca=True)
NOT_CA = x509.basic_constraints(ca=False)
LOCALHOST = x509.alternative_names("DNS:localhost")
ROOT = Certificate("root", extensions=(IS_CA,))
V1_ROOT = Certificate("root", version=1)


def leaf(issuer: Certificate | None, *extensions: bytes) -> Certificate:
    return Certificate("localhost", issuer, (LOCALHOST, *extensions))


def v1_leaf(issuer: Certificate | None) -> Certificate:
    return Certificate("localhost", issuer, version=1)


def intermediate(issuer: Certificate, *extensions: bytes) -> Certificate:
    return Certificate(f"below {issuer.name}", issuer, extensions or (IS_CA,))


def root(*extensions: bytes) -> Certificate:
    return replace(ROOT, extensions=extensions)


def usual(name: str, verdict: Verdict, own: Certificate) -> Row:
    """The peer presents everything below the root, and the root is trusted."""
    chain = [own]
    while chain[-1].issuer is not None:
        chain.append(chain[-1].issuer)
    return Row(name, verdict, tuple(chain[:-1] or chain), (chain[-1],))


def rows() -> list[Row]:
    groups = _versions, _issuers, _trust, _dates, _forgeries, _usages, _constraints, _orders
    return [
        row
        for group in (*groups, _namesakes, _common_names, _algorithms, _hosts)
        for row in group()
    ]


def _versions() -> Iterator[Row]:
    yield usual("v3-leaf", GOOD, leaf(ROOT))
    yield usual("v3-leaf-without-extensions", GOOD, Certificate("localhost", ROOT))
    yield usual("v1-leaf", GOOD, v1_leaf(ROOT))
    yield usual("v1-leaf-v1-root", GOOD, v1_leaf(V1_ROOT))
    yield usual("v3-leaf-v1-root", GOOD, leaf(V1_ROOT))
    yield usual("v1-leaf-v3-intermediate", GOOD, v1_leaf(intermediate(ROOT)))
    yield Row("v1-leaf-v1-root-sent", GOOD, (v1_leaf(V1_ROOT), V1_ROOT), (V1_ROOT,))


def _issuers() -> Iterator[Row]:
    v1 = Certificate("middle", ROOT, version=1)
    yield usual("v1-intermediate", BAD, leaf(v1))
    yield usual("v1-leaf-as-issuer-of-v1", BAD, v1_leaf(v1))
    yield usual("v1-intermediate-v1-root", BAD, v1_leaf(replace(v1, issuer=V1_ROOT)))
    yield usual("v1-intermediate-named-as-root", GOOD, leaf(replace(v1, name="root", key_id=1)))
    yield usual("ca-false-leaf-as-issuer", BAD, leaf(intermediate(ROOT, NOT_CA)))
    yield usual("intermediate-without-constraints", BAD, leaf(Certificate("middle", ROOT)))
    yield usual("root-ca-false", BAD, leaf(root(NOT_CA)))
    yield usual("root-without-extensions", BAD, leaf(root()))
    yield usual("root-without-constraints", BAD, leaf(root(x509.key_usage(x509.KEY_CERT_SIGN))))
    yield usual("leaf-ca-true", GOOD, leaf(ROOT, IS_CA))


def _trust() -> Iterator[Row]:
    middle = intermediate(ROOT)
    yield Row("trusted-intermediate", GOOD, (leaf(middle),), (middle,))
    yield Row("trusted-intermediate-all-sent", GOOD, (leaf(middle), middle, ROOT), (middle,))
    v1 = Certificate("middle", ROOT, version=1)
    yield Row("trusted-v1-intermediate", GOOD, (leaf(v1),), (v1,))
    yield Row("trusted-leaf", GOOD, (leaf(ROOT),), (leaf(ROOT),))
    yield Row("trusted-v1-leaf", GOOD, (v1_leaf(ROOT),), (v1_leaf(ROOT),))
    yield Row("untrusted-root-sent", BAD, (leaf(ROOT), ROOT), (replace(ROOT, name="other"),))
    for name, own, as_issuer in (("v1", v1_leaf(None), GOOD), ("v3", leaf(None), BAD)):
        yield usual(f"self-signed-{name}", GOOD, own)
        yield usual(f"self-signed-{name}-expired", GOOD, replace(own, days=EXPIRED))
        yield Row(f"self-signed-{name}-untrusted", BAD, (own,), (ROOT,))
        yield Row(f"self-signed-{name}-other-key", BAD, (own,), (replace(own, key_id=1),))
        # Another certificate for a trusted key is judged as one that the trusted one has issued.
        yield Row(f"self-signed-{name}-reissued", as_issuer, (replace(own, days=(-3, 3)),), (own,))
        yield Row(
            f"self-signed-{name}-reissued-expired", BAD, (replace(own, days=EXPIRED),), (own,)
        )
    yield usual("self-signed-ca-true", GOOD, leaf(None, IS_CA))
    yield usual("self-signed-ca-false", GOOD, leaf(None, NOT_CA))
    signs_code = x509.extended_key_usage(x509.CODE_SIGNING)
    yield usual("self-signed-for-code-signing", GOOD, leaf(None, signs_code))


def _dates() -> Iterator[Row]:
    for name, days in (("expired", EXPIRED), ("future", NOT_YET_VALID)):
        yield usual(f"{name}-leaf", BAD, replace(leaf(ROOT), days=days))
        yield usual(f"{name}-v1-leaf", BAD, replace(v1_leaf(ROOT), days=days))
        yield usual(f"{name}-intermediate", BAD, leaf(replace(intermediate(ROOT), days=days)))
        yield usual(f"{name}-root", GOOD, leaf(replace(ROOT, days=days)))
    old = replace(ROOT, days=EXPIRED)
    yield Row("expired-root-sent", GOOD, (leaf(old), old), (old,))
    yield Row("expired-root-sent-renewed-trusted", GOOD, (leaf(old), old), (ROOT,))


def _forgeries() -> Iterator[Row]:
    namesake = replace(ROOT, key_id=1)
    for name, make in (("v1", v1_leaf), ("v3", leaf)):
        yield usual(f"wrong-signature-{name}", BAD, replace(make(ROOT), tampered=True))
        yield Row(f"namesake-issuer-{name}", BAD, (make(namesake),), (ROOT,))
    yield Row("namesake-issuer-sent", BAD, (v1_leaf(namesake), namesake), (ROOT,))
    yield Row("namesakes-both-trusted", GOOD, (v1_leaf(namesake),), (ROOT, namesake))
    yield Row("trusted-root-after-stranger", BAD, (v1_leaf(None), ROOT), (ROOT,))
    yield Row("good-leaf-after-stranger", BAD, (replace(leaf(None), key_id=1), leaf(ROOT)), (ROOT,))
    forged = replace(intermediate(ROOT), tampered=True)
    yield usual("wrong-signature-intermediate", BAD, leaf(forged))
    yield usual("wrong-signature-root", GOOD, leaf(replace(ROOT, tampered=True)))


def _usages() -> Iterator[Row]:
    usage, purposes = x509.key_usage, x509.extended_key_usage
    no_signing = usage(x509.DIGITAL_SIGNATURE | x509.CRL_SIGN)
    yield usual("intermediate-no-cert-sign", BAD, leaf(intermediate(ROOT, IS_CA, no_signing)))
    yield usual("root-no-cert-sign", BAD, leaf(root(IS_CA, no_signing)))
    yield usual("leaf-digital-signature", GOOD, leaf(ROOT, usage(x509.DIGITAL_SIGNATURE)))
    yield usual("leaf-key-agreement-only", BAD, leaf(ROOT, usage(x509.KEY_AGREEMENT)))
    enciphers = replace(leaf(ROOT, usage(x509.KEY_ENCIPHERMENT)), key="RSA-2048")
    yield usual("leaf-key-encipherment-only", BAD, enciphers)
    yield usual("leaf-cert-sign-only", BAD, leaf(ROOT, IS_CA, usage(x509.KEY_CERT_SIGN)))
    both = purposes(x509.SERVER_AUTH, x509.CLIENT_AUTH, critical=True)
    yield usual("leaf-both-purposes-critical", GOOD, leaf(ROOT, both))
    for name, purpose, verdict in (
        ("server-auth", x509.SERVER_AUTH, SERVER_ONLY),
        ("client-auth", x509.CLIENT_AUTH, CLIENT_ONLY),
        ("code-signing", x509.CODE_SIGNING, BAD),
        ("any-purpose", x509.ANY_PURPOSE, GOOD),
    ):
        yield usual(f"leaf-{name}", verdict, leaf(ROOT, purposes(purpose)))
        yield usual(
            f"intermediate-{name}", GOOD, leaf(intermediate(ROOT, IS_CA, purposes(purpose)))
        )
    for name, bits, verdict in (
        ("client", x509.NETSCAPE_CLIENT, CLIENT_ONLY),
        ("server", x509.NETSCAPE_SERVER, SERVER_ONLY),
    ):
        yield usual(f"leaf-netscape-{name}", verdict, leaf(ROOT, x509.netscape_type(bits)))
    critical = intermediate(ROOT, IS_CA, purposes(x509.CODE_SIGNING, critical=True))
    yield usual("intermediate-code-signing-critical", GOOD, leaf(critical))


def _constraints() -> Iterator[Row]:
    last = x509.basic_constraints(ca=True, path_length=0)
    yield usual("path-length-kept", GOOD, leaf(intermediate(ROOT, last)))
    yield usual("path-length-exceeded", BAD, leaf(intermediate(intermediate(ROOT, last))))
    yield usual("path-length-of-root-exceeded", GOOD, leaf(intermediate(root(last))))

    unknown = x509.unknown_extension(critical=True)
    yield usual("unknown-extension", GOOD, leaf(ROOT, x509.unknown_extension(critical=False)))
    yield usual("unknown-critical-leaf", BAD, leaf(ROOT, unknown))
    yield usual("unknown-critical-intermediate", BAD, leaf(intermediate(ROOT, IS_CA, unknown)))
    yield usual("unknown-critical-root", GOOD, leaf(root(IS_CA, unknown)))
    yield usual("unknown-critical-self-signed", GOOD, leaf(None, unknown))
    policy = x509.certificate_policy("2.999.2", critical=True)
    yield usual("critical-policy", GOOD, leaf(intermediate(ROOT, IS_CA, policy), policy))
    demanding = intermediate(ROOT, IS_CA, policy, x509.policy_required())
    yield usual("required-policy-present", GOOD, leaf(demanding, policy))
    yield usual("required-policy-missing", BAD, leaf(demanding))
    names = x509.alternative_names("DNS:localhost", critical=True)
    yield usual("critical-alternative-names", GOOD, Certificate("localhost", ROOT, (names,)))

    for name, verdict, constraint in (
        ("permitted", GOOD, x509.name_constraints(permitted="DNS:localhost")),
        ("not-permitted", BAD, x509.name_constraints(permitted="DNS:example.com")),
        ("excluded", BAD, x509.name_constraints(excluded="DNS:localhost")),
        ("subject-not-permitted", BAD, x509.name_constraints(permitted="O:Other")),
        ("other-subject-excluded", GOOD, x509.name_constraints(excluded="O:Other")),
    ):
        constrained = intermediate(ROOT, IS_CA, constraint)
        yield usual(f"name-{name}", verdict, leaf(constrained))
        yield usual(f"name-{name}-v1", verdict, v1_leaf(constrained))
    elsewhere = x509.name_constraints(permitted="DNS:example.com")
    yield usual("name-not-permitted-by-root", GOOD, leaf(root(IS_CA, elsewhere)))


def _namesakes() -> Iterator[Row]:
    """Someone who gives openssl the same answers twice gets a leaf with its issuer's name."""
    v3 = replace(ROOT, name="localhost")
    for name, issuer, verdict in (
        ("v3", v3, GOOD),
        ("v1", replace(V1_ROOT, name="localhost"), GOOD),
        ("ca-false", replace(v3, extensions=(NOT_CA,)), BAD),
    ):
        yield usual(f"leaf-named-as-{name}-root", verdict, replace(v1_leaf(issuer), key_id=1))
    own = replace(v1_leaf(v3), key_id=1)
    yield Row("leaf-named-as-root-sent", GOOD, (own, v3), (v3,))
    yield usual("leaf-named-as-root-expired", BAD, replace(own, days=EXPIRED))
    yield usual("leaf-named-as-root-wrong-signature", BAD, replace(own, tampered=True))
    yield Row("leaf-named-as-root-self-signed", BAD, (replace(own, issuer=None),), (v3,))
    unknown = x509.unknown_extension(critical=True)
    yield usual("leaf-named-as-root-unknown-critical", BAD, replace(leaf(v3, unknown), key_id=1))
    middle = replace(v3, issuer=ROOT)
    yield usual("leaf-named-as-intermediate", GOOD, replace(own, issuer=middle))
    identified = root(IS_CA, x509.key_identifier(b"one"))
    for name, verdict in ("one", GOOD), ("two", BAD):
        pointer = x509.issuer_key_identifier(name.encode())
        yield usual(f"key-identifier-{name}-of-one", verdict, leaf(identified, pointer))


def _common_names() -> Iterator[Row]:
    """Constraints on DNS names hold for the common name, whenever that could count as the host."""
    issuer = intermediate(ROOT, IS_CA, x509.name_constraints(permitted="DNS:kafka.localhost"))
    inside, outside = "a.kafka.localhost", "a.other.localhost"
    for name, verdict, host, common_name, alternative in (
        ("inside", GOOD, inside, inside, ""),
        ("outside", BAD, outside, outside, ""),
        ("wildcard-outside", GOOD, outside, "*.other.localhost", ""),
        ("no-host-name", CLIENT_ONLY, inside, "A Person", ""),
        ("outside-beside-dns", GOOD, inside, outside, f"DNS:{inside}"),
        ("outside-beside-address", BAD, outside, outside, "IP:127.0.0.1"),
    ):
        own = Certificate(common_name, issuer)
        if alternative:
            own = replace(own, extensions=(x509.alternative_names(alternative),))
        yield replace(usual(f"constrained-cn-{name}", verdict, own), host=host)


def _orders() -> Iterator[Row]:
    upper = intermediate(ROOT)
    lower = intermediate(upper)
    own = v1_leaf(lower)
    stranger = Certificate("stranger", extensions=(IS_CA,))
    yield usual("two-intermediates", GOOD, own)
    yield Row("intermediate-missing", BAD, (own, lower), (ROOT,))
    yield Row("intermediate-missing-but-trusted", GOOD, (own, lower), (ROOT, upper))
    yield Row("intermediates-out-of-order", GOOD, (own, upper, lower), (ROOT,))
    yield Row("root-before-intermediates", GOOD, (own, ROOT, lower, upper), (ROOT,))
    yield Row("intermediate-twice", GOOD, (own, lower, lower, upper), (ROOT,))
    yield Row("stranger-last", GOOD, (own, lower, upper, stranger), (ROOT,))
    yield Row("stranger-between", GOOD, (own, stranger, lower, upper), (ROOT,))
    stale = replace(lower, days=EXPIRED)
    yield Row("expired-twin-first", GOOD, (own, stale, lower, upper), (ROOT,))


def _algorithms() -> Iterator[Row]:
    rsa = replace(ROOT, key="RSA-2048")
    for digest, verdict in (("md5", BAD), ("sha1", GOOD), ("sha512", GOOD), ("pss", GOOD)):
        yield usual(f"rsa-{digest}-signature", verdict, replace(v1_leaf(rsa), digest=digest))
    for digest in ("sha1", "sha384", "sha512"):
        yield usual(f"ecdsa-{digest}-signature", GOOD, replace(v1_leaf(ROOT), digest=digest))
    for digest in ("md5", "sha1"):
        yield usual(f"root-self-signed-with-{digest}", GOOD, leaf(replace(rsa, digest=digest)))
    yield usual("md5-signed-intermediate", BAD, leaf(replace(intermediate(rsa), digest="md5")))
    yield usual("rsa-512-intermediate", BAD, leaf(replace(intermediate(ROOT), key="RSA-512")))
    yield usual("p-192-root", BAD, leaf(replace(ROOT, key="P-192")))
    for key in ("RSA-512", "RSA-1024", "RSA-2048", "RSA-PSS", "P-384", "P-521", "Ed25519"):
        verdict = BAD if key == "RSA-512" else GOOD
        digest = "pss" if key == "RSA-PSS" else "sha256"
        issuer = replace(ROOT, key=key, digest=digest)
        yield usual(f"{key.lower()}-leaf", verdict, replace(v1_leaf(ROOT), key=key))
        yield usual(f"{key.lower()}-root", verdict, replace(v1_leaf(issuer), digest=digest))


def _hosts() -> Iterator[Row]:
    """A broker does not look at a client's host name, so the wrong ones are good for a client."""

    def host(name: str, verdict: Verdict, reached_as: str, common_name: str, *names: str) -> Row:
        own = Certificate(common_name, ROOT, version=1)
        if names:
            own = Certificate(common_name, ROOT, (x509.alternative_names(*names),))
        return replace(usual(f"host-{name}", verdict, own), host=reached_as)

    deep = "a.kafka.localhost"
    yield host("cn-other-case", GOOD, "localhost", "LocalHost")
    yield host("cn-wrong", CLIENT_ONLY, "localhost", "other")
    yield host("cn-wildcard", GOOD, deep, "*.kafka.localhost")
    yield host("cn-address", CLIENT_ONLY, "127.0.0.1", "127.0.0.1")
    yield host("san", GOOD, "localhost", "other", "DNS:another", "DNS:localhost")
    yield host("san-wrong-cn-right", CLIENT_ONLY, "localhost", "localhost", "DNS:other")
    yield host("san-wildcard", GOOD, deep, "other", "DNS:*.kafka.localhost")
    yield host(
        "san-wildcard-two-labels", CLIENT_ONLY, f"b.{deep}", "other", "DNS:*.kafka.localhost"
    )
    yield host(
        "san-wildcard-no-label", CLIENT_ONLY, "kafka.localhost", "x", "DNS:*.kafka.localhost"
    )
    yield host("san-wildcard-in-label", GOOD, f"node-{deep}", "x", "DNS:node-*.kafka.localhost")
    yield host("san-wildcard-second-label", GOOD, deep, "other", "DNS:a.*.localhost")
    yield host("san-wildcard-top-level", GOOD, "kafka.localhost", "other", "DNS:*.localhost")
    yield host("san-wildcard-alone", CLIENT_ONLY, "localhost", "other", "DNS:*")
    yield host("cn-wildcard-alone", CLIENT_ONLY, "localhost", "*")
    yield host("san-address", GOOD, "127.0.0.1", "other", "IP:127.0.0.1")
    yield host("san-wrong-address", CLIENT_ONLY, "127.0.0.1", "other", "IP:127.0.0.2")
    yield host("san-address-as-dns", CLIENT_ONLY, "127.0.0.1", "other", "DNS:127.0.0.1")
    yield host("san-name-for-address", CLIENT_ONLY, "127.0.0.1", "localhost", "DNS:localhost")
    yield host("cn-beside-address", GOOD, "localhost", "localhost", "IP:127.0.0.2")
    yield host("cn-beside-email", GOOD, "localhost", "localhost", "email:a@example.com")
    yield usual("host-wrong-self-signed", CLIENT_ONLY, Certificate("other", version=1))
    yield replace(host("wrong-unchecked", GOOD, "localhost", "other"), check_host=False)
    untrusted = Row("host-unchecked-untrusted", BAD, (v1_leaf(None),), (ROOT,))
    yield replace(untrusted, check_host=False)
