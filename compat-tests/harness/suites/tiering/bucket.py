"""A small S3 client, with which a check sees the store without ottla's help."""

import hashlib
import hmac
import http.client
import time
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from harness.expect import expect

REGION = "us-east-1"


class Keys(NamedTuple):
    access_key_id: str
    secret: str


class Response(NamedTuple):
    status: int
    body: bytes


class Bucket:
    """One bucket of a server on loopback. It sends each request once."""

    def __init__(self, port: int, name: str, keys: Keys, timeout_seconds: float = 30) -> None:
        self._host = f"127.0.0.1:{port}"
        self._name = name
        self._keys = keys
        self._timeout_seconds = timeout_seconds

    def get(self, key: str) -> bytes:
        return self._successful("GET", key)

    def put(self, key: str, body: bytes) -> None:
        self._successful("PUT", key, body=body)

    def delete(self, key: str) -> None:
        self._successful("DELETE", key)

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """Lists the objects whose keys begin with `prefix`, with their sizes."""
        found: dict[str, int] = {}
        query = {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self._successful("GET", "", query))
            for entry in page.iterfind("{*}Contents"):
                found[entry.findtext("{*}Key", "")] = int(entry.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return found
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def request(
        self, method: str, key: str, query: Mapping[str, str] | None = None, body: bytes = b""
    ) -> Response:
        """Sends a request for an object, or for the bucket itself if `key` is empty."""
        path = quote(f"/{self._name}/{key}" if key else f"/{self._name}")
        pairs = sorted((query or {}).items())
        parameters = "&".join(f"{name}={quote(value, safe='')}" for name, value in pairs)
        headers = self._signed_headers(method, path, parameters, body)
        connection = http.client.HTTPConnection(self._host, timeout=self._timeout_seconds)
        with closing(connection):
            connection.request(method, f"{path}?{parameters}".rstrip("?"), body, headers)
            response = connection.getresponse()
            return Response(response.status, response.read())

    def _successful(
        self, method: str, key: str, query: Mapping[str, str] | None = None, body: bytes = b""
    ) -> bytes:
        status, content = self.request(method, key, query, body)
        expect(status < 300, f"{method} {self._name}/{key} got {status}: {content[:300]!r}")
        return content

    def _signed_headers(self, method: str, path: str, query: str, body: bytes) -> dict[str, str]:
        """Returns the headers of AWS Signature Version 4."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        body_hash = hashlib.sha256(body).hexdigest()
        headers = {"host": self._host, "x-amz-content-sha256": body_hash, "x-amz-date": now}
        names = ";".join(headers)
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        canonical = "\n".join([method, path, query, lines, names, body_hash])
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        signature = f"AWS4{self._keys.secret}".encode()
        for part in (*scope.split("/"), text):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self._keys.access_key_id}/{scope}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        return headers
