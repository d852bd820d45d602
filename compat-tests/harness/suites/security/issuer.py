"""An OAuth issuer on loopback. A GET returns its keys, and a POST a signed token."""

import base64
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness.toolchain import call

AUDIENCE = "kafka"
KEY = {"alg": "RS256", "kid": "only"}


class Issuer(ThreadingHTTPServer):
    def __init__(self, folder: Path, subject: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tokens: list[str] = []
        """The tokens that have been issued."""
        self._subject = subject
        self._key = folder / "issuer.key"
        call(["openssl", "genrsa", "-out", self._key, "2048"])

    def keys(self) -> object:
        modulus = call(["openssl", "rsa", "-in", self._key, "-noout", "-modulus"]).split("=")[1]
        public = {"kty": "RSA", "use": "sig", "n": _encode(bytes.fromhex(modulus)), "e": "AQAB"}
        return {"keys": [KEY | public]}

    def grant(self) -> object:
        now = int(time.time())
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": self._subject}
        parts = KEY, {**claims, "iat": now, "exp": now + 3600}
        text = ".".join(_encode(json.dumps(part).encode()) for part in parts)
        unsigned = self._key.with_name(f"token-{threading.get_ident()}")
        unsigned.write_text(text)
        signed = call(["openssl", "dgst", "-sha256", "-hex", "-sign", self._key, unsigned])
        token = f"{text}.{_encode(bytes.fromhex(signed.split()[-1]))}"
        self.tokens.append(token)
        return {"access_token": token, "token_type": "Bearer"}


class _Handler(BaseHTTPRequestHandler):
    server: Issuer

    def do_GET(self) -> None:
        self._answer(self.server.keys())

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self._answer(self.server.grant())

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def token_issuer(folder: Path, subject: str) -> Iterator[Issuer]:
    with Issuer(folder, subject) as issuer:
        threading.Thread(target=issuer.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield issuer
        finally:
            issuer.shutdown()


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
