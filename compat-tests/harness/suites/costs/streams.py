"""The requests of a streams group's members, and checks of groups with many tasks or long ids."""

from typing import Any

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.messages import Fields, Repeated, Request, nth, numbered
from harness.suites.costs.refusals import fill_until_refused, serve_or_refuse
from harness.suites.costs.subject import running
from harness.suites.disks.server import report, wait_for_log
from harness.suites.overload.capped import MOST_RESIDENT

SUBTOPOLOGY = numbered("s")
_SETTINGS = {**ordinary.LONG_SESSIONS, **ordinary.PROMPT_ASSIGNMENTS}
_TOPIC = "source"
LONG_ID = numbered("s", 255)


def join(group: str, member: str, subtopologies: object, **more: Any) -> Request:
    """The first heartbeat of a member that is a process of its own, and has an endpoint."""
    fields = {
        "GroupId": group,
        "MemberId": member,
        "ProcessId": member,
        "UserEndpoint": {"Host": "127.0.0.1", "Port": 1},
        "RebalanceTimeoutMs": ordinary.HOUR_MS,
        "Topology": {"Subtopologies": subtopologies},
        "ActiveTasks": [],
        "StandbyTasks": [],
        "WarmupTasks": [],
    }
    return Request("StreamsGroupHeartbeat", 1, {**fields, **more})


def readers(topic: str, count: int, name: str = SUBTOPOLOGY, **more: Any) -> Repeated:
    """Subtopologies that all read one topic, and so have a task for each of its partitions."""
    return Repeated({"SubtopologyId": name, "SourceTopics": [topic], **more}, count)


def describe(groups: object) -> Request:
    return Request("StreamsGroupDescribe", 1, {"GroupIds": groups})


def full_group(context: Context) -> None:
    """50 members join a group of 50,000 tasks, each of which has two standby tasks."""
    settings = {
        **_SETTINGS,
        "group.streams.max.size": "50",
        "group.streams.num.standby.replicas": "2",
    }
    topology = readers(_TOPIC, 500, StateChangelogTopics=[{"Name": "changelog"}])
    with running(context, settings) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [_TOPIC, "changelog"], 100)
        with watched(subject):
            joins = (join("group", f"member-{number}", topology) for number in range(100))
            count = fill_until_refused(subject, peer, joins, "group.streams.max.size")
            expect_equal(count, 50, "the members")
            serve_or_refuse(subject, [describe(["group"])] * 32)
        subject.expect_peak_below(MOST_RESIDENT)


def all_memory(context: Context) -> None:
    """40 groups ask for 200,000 tasks each, with a request of a few kilobytes."""
    with running(context, _SETTINGS) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [_TOPIC], 500)
        with watched(subject):
            joins = [
                join(f"group-{number}", "member", readers(_TOPIC, 400)) for number in range(40)
            ]
            for request in joins:
                serve_or_refuse(subject, [request])
            wait_for_log(subject, r"max\.group\.member\.bytes")
        subject.expect_peak_below(MOST_RESIDENT)


def long_ids_in_assignments(context: Context) -> None:
    """Describes 200 members that each have a task of 60 subtopologies with the longest ids.

    The group stores each id once, but its description repeats them for every member.
    """
    _describe_members(context, 200, readers(_TOPIC, 60, LONG_ID), partitions=200)


def long_ids_in_offsets(context: Context) -> None:
    """Describes 40 members that each report 250 offsets of a subtopology with the longest id."""
    name = nth(LONG_ID, 0)
    offsets: list[Fields] = [{"SubtopologyId": name, "Partition": index} for index in range(250)]
    _describe_members(context, 40, readers(_TOPIC, 1, name), partitions=250, TaskOffsets=offsets)


def _describe_members(
    context: Context, members: int, topology: Repeated, partitions: int, **more: Any
) -> None:
    with running(context, _SETTINGS) as subject, subject.client() as peer:
        ordinary.create_topics(peer, [_TOPIC], partitions)
        with watched(subject):
            joins = (join("group", f"member-{it}", topology, **more) for it in range(members))
            served = [serve_or_refuse(subject, [request])[0] for request in joins]
            expect(any(served), "no member has joined, so there is nothing to describe")
            report(f"{sum(served)} members")
            serve_or_refuse(subject, [describe(["group"])])
        subject.expect_peak_below(MOST_RESIDENT)
