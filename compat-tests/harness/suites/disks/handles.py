"""A broker that runs out of file handles."""

import resource
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial

from harness.check import Context
from harness.expect import expect, expect_equal, wait_until
from harness.suites.disks.client import RETRIABLE, Client, Place, is_served, refusal, retrying
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import Server, report, serving

LIMIT = 128
SETTINGS = {
    "log.segment.bytes": str(1 << 20),
    # Run the background tasks often, so that they too hit the shortage of handles.
    "log.flush.offset.checkpoint.interval.ms": "100",
    "log.retention.check.interval.ms": "100",
}
SHORTAGE_SECONDS = 2
"""How long the shortage lasts.

It cannot last until every request has a response, because a request may wait for a handle.
"""
PREFIX = ["prlimit", f"--nofile={LIMIT}"]


def under_a_low_limit(context: Context) -> None:
    places, ledger = [Place("many", index) for index in range(LIMIT + 20)], Ledger()
    with serving(context, SETTINGS, prefix=PREFIX) as server, server.client() as client:
        client.create_topic("many", len(places))
        ledger.begin_commits(client, "group")
        with ExitStack() as crowd:
            for _ in range(2 * LIMIT):
                crowd.enter_context(server.client())
            ledger.begin(client, *places)
            ledger.commit(client, "group")
            ledger.verify(client)
        _has_recovered(server, client, ledger, places[:1])


def when_the_limit_drops(context: Context) -> None:
    """Lowers the limit to 0, so the broker can open no existing segment and create no new one."""
    places, ledger = [Place("many", index) for index in range(LIMIT // 3)], Ledger()
    *used, unused = places
    rolling = Place("rolling")
    requests: list[Callable[[Client], object]] = [
        lambda client: [ledger.write(client, rolling, 400_000) for _ in range(4)],
        lambda client: [client.fetch(place, 0) for place in used],
        lambda client: [ledger.write(client, place) for place in used],
        lambda client: ledger.write(client, unused),
        lambda client: ledger.commit(client, "late"),
        lambda client: client.create_topic("new"),
    ]
    with serving(context, SETTINGS, prefix=PREFIX) as server, ExitStack() as held:
        client, *others = (held.enter_context(server.client()) for _ in range(len(requests) + 1))
        for each in others:
            each.api_versions()
        client.create_topic("many", len(places))
        client.create_topic(rolling.topic)
        ledger.begin(client, *used, rolling)
        ledger.begin_commits(client, "early")

        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (0, LIMIT))
        held.enter_context(server.client())  # a connection that the broker cannot accept
        with ThreadPoolExecutor(len(requests)) as pool:
            asked = [
                pool.submit(refusal, partial(request, each))
                for request, each in zip(requests, others, strict=True)
            ]
            waiting = wait(asked, SHORTAGE_SECONDS).not_done
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
        refusals = [refused for each in asked if (refused := each.result())]
        expect(bool(refusals or waiting), "no request needed a file handle")
        final = [str(each) for each in refusals if each.code not in RETRIABLE]
        expect_equal(final, [], "errors that a client would not retry")
        refusal(partial(client.create_topic, "new"))
        _has_recovered(server, client, ledger, [*places, rolling, Place("new")])
    report(f"of {len(asked)} clients, {len(waiting)} waited and {len(refusals)} had to retry")


def _has_recovered(server: Server, client: Client, ledger: Ledger, places: list[Place]) -> None:
    ledger.begin(client, *places)
    for group in (*ledger.commits, "late"):
        retrying(partial(ledger.commit, client, group))
    wait_until(partial(is_served, server.port), "a new connection to be served")
    server.wait_for_metric("ottla_offline_partitions", 0)
    server.kill()
    server.start()
    with server.client() as restarted:
        ledger.verify(restarted)
