"""kcat as one user. It starts so fast that a check can poll with it."""

from pathlib import Path

from harness.broker import Endpoint, Settings
from harness.certificates import Identity
from harness.check import Context
from harness.expect import expect, expect_match, wait_until
from harness.login import kcat_flags
from harness.process import Process

DENIED = "Topic authorization failed"
BAD_LOGIN = "SASL authentication error"


class Kcat:
    def __init__(self, context: Context, broker: Endpoint, settings: Settings) -> None:
        self._context = context
        self._command = ["kcat", "-b", broker.address, *kcat_flags(settings)]

    def start(self, *flags: str) -> Process:
        return self._context.processes.start("kcat", [*self._command, *flags])

    def produce(self, topic: str, lines: str = "record\n", *flags: str) -> Process:
        process = self.start("-P", "-t", topic, "-p", "0", *flags)
        process.finish(lines)
        return process

    def consume(self, topic: str) -> list[str]:
        process = self.start("-C", "-t", topic, "-p", "0", "-e", "-X", "fetch.wait.max.ms=10")
        process.finish()
        return process.lines()

    def expect_refusal(self, topic: str, pattern: str) -> None:
        refusal = self._refusal(topic)
        expect(refusal is not None, f"a record for {topic} was accepted")
        expect_match(pattern, refusal or "")

    def wait_until_accepted(self, topic: str) -> None:
        """Retries until a record is accepted.

        A broker applies a change just after the controller.
        """
        wait_until(lambda: self._refusal(topic) is None, f"a record for {topic} to be accepted")

    def wait_until_refused(self, topic: str, pattern: str) -> None:
        wait_until(lambda: self._refusal(topic) is not None, f"a record for {topic} to be refused")
        self.expect_refusal(topic, pattern)

    def _refusal(self, topic: str) -> str | None:
        """Produces a record, and returns kcat's error output, or None on success.

        kcat exits with an error if the record fails, or if it loses its only connection.
        """
        process = self.start("-P", "-t", topic, "-p", "0")
        process.write("probe\n")
        process.close_input()
        return process.stderr if process.exit_status() else None


def ssl_kcat(context: Context, broker: Endpoint, trusted: Path, own: Identity | None) -> Kcat:
    settings = {"security.protocol": "SSL", "ssl.ca.location": str(trusted)}
    if own is not None:
        settings |= {
            "ssl.key.location": str(own.key),
            "ssl.certificate.location": str(own.certificate),
        }
    return Kcat(context, broker, settings)
