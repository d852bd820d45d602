"""Logs in and creates delegation tokens, and checks a broker that has as many as it takes."""

import base64
import hashlib
import hmac
from itertools import repeat

from harness.broker import free_port
from harness.check import Context
from harness.expect import expect_equal
from harness.suites.costs.bystanders import watched
from harness.suites.costs.messages import Repeated, Request, numbered
from harness.suites.costs.peer import Peer
from harness.suites.costs.refusals import fill_until_refused
from harness.suites.costs.subject import running
from harness.suites.disks.server import report
from harness.suites.overload.capped import MOST_RESIDENT

SETTINGS = {"delegation.token.secret.key": "a key for the checks"}
SALTED_PASSWORD = b"p" * 32
NOT_FOUND = 62


def add_user(user: str) -> Request:
    secret = {"Salt": b"s" * 32, "SaltedPassword": SALTED_PASSWORD}
    upsertion = {"Name": user, "Mechanism": 1, "Iterations": 4096, **secret}
    return Request("AlterUserScramCredentials", 0, {"Upsertions": [upsertion]})


def log_in(peer: Peer, user: str) -> None:
    """Logs in with SCRAM-SHA-256, as a user who has SALTED_PASSWORD."""

    def send(message: bytes) -> bytes:
        return bytes(peer.call(Request("SaslAuthenticate", 2, {"AuthBytes": message}))["AuthBytes"])

    peer.call(Request("SaslHandshake", 1, {"Mechanism": "SCRAM-SHA-256"}))
    greeting = f"n={user},r=nonce".encode()
    challenge = send(b"n,," + greeting)
    answer = b"c=biws," + challenge.partition(b",")[0]
    key = hmac.digest(SALTED_PASSWORD, b"Client Key", "sha256")
    exchange = b",".join([greeting, challenge, answer])
    signature = hmac.digest(hashlib.sha256(key).digest(), exchange, "sha256")
    proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    send(answer + b",p=" + base64.b64encode(proof))


def users(name: str, count: int) -> Repeated:
    return Repeated({"PrincipalType": "User", "PrincipalName": name}, count)


def create(renewers: object = ()) -> Request:
    return Request("CreateDelegationToken", 3, {"Renewers": renewers})


def all_tokens(context: Context) -> None:
    """Fills the metadata with tokens, and then lists them and searches them on 32 connections."""
    port = free_port()
    settings = {
        **SETTINGS,
        "listeners": f"PLAINTEXT://127.0.0.1:{free_port()},SASL_PLAINTEXT://127.0.0.1:{port}",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
    }
    with running(context, settings) as subject, subject.client() as admin, watched(subject):
        admin.call(add_user("owner"))
        with subject.crowd(32, port) as (peers, threads):
            for peer in peers:
                log_in(peer, "owner")
            token = create(users(numbered("u"), 100))
            count = fill_until_refused(
                subject, peers[0], repeat(token, 100_000), "max.metadata.bytes"
            )
            report(f"{count:,} tokens with 100 renewers each")
            for request, codes in (
                (Request("DescribeDelegationToken", 3, {"Owners": None}), set()),
                (Request("RenewDelegationToken", 2, {"Hmac": bytes(64)}), {NOT_FOUND}),
            ):
                for errors in threads.map(Peer.attempt, peers, repeat(request)):
                    expect_equal(errors and errors.codes, codes, f"the errors of {request.api}")
        subject.expect_peak_below(MOST_RESIDENT)
