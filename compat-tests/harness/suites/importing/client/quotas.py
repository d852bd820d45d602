"""Sets and lists quotas with version 0 of the requests, which neither Python client offers."""

import io
import socket
import struct
from collections.abc import Mapping
from typing import Any

from harness.expect import expect_equal
from harness.suites.importing.client.site import SECONDS, Site

Entity = Mapping[str, str | None]
"""A quota entity: for each type (user, client-id or ip), a name, or None for the default."""

_DESCRIBE, _ALTER = 48, 49


def alter(site: Site, entity: Entity, key: str, value: float | None) -> None:
    """Sets a quota, or removes it if `value` is None."""
    parts = b"".join(_string(kind) + _string(name) for kind, name in entity.items())
    change = struct.pack(">i", 1) + _string(key) + struct.pack(">d?", value or 0, value is None)
    answer = _ask(site, _ALTER, struct.pack(">ii", 1, len(entity)) + parts + change + b"\0")
    expect_equal(_read(answer, "iih")[2], 0, f"the error in setting {key} for {entity}")


def describe(site: Site) -> list[str]:
    """Returns the quotas of users, client ids and IP addresses."""
    answer = _ask(site, _DESCRIBE, struct.pack(">i?", 0, False))
    expect_equal(_read(answer, "ih")[1], 0, "the error in describing quotas")
    _read_string(answer)
    quotas = []
    for _ in _items(answer):
        entity = sorted(f"{_read_string(answer)}={_read_string(answer)}" for _ in _items(answer))
        limits = [f"{_read_string(answer)}={_read(answer, 'd')[0]}" for _ in _items(answer)]
        quotas += [f"{entity} {limit}" for limit in limits]
    return sorted(quotas)


def _ask(site: Site, api: int, body: bytes) -> io.BytesIO:
    host, _, port = site.address.partition(",")[0].partition(":")
    request = struct.pack(">hhi", api, 0, 1) + _string("quotas") + body
    with socket.create_connection((host, int(port)), SECONDS) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as reply:
            return io.BytesIO(reply.read(int.from_bytes(reply.read(4)))[4:])


def _string(text: str | None) -> bytes:
    return struct.pack(">h", -1) if text is None else struct.pack(">h", len(text)) + text.encode()


def _read(answer: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f">{layout}", answer.read(struct.calcsize(f">{layout}")))


def _items(answer: io.BytesIO) -> range:
    return range(_read(answer, "i")[0])


def _read_string(answer: io.BytesIO) -> str | None:
    (length,) = _read(answer, "h")
    return None if length < 0 else answer.read(length).decode()
