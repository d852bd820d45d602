"""A client logs in by OAUTHBEARER, with a token from the issuer or from a file."""

from pathlib import Path

from harness.broker import Settings
from harness.certificates import lasting_authority
from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.login import OAUTHBEARER, jaas
from harness.secured import SECRET
from harness.suites.security.admin_client import own_client
from harness.suites.security.issuer import (
    ALLOWED_URLS,
    HANDLER,
    Issuer,
    TokenRequest,
    serving,
    validator_settings,
)
from harness.suites.security.node import expect_not_in, single_node
from harness.suites.security.proxy import Tap

CREDENTIALS = "sasl.oauthbearer.client.credentials.client"


def log_in(context: Context) -> None:
    authority = lasting_authority()
    with (
        serving(Issuer(context.scratch, "app")) as http,
        serving(Issuer(context.scratch, "app", authority.issue("issuer"))) as https,
    ):
        keys, url, secure_url = f"{http.url}/keys", f"{http.url}/token", f"{https.url}/token"
        token = context.scratch / "token"
        env = {"KAFKA_OPTS": ALLOWED_URLS + ",".join([keys, url, secure_url, f"file:{token}"])}
        prefix = ["env", *map("=".join, env.items())]
        node = single_node(context, "SASL_PLAINTEXT", validator_settings("CLIENT", keys), prefix)
        client = own_client(context, env)

        def expect_grant(issuer: Issuer, settings: Settings, sent: str, **form: str) -> None:
            issuer.requests.clear()
            client.expect_accepted(node.address, context.properties("client", settings))
            request = TokenRequest(sent, {"grant_type": "client_credentials", **form})
            expect_equal(issuer.requests, [request], "the requests for a token")

        def refusal(settings: Settings) -> str:
            error = client.error(node.address, context.properties("client", settings))
            expect(bool(error), "the client logged in")
            for secret in SECRET, *(each.rpartition(".")[2] for each in http.tokens):
                expect_not_in(error, secret, "the client's error")
            return error

        options = {"clientId": "app", "clientSecret": SECRET}
        sent = f"app:{SECRET}"
        expect_grant(http, _settings(url, **options), sent)
        scoped = _settings(url, **options, scope="read write", extension_cluster="one")
        expect_grant(http, scoped, sent, scope="read write")
        named = {
            f"{CREDENTIALS}.id": "named",
            f"{CREDENTIALS}.secret": f"a+b/{SECRET}=",
            "sasl.oauthbearer.scope": "named",
        }
        expect_grant(http, _settings(url) | named, f"named:a+b/{SECRET}=", scope="named")
        # The settings win over the login module's options.
        expect_grant(http, scoped | named, f"named:a+b/{SECRET}=", scope="named")
        encoded = _settings(url) | named | {"sasl.oauthbearer.header.urlencode": "true"}
        expect_grant(http, encoded, f"named:a%2Bb%2F{SECRET}%3D", scope="named")
        trust = {
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(authority.certificate),
        }
        expect_grant(https, _settings(secure_url, **options, **trust), sent)

        at_once = {"sasl.login.retry.backoff.max.ms": "200"}
        expect_match("(?i)certif", refusal(_settings(secure_url, **options) | at_once))
        wrong = _settings(url, clientId="app", clientSecret=f"wrong-{SECRET}")
        expect_match("401|invalid_client|login", refusal(wrong))

        with serving(Tap(node.port)) as tap:
            client.expect_accepted(tap.address, context.properties("client", scoped))
            expect(b"\x01cluster=one\x01" in tap.seen, "the client sent no SASL extension")

        token.write_text(f"{http.token()}\n")
        client.expect_accepted(node.address, context.properties("file", token_file_settings(token)))
        token.write_text(http.token(audience="another"))
        expect_match("(?i)invalid_token|refuses the token", refusal(token_file_settings(token)))


def token_file_settings(token: Path) -> dict[str, str]:
    return _settings(f"file:{token}")


def _settings(url: str, **options: str) -> dict[str, str]:
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": OAUTHBEARER,
        "sasl.jaas.config": jaas(OAUTHBEARER, **options),
        "sasl.login.callback.handler.class": HANDLER.format("Login"),
        "sasl.oauthbearer.token.endpoint.url": url,
    }
