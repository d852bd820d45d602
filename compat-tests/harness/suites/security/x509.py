"""Writes certificates field by field (RFC 5280), so that they can be as odd as a check needs.

The openssl command only generates keys and signs. What else it will write depends on its release.
"""

import hashlib
import ipaddress
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.certificates import Identity
from harness.toolchain import call

SEQUENCE, SET, INTEGER, BITS, OCTETS, UTF8, UTC_TIME = 0x30, 0x31, 0x02, 0x03, 0x04, 0x0C, 0x17
TRUE, NULL = b"\x01\x01\xff", b"\x05\x00"

DIGITAL_SIGNATURE, KEY_ENCIPHERMENT, KEY_AGREEMENT = 0x80, 0x20, 0x08
KEY_CERT_SIGN, CRL_SIGN = 0x04, 0x02
NETSCAPE_CLIENT, NETSCAPE_SERVER = 0x80, 0x40
SERVER_AUTH, CLIENT_AUTH = "1.3.6.1.5.5.7.3.1", "1.3.6.1.5.5.7.3.2"
CODE_SIGNING, ANY_PURPOSE = "1.3.6.1.5.5.7.3.3", "2.5.29.37.0"

CURRENT, EXPIRED, NOT_YET_VALID = (-2, 2), (-4, -2), (2, 4)
"""Periods of validity, in days from now."""

_KEYS = {
    **{f"P-{n}": ("EC", f"-pkeyopt=ec_paramgen_curve:P-{n}") for n in (192, 256, 384, 521)},
    **{f"RSA-{n}": ("RSA", f"-pkeyopt=rsa_keygen_bits:{n}") for n in (512, 1024, 2048)},
    "RSA-PSS": ("RSA-PSS", "-pkeyopt=rsa_keygen_bits:2048"),
    "Ed25519": ("ED25519",),
}


@dataclass(frozen=True)
class Certificate:
    """Describes a certificate. Those with the same name, key type and `key_id` share a key."""

    name: str
    """The subject's common name."""
    issuer: "Certificate | None" = None
    """None makes it self-signed."""
    extensions: tuple[bytes, ...] = ()
    version: int = 3
    key: str = "P-256"
    key_id: int = 0
    digest: str = "sha256"
    """The digest in the issuer's signature. `pss` is SHA-256 with RSASSA-PSS padding."""
    days: tuple[int, int] = CURRENT
    tampered: bool = False
    """Whether the signature is over other contents."""


class Mint:
    """Writes certificates and keys into a folder. Every subject has the given organization."""

    def __init__(self, folder: Path, organization: str) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._organization = organization
        self._keys: dict[tuple[str, str, int], Path] = {}
        self._signed: dict[Certificate, str] = {}

    def identity(self, *chain: Certificate) -> Identity:
        """Returns the key of the first certificate, and a file with the whole chain."""
        return Identity(self._key(chain[0]), self.bundle(*chain))

    def bundle(self, *certificates: Certificate) -> Path:
        text = "".join(map(self._pem, certificates))
        path = self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:8]}.crt"
        path.write_text(text)
        return path

    def _pem(self, certificate: Certificate) -> str:
        if certificate not in self._signed:
            self._signed[certificate] = ssl.DER_cert_to_PEM_cert(self._encode(certificate))
        return self._signed[certificate]

    def _encode(self, certificate: Certificate) -> bytes:
        issuer = certificate.issuer or certificate
        algorithm, flags = _signature_algorithm(issuer.key, certificate.digest)
        serial = b"\x01" + hashlib.sha256(repr(certificate).encode()).digest()[:8]
        extensions = _der(0xA3, _der(SEQUENCE, *certificate.extensions))
        contents = _der(
            SEQUENCE,
            _der(0xA0, _der(INTEGER, b"\x02")) if certificate.version == 3 else b"",
            _der(INTEGER, serial),
            algorithm,
            _name(self._organization, issuer.name),
            _der(SEQUENCE, *map(_time, certificate.days)),
            _name(self._organization, certificate.name),
            self._key(certificate).with_suffix(".public").read_bytes(),
            extensions if certificate.extensions else b"",
        )
        unsigned, signature = self._folder / "unsigned", self._folder / "signature"
        unsigned.write_bytes(contents + b"!" if certificate.tampered else contents)
        files = [f"-inkey={self._key(issuer)}", f"-in={unsigned}", f"-out={signature}"]
        call(["openssl", "pkeyutl", "-sign", "-rawin", *files, *flags])
        return _der(SEQUENCE, contents, algorithm, _der(BITS, b"\0", signature.read_bytes()))

    def _key(self, certificate: Certificate) -> Path:
        owner = certificate.name, certificate.key, certificate.key_id
        if owner not in self._keys:
            path = self._keys[owner] = self._folder / f"{len(self._keys)}.key"
            call(["openssl", "genpkey", "-algorithm", *_KEYS[certificate.key], f"-out={path}"])
            public = ["-pubout", "-outform=DER", f"-out={path.with_suffix('.public')}"]
            call(["openssl", "pkey", f"-in={path}", *public])
        return self._keys[owner]


def basic_constraints(*, ca: bool, path_length: int | None = None) -> bytes:
    limit = b"" if path_length is None else _der(INTEGER, bytes([path_length]))
    return _extension("2.5.29.19", _der(SEQUENCE, TRUE if ca else b"", limit), critical=True)


def key_usage(bits: int) -> bytes:
    return _extension("2.5.29.15", _bits(bits), critical=True)


def extended_key_usage(*purposes: str, critical: bool = False) -> bytes:
    return _extension("2.5.29.37", _der(SEQUENCE, *map(_oid, purposes)), critical=critical)


def alternative_names(*names: str, critical: bool = False) -> bytes:
    """Takes names as openssl writes them: DNS:localhost, IP:127.0.0.1 or email:a@example.com."""
    return _extension("2.5.29.17", _der(SEQUENCE, *map(_general_name, names)), critical=critical)


def name_constraints(*, permitted: str = "", excluded: str = "") -> bytes:
    """Takes names as `alternative_names` does, or O:NAME for the subjects of one organization."""
    subtrees = [
        _der(tag, _der(SEQUENCE, _general_name(name)))
        for tag, name in ((0xA0, permitted), (0xA1, excluded))
        if name
    ]
    return _extension("2.5.29.30", _der(SEQUENCE, *subtrees), critical=True)


def certificate_policy(policy: str, *, critical: bool) -> bytes:
    return _extension("2.5.29.32", _der(SEQUENCE, _der(SEQUENCE, _oid(policy))), critical=critical)


def policy_required() -> bytes:
    """Returns policy constraints by which every certificate below must name a policy."""
    return _extension("2.5.29.36", _der(SEQUENCE, _der(0x80, b"\0")), critical=True)


def netscape_type(bits: int) -> bytes:
    return _extension("2.16.840.1.113730.1.1", _bits(bits), critical=False)


def key_identifier(identifier: bytes) -> bytes:
    return _extension("2.5.29.14", _der(OCTETS, identifier), critical=False)


def issuer_key_identifier(identifier: bytes) -> bytes:
    return _extension("2.5.29.35", _der(SEQUENCE, _der(0x80, identifier)), critical=False)


def unknown_extension(*, critical: bool) -> bytes:
    return _extension("2.999.1", NULL, critical=critical)


def _extension(oid: str, value: bytes, *, critical: bool) -> bytes:
    return _der(SEQUENCE, _oid(oid), TRUE if critical else b"", _der(OCTETS, value))


def _bits(bits: int) -> bytes:
    unused = (bits & -bits).bit_length() - 1
    return _der(BITS, bytes([unused, bits]))


def _general_name(name: str) -> bytes:
    kind, _, value = name.partition(":")
    if kind == "IP":
        return _der(0x87, ipaddress.ip_address(value).packed)
    if kind == "O":
        return _der(0xA4, _name(value, ""))
    return _der({"email": 0x81, "DNS": 0x82}[kind], value.encode())


def _name(organization: str, common_name: str) -> bytes:
    parts = (("2.5.4.10", organization), ("2.5.4.3", common_name))
    pairs = [_der(SEQUENCE, _oid(oid), _der(UTF8, text.encode())) for oid, text in parts if text]
    return _der(SEQUENCE, *(_der(SET, pair) for pair in pairs))


def _signature_algorithm(key: str, digest: str) -> tuple[bytes, list[str]]:
    """Returns the AlgorithmIdentifier, and the flags with which `openssl pkeyutl` signs so."""
    if key == "Ed25519":
        return _der(SEQUENCE, _oid("1.3.101.112")), []
    if digest == "pss":
        sha256 = _der(SEQUENCE, _oid("2.16.840.1.101.3.4.2.1"), NULL)
        mask = _der(SEQUENCE, _oid("1.2.840.113549.1.1.8"), sha256)
        salt = _der(INTEGER, bytes([32]))
        parameters = _der(SEQUENCE, _der(0xA0, sha256), _der(0xA1, mask), _der(0xA2, salt))
        flags = ["-digest=sha256", "-pkeyopt=rsa_padding_mode:pss", "-pkeyopt=rsa_pss_saltlen:32"]
        return _der(SEQUENCE, _oid("1.2.840.113549.1.1.10"), parameters), flags
    if key.startswith("RSA"):
        number = {"md5": 4, "sha1": 5, "sha256": 11, "sha384": 12, "sha512": 13}[digest]
        return _der(SEQUENCE, _oid(f"1.2.840.113549.1.1.{number}"), NULL), [f"-digest={digest}"]
    suffix = {"sha1": "1", "sha256": "3.2", "sha384": "3.3", "sha512": "3.4"}[digest]
    return _der(SEQUENCE, _oid(f"1.2.840.10045.4.{suffix}")), [f"-digest={digest}"]


def _time(days: int) -> bytes:
    moment = datetime.now(UTC) + timedelta(days=days)
    return _der(UTC_TIME, moment.strftime("%y%m%d%H%M%SZ").encode())


def _oid(dotted: str) -> bytes:
    first, second, *rest = map(int, dotted.split("."))
    encoded = b""
    for number in (40 * first + second, *rest):
        shifts = range(7, number.bit_length(), 7)
        leading = [0x80 | number >> shift & 0x7F for shift in reversed(shifts)]
        encoded += bytes([*leading, number & 0x7F])
    return _der(0x06, encoded)


def _der(tag: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    if len(body) < 0x80:
        return bytes([tag, len(body)]) + body
    length = len(body).to_bytes((len(body).bit_length() + 7) // 8)
    return bytes([tag, 0x80 | len(length)]) + length + body
