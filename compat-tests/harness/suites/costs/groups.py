"""Patterns that are costly to compile or to match, and members with much metadata."""

from harness.check import Context
from harness.expect import expect
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.peer import Peer
from harness.suites.costs.refusals import serve_or_refuse
from harness.suites.costs.subject import cpu_seconds, running, wait_until_idle
from harness.suites.disks.client import refusal, retrying
from harness.suites.disks.server import report
from harness.suites.disks.wire import Refused
from harness.suites.overload.capped import MOST_RESIDENT, megabytes
from harness.suites.overload.compressed import MIB

MANY_CAPTURES = "()" * 8000
MANY_STATES = "(?:.*){5000}x"
MOST_CHANGE_CPU_SECONDS = 0.5


def many_captures(context: Context) -> None:
    """Subscribes to a regex with 8,000 capture groups.

    A matcher that tracks every capture in every state would need gigabytes.
    """
    with running(context) as subject:
        with watched(subject):
            request = ordinary.subscribe("group", "member", SubscribedTopicRegex=MANY_CAPTURES)
            serve_or_refuse(subject, [request])
        subject.expect_peak_below(MOST_RESIDENT)


def slow_pattern(context: Context) -> None:
    with running(context) as subject, subject.client() as peer:
        ordinary.create_topics(peer, _topic_names(1000))
        with watched(subject):
            requests = [
                ordinary.subscribe(f"group-{number}", "member", SubscribedTopicRegex=MANY_STATES)
                for number in range(2)
            ]
            serve_or_refuse(subject, requests)
        subject.expect_peak_below(MOST_RESIDENT)


def patterns_after_a_change(context: Context) -> None:
    """Creating one topic must not make the broker match every regex against every topic again."""
    groups = [f"group-{number}" for number in range(10)]
    with running(context, ordinary.LONG_SESSIONS) as subject, subject.client() as peer:
        retrying(lambda: peer.find_coordinator(groups[0]))
        # The groups come first, so that their patterns have nothing to match yet.
        epochs = {}
        for group in groups:
            epochs[group] = _subscribe_to_longest_pattern(peer, group)
        ordinary.create_topics(peer, _topic_names(2000))

        def beat_once_each() -> None:
            for group in groups:
                response = peer.call(ordinary.heartbeat(group, "member", epochs[group]))
                epochs[group] = response["MemberEpoch"]

        beat_once_each()
        wait_until_idle(subject.pid)
        before = cpu_seconds(subject.pid)
        ordinary.create_topics(peer, ["one-more"])
        beat_once_each()
        wait_until_idle(subject.pid)
        spent = cpu_seconds(subject.pid) - before
        report(f"{spent:.2f} s of broker CPU for one new topic")
        expect(spent < MOST_CHANGE_CPU_SECONDS, f"one new topic cost {spent:.1f} s of CPU")

        with watched(subject):
            ordinary.create_topics(peer, ["another"])
            beat_once_each()


def _subscribe_to_longest_pattern(peer: Peer, group: str) -> int:
    """Subscribes to a regex, halving its alternatives until it is accepted. Returns the epoch."""
    alternatives = [f".*-{group}-{number}" for number in range(100)]
    while True:
        request = ordinary.subscribe(group, "member", SubscribedTopicRegex="|".join(alternatives))
        try:
            return int(peer.call_patiently(request)["MemberEpoch"])
        except Refused:
            if len(alternatives) == 1:
                raise
            del alternatives[len(alternatives) // 2 :]


def large_joins(context: Context) -> None:
    """Joins 20 groups with 50 MiB of metadata each, and disconnects.

    The members' sessions outlast their connections, so a broker without a limit would keep all that
    metadata.
    """
    metadata = bytes(50 * MIB)
    with running(context) as subject:
        with watched(subject):
            for number in range(20):
                serve_or_refuse(subject, [ordinary.join(f"group-{number}", metadata)])
        report(f"{megabytes(subject.resident_memory())} resident after the clients have gone")
        subject.expect_peak_below(MOST_RESIDENT)


def large_static_rejoin(context: Context) -> None:
    """A member that is too large to store must not make the coordinator reload its shard.

    A reload is detected through another group that is in the middle of a rebalance. That state is
    not in the log, so a reload would lose it.
    """
    settings = {"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": str(MIB)}
    with running(context, settings) as subject, subject.client() as peer, watched(subject):
        first = ordinary.join("static", version=5, GroupInstanceId="instance")
        peer.call(ordinary.sync("static", peer.call_patiently(first)))
        neighbour = peer.call(ordinary.join("neighbour"))

        again = ordinary.join("static", bytes(2 * MIB), version=5, GroupInstanceId="instance")
        subject.attempt_at_once([again])
        refused = refusal(lambda: peer.call(ordinary.sync("neighbour", neighbour)))
        expect(refused is None, f"another group lost its rebalance: {refused}")
        serve_or_refuse(subject, [again])


def _topic_names(count: int) -> list[str]:
    return [f"company.department.service.events-{number}" for number in range(count)]
