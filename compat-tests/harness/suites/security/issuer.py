"""An OAuth issuer on loopback. A GET returns its keys, and a POST a signed token.

`GET /moved?URL` redirects to URL.
"""

import base64
import json
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseServer
from typing import TypeVar
from urllib.parse import parse_qsl

from harness.certificates import Identity
from harness.login import OAUTHBEARER, jaas
from harness.toolchain import call

ISSUER = "https://login.example"
AUDIENCE = "kafka"
KEY = {"alg": "RS256", "kid": "only"}
HANDLER = "org.apache.kafka.common.security.oauthbearer.OAuthBearer{}CallbackHandler"
ALLOWED_URLS = "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="
"""Kafka and its clients fetch no URL that this flag of the JVM does not list."""

Server = TypeVar("Server", bound=BaseServer)


@dataclass(frozen=True)
class TokenRequest:
    credentials: str
    """ID:SECRET, from the Authorization header."""
    form: dict[str, str]


class Issuer(ThreadingHTTPServer):
    def __init__(self, folder: Path, subject: str, identity: Identity | None = None) -> None:
        """Serves HTTPS if it has an `identity`. All issuers of one folder share their key."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.server_port}"
        if identity:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(identity.certificate, identity.key)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.tokens: list[str] = []
        """The tokens that have been issued."""
        self.requests: list[TokenRequest] = []
        self.paths: list[str] = []
        """The paths of the GET requests."""
        self._subject = subject
        self._key = folder / "issuer.key"
        if not self._key.exists():
            call(["openssl", "genrsa", "-out", self._key, "2048"])

    def keys(self) -> object:
        modulus = call(["openssl", "rsa", "-in", self._key, "-noout", "-modulus"]).split("=")[1]
        public = {"kty": "RSA", "use": "sig", "n": _encode(bytes.fromhex(modulus)), "e": "AQAB"}
        return {"keys": [KEY | public]}

    def token(self, audience: str = AUDIENCE) -> str:
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": audience, "sub": self._subject}
        parts = KEY, {**claims, "iat": now, "exp": now + 3600}
        text = ".".join(_encode(json.dumps(part).encode()) for part in parts)
        unsigned = self._key.with_name(f"token-{threading.get_ident()}")
        unsigned.write_text(text)
        signed = call(["openssl", "dgst", "-sha256", "-hex", "-sign", self._key, unsigned])
        self.tokens.append(f"{text}.{_encode(bytes.fromhex(signed.split()[-1]))}")
        return self.tokens[-1]


class _Handler(BaseHTTPRequestHandler):
    server: Issuer

    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        path, _, target = self.path.partition("?")
        if path == "/moved":
            self.send_response(HTTPStatus.FOUND)
            self.send_header("Location", target)
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            self._answer(HTTPStatus.OK, self.server.keys())

    def do_POST(self) -> None:
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        basic = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        self.server.requests.append(TokenRequest(basic.decode(), dict(parse_qsl(form))))
        if b":wrong" in basic:
            self._answer(HTTPStatus.UNAUTHORIZED, {"error": "invalid_client"})
        else:
            token = self.server.token()
            self._answer(HTTPStatus.OK, {"access_token": token, "token_type": "Bearer"})

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, status: HTTPStatus, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(server: Server) -> Iterator[Server]:
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def validator_settings(listener: str, keys_url: str, **options: str) -> dict[str, str]:
    """Returns the settings with which a listener takes the issuer's tokens.

    `options` are for the login module.
    """
    own = f"listener.name.{listener.lower()}"
    if options:
        # Once the module has options, Kafka makes itself an unsigned token, which needs a subject.
        options["unsecuredLoginStringClaim_sub"] = "unused"
    return {
        f"{own}.sasl.enabled.mechanisms": OAUTHBEARER,
        f"{own}.oauthbearer.sasl.jaas.config": jaas(OAUTHBEARER, **options),
        f"{own}.oauthbearer.sasl.server.callback.handler.class": HANDLER.format("Validator"),
        f"{own}.sasl.oauthbearer.jwks.endpoint.url": keys_url,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": ISSUER,
    }


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
