"""`group list`, `describe`, `reset` and `delete`."""

import time
from typing import Any

from harness.expect import expect, expect_equal
from harness.process import wait_while_running
from harness.suites.commands.positions import write_history
from harness.suites.commands.program import expect_row, expect_soon
from harness.suites.commands.site import Site


def lag(protocol: str, site: Site) -> None:
    """Describes a group with one member and a lag of three records in one partition."""
    ottla, group = site.ottla, site.name
    topic, times = write_history(site, 2)
    site.peer.commit(group, topic, 1, 4)
    member = site.peer.start("member", group, topic, protocol)
    wait_while_running([member], lambda: len(member.lines()) == 3, "the member to read")
    expect_soon(lambda: _state(site).lower(), "stable", "the group's state")

    before = time.time()
    found = ottla.json("group", "describe", group)
    ages = [moment - times[1] / 1000 for moment in (before - 1, time.time() + 1)]
    expect_equal([found["name"], found["type"]], [group, protocol], "the group")
    (who,) = found["members"]
    expect_equal([who["client_id"], who["assignment"]], ["peer", {topic: [0, 1]}], "its member")
    expect("127.0.0.1" in who["host"], f"the member's host is {who['host']}")
    behind, level = (each.pop("lag_seconds") for each in found["offsets"])
    expect(ages[0] <= behind <= ages[1], f"a lag of {behind} s is not within {ages}")
    expect_equal(level, 0, "the lag in time of a partition that is read to its end")
    common = {"topic": topic, "end": 4, "member": who["id"]}
    offsets = [
        {**common, "partition": 0, "committed": 1, "lag": 3},
        {**common, "partition": 1, "committed": 4, "lag": 0},
    ]
    expect_equal(found["offsets"], offsets, "its offsets")
    expect_row(ottla.run("group", "describe", group), topic, 0, 1, 4, 3)
    expect_equal(found["lag_causes"], [], "the causes of a lag that is the member's own")
    expect_row(ottla.run("group", "list"), group, protocol)

    ottla.expect_refusal("group", "reset", group, "--to", "end", "--execute", saying="member.*stop")
    ottla.expect_refusal("group", "delete", group, saying="member.*stop")
    member.finish()
    expect_soon(lambda: _state(site).lower(), "empty", "the state once the member has left")
    expect_equal(site.peer.committed(group, topic), [1, 4], "the offsets after the refusals")
    found = ottla.json("group", "describe", group)
    causes = [[each["cause"], each["partitions"]] for each in found["lag_causes"]]
    expect_equal(causes, [["no_members", {topic: [0]}]], "why the group lags")
    if site.node.product == "ottla":
        rebalance = found["last_rebalance"]
        expect_equal([rebalance["member"], rebalance["cause"]], [who["id"], "left"], "the cause")
    deleted = ottla.json("group", "delete", group)
    expect_equal(deleted, [{"name": group, "deleted": True}], "the deletion")
    expect_soon(lambda: _state(site), "", "the group to go")


def reset(site: Site) -> None:
    ottla, group = site.ottla, site.name
    topic, _ = write_history(site, 2)
    site.peer.commit(group, topic, 1, 3)

    def plan(*moves: tuple[int, int | None, int]) -> list[dict[str, Any]]:
        return [{"topic": topic, "partition": p, "from": old, "to": new} for p, old, new in moves]

    plans = {
        ("--to", "beginning"): plan((0, 1, 0), (1, 3, 0)),
        ("--to", "end"): plan((0, 1, 4), (1, 3, 4)),
        ("--to", "2h ago"): plan((0, 1, 2), (1, 3, 2)),
        ("--to", "1s ago"): plan((0, 1, 4), (1, 3, 4)),
        ("--to", "-2"): plan((0, 1, 2), (1, 3, 2)),
        ("--to", "2", "--topic", f"{topic}:1"): plan((1, 3, 2)),
        ("--shift", "-2"): plan((0, 1, 0), (1, 3, 1)),
        ("--shift", "2"): plan((0, 1, 3), (1, 3, 4)),
    }
    for flags, expected in plans.items():
        found = ottla.json("group", "reset", group, *flags)
        expect_equal(found, {"applied": False, "plan": expected}, f"the plan for {flags}")
    # Piping in "yes" must not apply the plan: a confirmation counts only on a terminal.
    shown = ottla.finished("group", "reset", group, "--to", "end", stdin="yes\n")
    expect_row(shown.stdout, topic, 0, 1, 4)
    expect("--execute" in shown.stderr, "a plan does not say how to apply it")
    expect_equal(site.peer.committed(group, topic), [1, 3], "the offsets after mere plans")

    done = ottla.json("group", "reset", group, "--to", "2", "--topic", f"{topic}:1", "--execute")
    expect_equal(done, {"applied": True, "plan": plan((1, 3, 2))}, "the reset")
    expect_equal(site.peer.committed(group, topic), [1, 2], "the offsets after it")

    new = f"{group}-new"
    done = ottla.json("group", "reset", new, "--to", "3", "--topic", topic, "--execute")
    expect_equal(done["plan"], plan((0, None, 3), (1, None, 3)), "the reset of a new group")
    expect_equal(sorted(ottla.values(topic, "--group", new)), ["0:3", "1:3"], "what it then reads")


def _state(site: Site) -> str:
    """Returns the group's state in `group list`, or "" if the group is not listed."""
    listed = site.ottla.json("group", "list")
    return "".join(each["state"] for each in listed if each["name"] == site.name)
