"""`ottla group` lists, describes, resets and deletes share groups and streams groups."""

from typing import Any

from harness.expect import expect, expect_equal, expect_match
from harness.process import Process, wait_while_running
from harness.suites.commands.program import expect_row, expect_soon
from harness.suites.queues.consuming import follow
from harness.suites.queues.dead_letters import TOPIC_SETTING, source_of
from harness.suites.queues.programs import start_java
from harness.suites.queues.remote import ACCEPT, RELEASE
from harness.suites.queues.site import Site


def share_group(site: Site) -> None:
    ottla, queue = site.ottla, site.queue()
    name = queue.name
    queue.write(range(10))
    ottla.run("group", "reset", name, "--share", "--topic", name, "--to", "2", "--execute")
    _expect_listed(site, "share", "Empty")
    _expect_offsets(site, start=2, end=10, lag=8, workers=0)
    expect_equal(_causes(site), ["no_members"], "the causes of the lag")

    # The lag counts the unfinished records, and not all those after the start offset.
    java = queue.worker("java")
    java.settle(8, lambda each: RELEASE if each.offset in (2, 7) else ACCEPT)
    java.close()
    _expect_offsets(site, start=2, end=10, lag=2, workers=0)
    table = ottla.run("group", "describe", name)
    expect_row(table, "START", "END", "LAG", "WORKERS")
    expect_row(table, name, 0, 2, 10, 2)

    workers = [follow(site, queue) for _ in range(2)]
    _expect_offsets(site, end=10, lag=0, workers=2)
    _expect_listed(site, "share", "Stable")
    assignments = [member["assignment"] for member in _describe(site)["members"]]
    expect_equal(assignments, [{name: [0]}] * 2, "the workers' partitions")
    expect_equal(_causes(site), [], "the causes of no lag")
    _expect_protected(site, "2 members")
    for worker in workers:
        expect_equal(worker.terminate(), 0, "a worker's exit status on SIGTERM")

    plan = ottla.json("group", "reset", name, "--to", "6")
    expect_equal([plan["applied"], plan["plan"][0]["to"]], [False, 6], "the plan")
    _expect_offsets(site, lag=0)
    ottla.run("group", "reset", name, "--to", "6", "--execute")
    _expect_offsets(site, start=6, lag=4)
    ottla.run("group", "reset", name, "--shift", "1", "--execute")
    _expect_offsets(site, start=7, lag=3)
    again = [(r["offset"], r["delivery_count"]) for r in ottla.records(name, "--share", name)]
    expect_equal(again, [(7, 1), (8, 1), (9, 1)], "the deliveries after the resets")
    _delete(site)


def streams_group(site: Site) -> None:
    ottla, remote, name = site.ottla, site.remote, site.context.label
    sink = f"{name}-sink"
    for topic in name, sink:
        remote.create_topic(topic)
    remote.write(name, "abc")

    def relay_until(keys: str) -> Process:
        arguments = site.cluster.address, name, name, sink, site.context.scratch / "streams"
        relay = start_java(site.context, "Relay", *arguments)
        wait_while_running([relay], lambda: len(remote.read(sink)) >= len(keys), "the copies")
        expect_equal([each.key for each in remote.read(sink)], list(keys), "the copied records")
        return relay

    relay = relay_until("abc")
    _expect_listed(site, "streams", "Stable")
    (member,) = _describe(site)["members"]
    found = [member[key] for key in ("assignment", "active_tasks", "standby_tasks")]
    expect_equal(found, [{name: [0]}, ["0_0"], []], "the member's partitions and tasks")
    _expect_offsets(site, end=3, member=member["id"])
    expect_row(ottla.run("group", "describe", name), "ACTIVE TASKS", "STANDBY TASKS")
    _expect_protected(site, "1 member")
    ottla.expect_refusal("consume", name, "--share", name, saying="another type")
    relay.finish()

    _expect_listed(site, "streams", "Empty")
    _expect_offsets(site, committed=3, lag=0)
    ottla.run("group", "reset", name, "--shift", "-2", "--execute")
    _expect_offsets(site, committed=1, lag=2)
    _expect_listed(site, "streams", "Empty")
    expect_equal(_causes(site), ["no_members"], "the causes of the lag")
    relay_until("abcbc").finish()
    _expect_listed(site, "streams", "Empty")
    _delete(site)


def dead_letter_cause(site: Site) -> None:
    """A dead-letter topic that cannot take letters is named, with a command that mends it."""
    ottla, name = site.ottla, site.context.label
    missing, closed = f"dlq.{name}-missing", f"dlq.{name}-closed"
    site.remote.create_topic(closed)
    queue = site.queue()
    faults = (missing, "does not exist", ()), (closed, "takes no dead letters", ("--execute",))
    for topic, fault, confirmation in faults:
        queue.admin("configure-group", settings={TOPIC_SETTING: topic})
        queue.expect_settings({TOPIC_SETTING: topic})
        (offset,) = queue.write(["bad"])
        ottla.run("consume", name, "--share", name, "--reject", "--count", "1")
        _expect_offsets(site, start=offset, lag=1)
        expect_equal(_causes(site), ["no_members", "dead_letter_topic"], "the causes of the lag")
        text = ottla.run("group", "describe", name)
        remedy = expect_match(f"^- .*{topic} {fault}.*`ottla (.*)`", text)[1]
        ottla.run(*remedy.split(), *confirmation)
        _expect_offsets(site, start=offset + 1, lag=0)
        expect_soon(lambda: len(_causes(site)), 0, "the cause to go")
        letters = list(map(source_of, site.remote.read(topic)))
        expect_equal(letters, [(0, offset)], "the dead letters")


def _describe(site: Site) -> Any:
    """Describes the group that is named after the check, as the other helpers do too."""
    return site.ottla.json("group", "describe", site.context.label)


def _causes(site: Site) -> list[str]:
    return [each["cause"] for each in _describe(site)["lag_causes"]]


def _expect_offsets(site: Site, **expected: object) -> None:
    """Waits until the group has one partition, whose description has these values."""

    def found() -> list[dict[str, object]]:
        return [{key: row[key] for key in expected} for row in _describe(site)["offsets"]]

    expect_soon(found, [expected], "the group's offsets")


def _listed(site: Site) -> list[list[str]]:
    groups = site.ottla.json("group", "list")
    return [[each["type"], each["state"]] for each in groups if each["name"] == site.context.label]


def _expect_listed(site: Site, kind: str, state: str) -> None:
    expect_soon(lambda: _listed(site), [[kind, state]], "the group in the list")
    described = _describe(site)
    expect_equal([described["type"], described["state"]], [kind, state], "the described group")


def _expect_protected(site: Site, members: str) -> None:
    """A group that has members can be neither reset nor deleted."""
    name = site.context.label
    site.ottla.expect_refusal("group", "reset", name, "--to", "0", "--execute", saying=members)
    site.ottla.expect_refusal("group", "delete", name, saying="members|not empty")


def _delete(site: Site) -> None:
    name = site.context.label
    expect_equal(site.ottla.run("group", "delete", name), f"Deleted group {name}\n", "the output")
    expect(not _listed(site), "the deleted group is listed")
    site.ottla.expect_refusal("group", "describe", name, saying="exist|not found|no group")
