"""OAuth with no expected issuer or audience.

By default ottla warns, where Kafka 4.4 does not start.
"""

import json
import re

from harness.broker import Settings
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.login import OAUTHBEARER
from harness.suites.integrity.configured import Configured
from harness.suites.security.issuer import Issuer

CLAIMS = {"issuer": "https://login.example", "audience": "kafka"}


def without_an_expected(claim: str, context: Context) -> None:
    keys = context.scratch / "keys.json"
    with Issuer(context.scratch, subject="app") as issuer:
        keys.write_text(json.dumps(issuer.keys()))
    [other] = set(CLAIMS) - {claim}
    expected = f"sasl.oauthbearer.expected.{claim}"
    allow = f"sasl.oauthbearer.allow.unverified.{claim}"

    def broker(settings: Settings) -> Configured:
        common = {
            "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": OAUTHBEARER,
            "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
            f"sasl.oauthbearer.expected.{other}": CLAIMS[other],
        }
        return Configured(context, {**common, **settings}, {})

    for what, text in _outputs(broker({})).items():
        expect(bool(_warnings(text, claim)), f"{what} has no warning that names {expected}")
        expect_equal(_warnings(text, other), [], f"the warnings about the {other} in {what}")
    for what, text in _outputs(broker({allow: "false", expected: CLAIMS[claim]})).items():
        expect_equal(_warnings(text, claim), [], f"the warnings in {what}, with {expected} set")
    _outputs(broker({allow: "true"}))
    broker({allow: "false"}).expect_refusal(re.escape(expected))
    broker({f"listener.name.client.oauthbearer.{allow}": "false"}).expect_refusal(claim)


def _outputs(broker: Configured) -> dict[str, str]:
    """Returns the output of `config check` and of a start, both of which must succeed."""
    checked = broker.config_check()
    with broker.serving() as process:
        pass
    return {"config check": checked, "the log": process.stdout + process.stderr}


def _warnings(text: str, claim: str) -> list[str]:
    setting = re.compile(rf"sasl\.oauthbearer\.(expected|allow\.unverified)\.{claim}")
    return [line for line in text.splitlines() if "warn" in line.lower() and setting.search(line)]
