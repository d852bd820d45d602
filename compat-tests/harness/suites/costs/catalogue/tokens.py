"""Requests about delegation tokens, which only a client that has logged in may send."""

from harness.suites.costs import tokens
from harness.suites.costs.catalogue.case import (
    CROWD,
    LONG_NAME,
    MOST_BYTES,
    MOST_ELEMENTS,
    MOST_LONG_STRINGS,
    SHORT_NAME,
    Case,
    Code,
    case,
)


def _create(shape: str, name: str, size: int) -> Case:
    return Case(
        "CreateDelegationToken",
        shape,
        lambda turn: tokens.create(tokens.users(name, turn.size)),
        size,
        logs_in=True,
    )


def _change(api: str, period: str) -> list[Case]:
    return [
        case(
            api,
            2,
            "one of 1,000 tokens",
            lambda turn: {"Hmac": turn.state.token_hmac, period: 3_600_000},
            connections=CROWD,
            logs_in=True,
        ),
        case(
            api,
            2,
            "an HMAC of N bytes",
            lambda turn: {"Hmac": bytes(turn.size)},
            MOST_BYTES,
            Code.DELEGATION_TOKEN_NOT_FOUND,
            logs_in=True,
        ),
    ]


CASES = [
    _create("N renewers", SHORT_NAME, MOST_ELEMENTS),
    _create("N renewers with the longest names", LONG_NAME, MOST_LONG_STRINGS),
    *_change("RenewDelegationToken", "RenewPeriodMs"),
    *_change("ExpireDelegationToken", "ExpiryTimePeriodMs"),
    case(
        "DescribeDelegationToken",
        3,
        "every token",
        lambda _: {"Owners": None},
        connections=CROWD,
        logs_in=True,
    ),
    case(
        "DescribeDelegationToken",
        3,
        "N unknown owners",
        lambda turn: {"Owners": tokens.users(SHORT_NAME, turn.size)},
        MOST_ELEMENTS,
        logs_in=True,
    ),
]
