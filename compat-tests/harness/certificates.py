"""A certificate authority for tests. Every key is made as the check runs."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.jvm import QUICK_JVM
from harness.toolchain import call

ELLIPTIC = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("-newkey", "rsa:2048")
LOOPBACK = "IP:127.0.0.1,DNS:localhost"


@dataclass(frozen=True)
class Identity:
    """A key and its certificate, as PEM files."""

    key: Path
    certificate: Path

    def pem(self, password: str = "", *cipher: str) -> Path:
        """Writes the key and the certificate to one file.

        With a password, the key is encrypted PKCS#8. `cipher` holds flags for `openssl pkcs8`.
        """
        key = self.key.read_text()
        if password:
            flags = [f"-in={self.key}", f"-passout=pass:{password}", *cipher]
            key = call(["openssl", "pkcs8", "-topk8", *flags])
        path = self.key.with_suffix(".encrypted.pem" if password else ".pem")
        path.write_text(key + self.certificate.read_text())
        return path

    def pkcs12(self, password: str) -> Path:
        path = self.key.with_suffix(".p12")
        files = ["-inkey", self.key, "-in", self.certificate, "-out", path]
        call(["openssl", "pkcs12", "-export", *map(str, files), f"-passout=pass:{password}"])
        return path


class Authority:
    def __init__(self, folder: Path) -> None:
        """Creates the directory `folder`, and a certificate authority that is named after it."""
        folder.mkdir()
        self.name = folder.name
        self._folder = folder
        self._own = self._make(
            "ca", f"/CN={folder.name}", *ELLIPTIC, "-addext=keyUsage=keyCertSign"
        )
        self.certificate = self._own.certificate

    def issue(
        self, name: str, subject: str = "", hosts: str = LOOPBACK, key: tuple[str, ...] = ELLIPTIC
    ) -> Identity:
        """Issues a client or server certificate. The subject defaults to /CN=`name`."""
        return self._make(name, subject or f"/CN={name}", *key, *self._signing(hosts))

    def keystore(self, name: str, subject: str, password: str, kind: str = "PKCS12") -> Path:
        """Creates a keystore by the steps in Kafka's manual: keytool generates the key, and then
        imports a certificate chain that ends in this authority.
        """
        path = self._folder / f"{name}.{kind.lower()}"
        request, chain = path.with_suffix(".csr"), path.with_suffix(".crt")
        store = ["-keystore", str(path), "-storetype", kind, "-alias", name, "-keypass", password]
        keytool(password, "-genkeypair", *store, "-keyalg", "EC", "-dname", subject)
        keytool(password, "-certreq", *store, "-file", request)
        signed = call(["openssl", "req", "-x509", "-in", request, *self._signing(LOOPBACK)])
        chain.write_text(signed + self.certificate.read_text())
        keytool(password, "-importcert", *store, "-file", chain)
        return path

    def truststore(self, password: str) -> Path:
        """Creates a PKCS#12 truststore with keytool that holds the authority's certificate."""
        path = self._folder / "truststore.p12"
        self.add_to(path, password)
        return path

    def add_to(self, store: Path, password: str) -> None:
        """Adds the authority's certificate to `store` as a trusted entry, creating the store if
        needed.
        """
        keytool(password, "-importcert", "-keystore", store, "-file", self.certificate)

    def _signing(self, hosts: str) -> list[str]:
        return [
            f"-CA={self.certificate}",
            f"-CAkey={self._own.key}",
            "-addext=basicConstraints=CA:FALSE",
            f"-addext=subjectAltName={hosts}",
        ]

    def _make(self, name: str, subject: str, *flags: str) -> Identity:
        made = Identity(self._folder / f"{name}.key", self._folder / f"{name}.crt")
        files = [f"-keyout={made.key}", f"-out={made.certificate}"]
        call(["openssl", "req", "-x509", "-noenc", "-subj", subject, *files, *flags])
        return made


def keytool(password: str, *args: str | Path) -> None:
    quick = [f"-J{flag}" for flag in QUICK_JVM]
    call(["keytool", *quick, *args, "-storepass", password, "-noprompt"])


@cache
def lasting_authority() -> Authority:
    """Returns the authority for brokers that several checks share.

    Its files are deleted when the run ends.
    """
    return Authority(Path(_lasting_folder().name) / "test-ca")


@cache
def _lasting_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ottla-compat-")
