"""Keys and stores that a fixture mounts as made/NAME.

They are generated on each run, so that the repository holds no keys.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from harness.certificates import Identity, lasting_authority
from harness.secured import STORE_PASSWORD

PREFIX = "made/"


@cache
def _broker() -> Identity:
    return lasting_authority().issue("container", hosts="DNS:localhost,DNS:kafka")


@cache
def _truststore() -> Path:
    return lasting_authority().truststore(STORE_PASSWORD)


FILES: dict[str, Callable[[], bytes]] = {
    "ca.crt": lambda: lasting_authority().certificate.read_bytes(),
    "broker.crt": lambda: _broker().certificate.read_bytes(),
    "broker.key": lambda: _broker().key.read_bytes(),
    "keystore.p12": lambda: _broker().pkcs12(STORE_PASSWORD).read_bytes(),
    "truststore.p12": lambda: _truststore().read_bytes(),
    "password": lambda: f"{STORE_PASSWORD}\n".encode(),
}
