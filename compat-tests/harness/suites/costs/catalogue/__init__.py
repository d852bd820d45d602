"""The costliest valid requests of each API. Every API that the broker advertises needs an entry."""

from harness.suites.costs.catalogue import (
    cluster,
    groups,
    logs,
    security,
    share,
    streams,
    telemetry,
    tokens,
    topics,
    transactions,
)

CASES = [
    *logs.CASES,
    *topics.CASES,
    *groups.CASES,
    *share.CASES,
    *streams.CASES,
    *transactions.CASES,
    *security.CASES,
    *tokens.CASES,
    *telemetry.CASES,
    *cluster.CASES,
]
APIS = list(dict.fromkeys(case.api for case in CASES))
