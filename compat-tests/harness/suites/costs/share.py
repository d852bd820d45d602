"""The requests of a share group's members, and checks that reach each limit on share groups."""

from collections.abc import Iterable, Sequence
from typing import Any

from harness.check import Context
from harness.expect import expect_equal, wait_until
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.messages import Fields, Request
from harness.suites.costs.peer import Peer
from harness.suites.costs.refusals import fill_until_refused
from harness.suites.costs.subject import running, wait_until_idle
from harness.suites.disks.batches import empty_records
from harness.suites.disks.server import report
from harness.suites.overload.capped import MOST_RESIDENT

ACCEPT, RELEASE = 1, 2
_SETTINGS = {**ordinary.LONG_SESSIONS, **ordinary.PROMPT_ASSIGNMENTS}
_TOPIC = "jobs"


def join(group: str, member: str, topics: object) -> Request:
    fields = {"GroupId": group, "MemberId": member, "SubscribedTopicNames": topics}
    return Request("ShareGroupHeartbeat", 1, fields)


def rewind(group: str, topic: str, partitions: Iterable[int]) -> Request:
    """Sets a group's start offsets to 0, which also creates the group."""
    topics = [{"TopicName": topic, "Partitions": [{"PartitionIndex": it} for it in partitions]}]
    return Request("AlterShareGroupOffsets", 0, {"GroupId": group, "Topics": topics})


def fetch(group: str, member: str, topics: object = (), **more: Any) -> Request:
    """Builds a ShareFetch for as much as there is. By default it opens a session."""
    limits = {"MaxWaitMs": 500, "MinBytes": 1, "MaxRecords": 2**31 - 1, "BatchSize": 500}
    fields = {"GroupId": group, "MemberId": member, "Topics": topics, **limits}
    return Request("ShareFetch", 2, {**fields, **more})


def acknowledge(group: str, member: str, epoch: int, topics: object) -> Request:
    fields = {"GroupId": group, "MemberId": member, "ShareSessionEpoch": epoch, "Topics": topics}
    return Request("ShareAcknowledge", 2, fields)


def partitions(topic_id: bytes, indexes: Iterable[int], batches: object = ()) -> list[Fields]:
    """The `Topics` of a fetch or an acknowledgement, with the same `batches` in each partition."""
    listed = [{"PartitionIndex": index, "AcknowledgementBatches": batches} for index in indexes]
    return [{"TopicId": topic_id, "Partitions": listed}]


def alternating(offsets: int) -> list[Fields]:
    """Accepts every other offset and releases the rest, so that each is a range of its own."""
    types = [ACCEPT, RELEASE] * (offsets // 2)
    return [{"FirstOffset": 0, "LastOffset": len(types) - 1, "AcknowledgeTypes": types}]


def acquired(response: Fields) -> int:
    """Counts the records that a ShareFetch has acquired."""
    return sum(
        each["LastOffset"] - each["FirstOffset"] + 1
        for topic in response["Responses"]
        for partition in topic["Partitions"]
        for each in partition["AcquiredRecords"]
    )


def full_group(context: Context) -> None:
    with running(context, _SETTINGS) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [_TOPIC], 2000)
        with watched(subject):
            joins = (join("group", f"member-{number}", [_TOPIC]) for number in range(1000))
            count = fill_until_refused(subject, peer, joins, "group.share.max.size")
        expect_equal(count, 200, "the members")
        subject.expect_peak_below(MOST_RESIDENT)


def all_sessions(context: Context) -> None:
    """Opens sessions for groups with the longest names, and ends them all with their connection."""
    with running(context) as subject, watched(subject):
        with subject.client() as peer:
            fetches = (fetch("g" * 32_767, f"member-{it}", MaxWaitMs=0) for it in range(3000))
            count = fill_until_refused(subject, peer, fetches, "group.share.max.share.sessions")
            expect_equal(count, 2000, "the sessions")
        with subject.client() as peer:

            def is_served() -> bool:
                errors = peer.attempt(fetch("group", "late", MaxWaitMs=0))
                return errors is not None and not errors.codes

            wait_until(is_served, "room for a session")
        subject.expect_peak_below(MOST_RESIDENT)


def all_memory(context: Context) -> None:
    """One group after another fetches from 2,000 partitions, until max.share.bytes is used up."""
    with running(context, _SETTINGS) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [_TOPIC], 2000)
        topics = partitions(ordinary.topic_id(peer, _TOPIC), range(2000))
        with watched(subject):
            requests = (
                request
                for group in map("group-{}".format, range(300))
                for request in (join(group, "m", [_TOPIC]), fetch(group, "m", topics, MaxWaitMs=0))
            )
            count = fill_until_refused(subject, peer, requests, "max.share.bytes")
            report(f"{count // 2} groups")
            wait_until_idle(subject.pid)
        subject.expect_peak_below(MOST_RESIDENT)


def full_windows(context: Context) -> None:
    """A member takes the most records in 50 partitions, and splits each window into single offsets.

    Another member must meanwhile get nothing, although each partition has more.
    """
    locks, indexes = 2000, range(50)
    with running(context, _SETTINGS) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [_TOPIC], len(indexes))
        for _ in range(locks // 100 + 1):
            ordinary.fill(peer, _TOPIC, len(indexes), empty_records(100))
        topic_id = ordinary.topic_id(peer, _TOPIC)
        topics = partitions(topic_id, indexes)
        verdicts = partitions(topic_id, indexes, alternating(locks))
        with watched(subject):
            peer.call_patiently(rewind("group", _TOPIC, indexes))
            epoch = _take(peer, "first", topics, locks * len(indexes))
            beyond = acquired(peer.call(fetch("group", "second", topics)))
            expect_equal(beyond, 0, "the records beyond group.share.partition.max.record.locks")
            peer.call(acknowledge("group", "first", epoch, verdicts))
            _take(peer, "third", topics, locks * len(indexes) // 2)
        subject.expect_peak_below(MOST_RESIDENT)


def _take(peer: Peer, member: str, topics: Sequence[Fields], count: int) -> int:
    """Fetches until the member holds at least `count` records. Returns its session's next epoch."""
    epoch = held = 0

    def has_all() -> bool:
        nonlocal epoch, held
        held += acquired(peer.call(fetch("group", member, topics, ShareSessionEpoch=epoch)))
        epoch += 1
        return held >= count

    wait_until(has_all, f"{member} to hold {count} records")
    return epoch
