"""The costliest valid requests of each API. Every API that the broker advertises needs an entry."""

from harness.suites.costs.catalogue import cluster, groups, logs, security, topics, transactions

CASES = [
    *logs.CASES,
    *topics.CASES,
    *groups.CASES,
    *transactions.CASES,
    *security.CASES,
    *cluster.CASES,
]
APIS = list(dict.fromkeys(case.api for case in CASES))
