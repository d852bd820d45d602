"""`transaction list`, `describe` and `abort`, and what `group describe` says of transactions."""

from typing import Any

from harness.check import Context
from harness.expect import expect_equal, expect_match, wait_until
from harness.process import Process, wait_while_running
from harness.suites.commands.peer import Peer
from harness.suites.commands.program import Program, expect_row, expect_soon
from harness.suites.commands.site import Site

OPEN_AT = 6
"""The offset of the open transaction. Three transactions of one record come before it."""


def open_one(site: Site) -> None:
    ottla, topic = site.ottla, site.new_topic()
    writer = _open_transaction(site.peer, topic)
    expect_soon(lambda: _states(ottla, topic), ["Ongoing"], "the open transaction")
    expect_row(ottla.run("transaction", "list"), topic, "Ongoing", f"{topic}-0")
    described = ottla.json("transaction", "describe", topic)
    expect_equal([described["timeout_ms"], described["partitions"]], [300_000, {topic: [0]}], "it")
    expect_soon(lambda: _last_stable_offset(ottla, topic), OPEN_AT, "the last stable offset")

    site.peer.commit(site.name, topic, OPEN_AT)
    causes = [["no_members", None], ["open_transaction", topic]]
    expect_equal(_causes(ottla, site.name), causes, "why the group lags")
    expect_match(f'Transaction "{topic}"', ottla.run("group", "describe", site.name))

    by_partition = ("--topic", topic, "--partition", "0", "--execute")
    ottla.expect_refusal("transaction", "abort", *by_partition, saying="does not hang")
    expect_equal(ottla.json("transaction", "abort", topic)["applied"], False, "a mere plan")
    expect_equal(_states(ottla, topic), ["Ongoing"], "the transaction after a mere plan")
    ottla.run("transaction", "abort", topic, "--execute")
    writer.finish(status=1)
    _expect_aborted(ottla, topic)
    ottla.expect_refusal("transaction", "abort", topic, "--execute", saying="no transaction")
    ottla.expect_refusal("transaction", "describe", f"{topic}?", saying="does not exist")


def hanging_one(context: Context) -> None:
    """On three nodes, a transaction hangs because its coordinator's topic is deleted."""
    cluster, topic = context.cluster(), "orders"
    ottla, peer = Program(context, "-b", cluster.address), Peer(context, cluster.address)
    ottla.run("topic", "create", topic, "--partitions", "3")
    _open_transaction(peer, topic)
    peer.commit("billing", topic, OPEN_AT)
    deletion = ottla.finished("topic", "delete", "__transaction_state")
    expect_match("Warning.*open transactions hang", deletion.stderr)

    expect_soon(lambda: _states(ottla, topic), ["Hanging"], "the hanging transaction")
    expect_equal(_causes(ottla, "billing")[-1], ["hanging_transaction", None], "why it lags")
    ottla.run("transaction", "abort", "--topic", topic, "--partition", "0", "--execute")
    _expect_aborted(ottla, topic)


def _open_transaction(peer: Peer, topic: str) -> Process:
    writer = peer.start("transact", topic)
    wait_while_running([writer], lambda: writer.lines() == ["open"], "an open transaction")
    return writer


def _expect_aborted(ottla: Program, topic: str) -> None:
    wait_until(lambda: _last_stable_offset(ottla, topic) > OPEN_AT, "the abort marker")
    expect_equal(ottla.values(topic, "--read-committed"), ["first", "second"], "what is committed")
    expect_equal(_states(ottla, topic), [], "the transactions that are left")


def _states(ottla: Program, topic: str) -> list[str]:
    return [it["state"] for it in ottla.json("transaction", "list") if topic in it["partitions"]]


def _last_stable_offset(ottla: Program, topic: str) -> int:
    return int(ottla.json("topic", "describe", topic)[0]["partitions"][0]["last_stable_offset"])


def _causes(ottla: Program, group: str) -> list[list[Any]]:
    causes = ottla.json("group", "describe", group)["lag_causes"]
    return [[each["cause"], each.get("transactional_id")] for each in causes]
