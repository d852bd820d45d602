"""The rule for a request over a limit: a refusal must be quick, and must name the setting."""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from harness.expect import Failure, expect, wait_until
from harness.suites.costs.messages import Errors, Request
from harness.suites.costs.peer import Peer
from harness.suites.costs.subject import Subject, settings_in

MOST_REFUSAL_SECONDS = 5.0
_LOG_SECONDS = 1


class Outcome(NamedTuple):
    errors: Errors | None
    """The errors in the response, or None if the broker closed the connection."""
    seconds: float

    def refusal(self, ordinary_codes: Collection[int] = ()) -> str | None:
        """Describes the refusal, or returns None if the request was served.

        The errors in `ordinary_codes` are unrelated to limits, and do not count as refusals.
        """
        if self.errors is None:
            return "a closed connection"
        codes = sorted(self.errors.codes.difference(ordinary_codes))
        message = min(self.errors.messages, default="")[:100]
        return f"error {', '.join(map(str, codes))} {message}".strip() if codes else None


def named_settings(subject: Subject, names: set[str], outcome: Outcome, since: float) -> set[str]:
    """Returns the settings that the response names or, failing that, the log since `since`."""
    found = settings_in(" ".join(outcome.errors.messages), names) if outcome.errors else set()

    def is_named() -> bool:
        found.update(found or settings_in(subject.log_since(since), names))
        return bool(found)

    try:
        wait_until(is_named, "a setting in the log", _LOG_SECONDS)
    except Failure:
        return set()
    return found


def serve_or_refuse(subject: Subject, requests: Sequence[Request]) -> list[bool]:
    """Sends the requests at once, and returns which were served.

    Each refusal must name a setting, and must be quick if no request was served.
    """
    names = subject.setting_names()
    since = time.time()
    results = subject.attempt_at_once(requests)
    outcomes = [Outcome(errors, time.time() - since) for errors in results]
    for request, outcome in zip(requests, outcomes, strict=True):
        if refusal := outcome.refusal():
            named = named_settings(subject, names, outcome, since)
            subject.process.expect_running()
            expect(bool(named), f"{request.api} got {refusal}, and no setting was named")
    if all(outcome.refusal() for outcome in outcomes):
        seconds = outcomes[0].seconds
        expect(seconds < MOST_REFUSAL_SECONDS, f"the refusals took {seconds:.1f} s")
    return [not outcome.refusal() for outcome in outcomes]


def fill_until_refused(
    subject: Subject, peer: Peer, requests: Iterable[Request], setting: str
) -> int:
    """Sends requests one by one until one is refused, and returns how many were served.

    The refusal must be quick, and must name `setting`.
    """
    for served, request in enumerate(requests):
        since = time.time()
        outcome = Outcome(peer.attempt(request), time.time() - since)
        if refusal := outcome.refusal():
            named = named_settings(subject, {setting}, outcome, since)
            expect(bool(named), f"{request.api} got {refusal}, and {setting} was not named")
            seconds = outcome.seconds
            expect(seconds < MOST_REFUSAL_SECONDS, f"the refusal took {seconds:.1f} s")
            return served
    raise Failure(f"{setting} has refused nothing")
