"""The rule for input that is past a limit: it may be refused, but quickly, and by a setting."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from harness.expect import Failure, expect, wait_until
from harness.suites.costs.messages import Errors, Request
from harness.suites.costs.subject import Subject, settings_in

MOST_REFUSAL_SECONDS = 5.0
_LOG_SECONDS = 1


class Outcome(NamedTuple):
    errors: Errors | None
    """None if the broker closed the connection."""
    seconds: float

    def refusal(self, ordinary_codes: Collection[int] = ()) -> str | None:
        """Describes the refusal, if it is one. `ordinary_codes` have nothing to do with limits."""
        if self.errors is None:
            return "a closed connection"
        codes = sorted(self.errors.codes.difference(ordinary_codes))
        message = min(self.errors.messages, default="")[:100]
        return f"error {', '.join(map(str, codes))} {message}".strip() if codes else None


def named_settings(subject: Subject, names: set[str], outcome: Outcome, since: float) -> set[str]:
    """The settings that the response names, or else the log does since that time of day."""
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
    """Sends the requests at once, and returns which were served. Refusals must keep the rule."""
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
