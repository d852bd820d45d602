"""`config get`, `set` and `unset`, `quota`, and units in settings."""

from typing import Any

from harness import secured
from harness.expect import expect, expect_equal, expect_match
from harness.suites.commands.program import expect_row, expect_soon
from harness.suites.commands.site import Site

WEEK_MS = str(7 * 86_400_000)
ROLL = "log.roll.ms"
"""A broker setting that no other check depends on. Its default comes from log.roll.hours."""


def of_brokers(site: Site) -> None:
    ottla = site.ottla
    expect_equal(_value(site, ROLL), [WEEK_MS, "default"], "the effective default")
    plan = ottla.json("config", "set", f"{ROLL}=8d")
    moves = [[row["from"], row["to"]] for row in plan["plan"]]
    expect_equal([plan["applied"], moves], [False, [[WEEK_MS, "691200000"]]], "the plan")
    expect_equal(_value(site, ROLL), [WEEK_MS, "default"], "the value after a mere plan")

    ottla.run("config", "set", f"{ROLL}=8d", "--execute")
    expect_soon(lambda: _value(site, ROLL, "--broker", "1"), ["691200000", "cluster"], "a default")
    ottla.run("config", "set", "--broker", "1", f"{ROLL}=9d", "--execute")
    expect_soon(lambda: _value(site, ROLL, "--broker", "1"), ["777600000", "broker"], "its own")
    expect_row(ottla.run("config", "get"), ROLL, "cluster", 691200000, "1=777600000")
    expect_match("keep their own", ottla.finished("config", "set", f"{ROLL}=10d").stderr)

    for flags, left in ((["--broker", "1"], ["691200000", "cluster"]), ([], [WEEK_MS, "default"])):
        (row,) = ottla.json("config", "unset", ROLL, *flags, "--execute")["plan"]
        expect_equal(row["to"], left[0], f"the value that unset {flags} promises")
        expect_soon(lambda: _value(site, ROLL, "--broker", "1"), left, "the value that is left")

    ottla.expect_refusal("config", "set", "node.id=7", "--execute", saying="node.id")
    for misspelt in (["get", "log.rol.ms"], ["set", "log.rol.ms=1d", "--execute"]):
        ottla.expect_refusal("config", *misspelt, saying=f"nearest is {ROLL}")
    ottla.expect_refusal("config", "get", "--broker", "7", saying="id 7")
    listed = ottla.run("config", "get", "--broker", "1", "--all")
    expect(secured.SECRET not in listed, "a secret is listed")
    slip = ottla.finished("config", "set", "log.roll.ms=1d", secured.SECRET, status=2)
    expect(secured.SECRET not in slip.stderr, "an argument that may be a secret is quoted")


def of_topics_and_groups(site: Site) -> None:
    ottla, topic = site.ottla, site.new_topic(1, "", "retention.ms=10m", "retention.bytes=10GB")
    changed = ottla.json("config", "get", "--topic", topic)
    own = {row["name"]: row["value"] for row in changed if row["source"] == "topic"}
    expect_equal(own, {"retention.ms": "600000", "retention.bytes": "10000000000"}, "the units")
    plan = ottla.run("config", "unset", "--topic", topic, "retention.ms")
    expect_row(plan, "retention.ms", 600000, WEEK_MS)
    alter = ("topic", "alter", topic)
    for bad, why in (("retention.ms=1M", "months"), ("retention.bytes=7d", "bytes")):
        expect_match(why, ottla.finished(*alter, "--config", bad, status=2).stderr)
    ottla.expect_refusal(*alter, "--delete-config", "nonsense", saying="no setting")
    expect_match("unchanged", ottla.run(*alter, "--delete-config", "segment.ms"))

    name, group = "consumer.session.timeout.ms", ("--group", site.name)
    ottla.run("config", "set", *group, f"{name}=50s", "--execute")
    expect_soon(lambda: _value(site, name, *group), ["50000", "group"], "the group's setting")


def quotas(site: Site) -> None:
    ottla, user = site.ottla, ("--user", site.name)

    def listed() -> list[Any]:
        rows = ottla.json("quota", "list", *user)
        return [[row["entity"], row["name"], row["value"]] for row in rows]

    expect_row(ottla.run("quota", "set", *user, "producer_byte_rate=10MB/s"), 10_000_000)
    expect_equal(listed(), [], "the quotas after a mere plan")
    ottla.run("quota", "set", *user, "producer_byte_rate=10MB/s", "--execute")
    ottla.run("quota", "set", *user, "--default-client-id", "request_percentage=12.5", "--execute")
    expected = [
        [{"user": site.name, "client-id": None}, "request_percentage", 12.5],
        [{"user": site.name}, "producer_byte_rate", 10_000_000],
    ]
    expect_soon(listed, expected, "the quotas")
    ottla.run("quota", "unset", *user, "--execute")
    expect_soon(listed, expected[:1], "the quota of the other entity")
    ottla.run("quota", "unset", *user, "--default-client-id", "request_percentage", "--execute")
    expect_soon(listed, [], "the quotas to go")


def subscriptions(site: Site) -> None:
    ottla, target = site.ottla, ("--client-metrics", site.name)

    def own() -> dict[str, str]:
        rows = ottla.json("config", "get", *target, "--all")
        return {row["name"]: row["value"] for row in rows if row["source"] != "default"}

    def is_listed() -> bool:
        return site.name in site.context.tool(site.node, "client-metrics", "--list").split()

    # The subscription matches no client, because other checks share the broker.
    wanted = {"metrics": "org.apache.kafka.producer.,other.", "match": "client_id=nobody-.*"}
    pairs = [f"{name}={value}" for name, value in wanted.items()]
    expect_row(ottla.run("config", "set", *target, *pairs, "interval.ms=30s"), "interval.ms", 30000)
    expect_equal(own(), {}, "the subscription after a mere plan")
    ottla.run("config", "set", *target, *pairs, "interval.ms=30s", "--execute")
    expect_soon(own, {**wanted, "interval.ms": "30000"}, "the subscription")
    expect(is_listed(), "kafka-client-metrics does not list the subscription")
    for bad, why in (("interval.ms=5", "interval"), ("match=colour=red", "colour")):
        ottla.expect_refusal("config", "set", *target, bad, "--execute", saying=why)
    ottla.run("config", "unset", *target, "interval.ms", "--execute")
    expect_soon(own, wanted, "the settings that are left")
    ottla.run("config", "unset", *target, *wanted, "--execute")
    expect_soon(lambda: len(own()), 0, "the settings to go")
    expect(not is_listed(), "kafka-client-metrics lists a subscription that has no settings")


def address_quotas(site: Site) -> None:
    """The rates are too high to slow down the other checks on this broker."""
    ottla, address, rate = site.ottla, ("--ip", "127.0.0.9"), "connection_creation_rate"

    def listed(*flags: str) -> list[Any]:
        rows = ottla.json("quota", "list", *flags)
        found = [
            [row["entity"], row["name"], row["value"]] for row in rows if "ip" in row["entity"]
        ]
        return sorted(found, key=lambda row: row[2])

    expect_row(ottla.run("quota", "set", *address, f"{rate}=5000"), rate, 5000)
    expect_equal(listed(), [], "the quotas after a mere plan")
    ottla.run("quota", "set", *address, f"{rate}=5000", "--execute")
    ottla.run("quota", "set", "--default-ip", f"{rate}=9000", "--execute")
    expected = [[{"ip": address[1]}, rate, 5000], [{"ip": None}, rate, 9000]]
    expect_soon(listed, expected, "the quotas")
    expect_equal(listed(*address), expected[:1], "the quota of one address")
    for wrong in ([*address, "producer_byte_rate=1MB"], ["--user", site.name, f"{rate}=5000"]):
        ottla.expect_refusal("quota", "set", *wrong, "--execute", saying="_rate")
    ottla.run("quota", "unset", *address, "--execute")
    expect_soon(listed, expected[1:], "the default quota")
    ottla.run("quota", "unset", "--default-ip", rate, "--execute")
    expect_soon(listed, [], "the quotas to go")


def _value(site: Site, name: str, *flags: str) -> list[str]:
    (row,) = site.ottla.json("config", "get", name, *flags)
    return [row["value"], row["source"]]
