"""`consume --group`."""

import signal
from itertools import chain

from harness.expect import expect_equal, wait_until
from harness.process import Process, wait_while_running
from harness.suites.commands.site import Site


def commit_what_they_print(site: Site) -> None:
    """With --count, only printed records are committed, even if the fetch returned more."""
    ottla, group, topic = site.ottla, site.name, site.new_topic(2)
    values = [[f"{partition}:{offset}" for offset in range(5)] for partition in range(2)]
    for partition in range(2):
        ottla.produce(topic, *values[partition], partition=partition)

    printed: list[str] = []
    for count in (3, 4):
        printed += ottla.values(topic, "--group", group, "--count", str(count))
        counts = [len(set(printed) & set(each)) for each in values]
        committed = [offset or 0 for offset in site.peer.committed(group, topic)]
        expect_equal(committed, counts, f"the committed offsets after {printed}")
    expect_equal(len(printed), 7, "the number of records")
    printed += ottla.values(topic, "--group", group)
    expect_equal(sorted(printed), values[0] + values[1], "what three runs printed")
    again = ottla.values(topic, "--group", group, "--from", "beginning")
    expect_equal(again, [], "what is left for a group that has offsets")
    last = ottla.values(topic, "--group", f"{group}-new", "--from", "-1")
    expect_equal(sorted(last), ["0:4", "1:4"], "where a new group starts")


def share_the_partitions(site: Site) -> None:
    """ottla's consumers share a group with librdkafka.

    An ottla consumer joins first and leads the group, so librdkafka must understand the assignment
    that it computes.
    """
    ottla, group, topic = site.ottla, site.name, site.new_topic(3)

    def wait_for(members: list[Process]) -> None:
        """Waits until the group has exactly this many members, and each partition one owner."""

        def shared() -> bool:
            found = ottla.json("group", "describe", group)["members"]
            shares = [each["assignment"].get(topic, []) for each in found]
            covered = sorted(chain(*shares)) == [0, 1, 2]
            return covered and len(shares) == len(members) and all(shares)

        # Wait less than the 45 s session timeout, so that exiting without LeaveGroup is caught.
        wait_while_running(members, shared, f"{len(members)} members to share", seconds=40)

    consume = ("consume", topic, "--group", group, "--follow")
    first = ottla.start(*consume)
    wait_until(lambda: ottla.succeeds("group", "describe", group), "the group")
    wait_for([first])
    other, second = site.peer.start("member", group, topic, "classic"), ottla.start(*consume)
    everyone = [first, second, other]
    wait_for(everyone)
    for partition in range(3):
        ottla.produce(topic, str(partition), partition=partition)
    wait_while_running(everyone, lambda: all(each.lines() for each in everyone), "a record each")
    expect_equal(sorted(each.lines() for each in everyone), [["0"], ["1"], ["2"]], "the shares")
    ours = [int(each.lines()[0]) for each in (first, second)]

    first.send_signal(signal.SIGINT)
    first.wait("a member to end on SIGINT")
    wait_for([second, other])
    expect_equal(second.terminate(), 0, "a member's exit status on SIGTERM")
    wait_for([other])
    committed = site.peer.committed(group, topic)
    expect_equal([committed[partition] for partition in ours], [1, 1], "the committed offsets")
    other.finish()
