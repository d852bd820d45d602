"""What needs cluster level 2 is refused below it, leaves no trace, and works after the upgrade."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.check import Context
from harness.cluster import NodeSpec, Roles
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.suites.cluster.movable import MovableCluster, MovableNode
from harness.suites.costs import ordinary, share, streams, telemetry, tokens
from harness.suites.costs.messages import Errors, Request
from harness.suites.costs.peer import Peer
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import RETRIABLE, Place, retrying
from harness.suites.upgrade import fixture
from harness.suites.upgrade.levels import Levels
from harness.suites.upgrade.releases import Release

LEVEL = 2
_PROTOCOLS = "PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
_SETTINGS = {
    **fixture.SETTINGS,
    "super.users": "User:ANONYMOUS;User:owner",
    "listener.security.protocol.map": _PROTOCOLS,
    "inter.broker.listener.name": "PLAINTEXT",
    "sasl.enabled.mechanisms": "SCRAM-SHA-256",
}
_TOPIC = "jobs"
_SET_ON_GROUP = 8
"""The protocol's code for the source of a group's own setting."""


class _Use(NamedTuple):
    what: str
    request: Request
    has_message: bool = True
    """Whether the response has a field for a message."""


def held_back_until_the_upgrade(release: Release, context: Context) -> None:
    """Runs the release's fixture as node 1, the only controller, and a blank broker as node 2."""
    old, new = release.program(), context.ottla
    specs = [
        NodeSpec(roles, settings={"node.id": str(number)}, listeners=("PLAINTEXT", "SASL"))
        for number, roles in enumerate([Roles.BOTH, Roles.BROKER], 1)
    ]
    cluster = MovableCluster(context, "cluster", _SETTINGS, specs, program=old)
    first = cluster.member(1)
    fixture.unpack(fixture.folder_of(release), first.data)
    cluster.start()
    with Peer(first.port) as peer:
        peer.create_topic(_TOPIC, replicas=[1])
        retrying(lambda: peer.produce(Place(_TOPIC), plain_batch(b"job")))
        peer.call(tokens.add_user("owner"))
        uses = _uses(ordinary.topic_id(peer, _TOPIC))
        before = _survey(peer)

    problems: list[str] = []
    for programs in (old, new), (new, old), (new, new):
        _restart(cluster, programs, old)
        for node in cluster.members:
            if node.program == new:
                problems += _unclean_refusals(node, uses, names_remedy=first.program == new)
        with Peer(first.port) as peer:
            expect_equal(_survey(peer), before, "the groups, settings and quotas")

    _restart(cluster, (old, old), old)
    with Peer(first.port) as peer:
        expect_equal(_survey(peer), before, "the groups, settings and quotas under the release")
        retrying(lambda: peer.commit("ordinary", Place(_TOPIC), 1))

    _restart(cluster, (new, new), old)
    levels = Levels(context, cluster)
    levels.expect_status(release.format, behind=[])
    levels.raise_to_newest()
    levels.expect_nothing_to_do()
    for use in uses:
        expect_equal(_attempt(first, use), Errors(set(), set()), f"the errors of {use.what}")
    cluster.restart()
    with Peer(first.port) as peer:
        groups = dict(_survey(peer)["groups"])
        expect_equal([groups["queue"], groups["application"]], ["share", "streams"], "the groups")
        expect_equal(peer.call(telemetry.query(0))["RequestedMetrics"], ["*"], "the subscription")
        _expect_job(peer)
    cluster.stop()
    expect(not problems, "\n".join(problems))


def _uses(topic_id: bytes) -> list[_Use]:
    def group_setting(name: str, value: str) -> _Use:
        return _Use(name, ordinary.configure(ordinary.GROUP_RESOURCE, "queue", {name: value}))

    def quota(kind: str, name: str, key: str) -> _Use:
        entity = [{"EntityType": kind, "EntityName": name}]
        entries = [{"Entity": entity, "Ops": [{"Key": key, "Value": 1000.0}]}]
        return _Use(key, Request("AlterClientQuotas", 1, {"Entries": entries}))

    def feature(name: str, level: int) -> _Use:
        updates = [{"Feature": name, "MaxVersionLevel": level}]
        return _Use(name, Request("UpdateFeatures", 1, {"FeatureUpdates": updates}))

    fetch = share.fetch("queue", "member", share.partitions(topic_id, [0]), MaxRecords=0)
    return [
        _Use("a reset of a share group", share.rewind("queue", _TOPIC, [0])),
        _Use("a share group", share.join("queue", "member", [_TOPIC])),
        _Use("a share fetch", fetch, has_message=False),
        _Use("a streams group", streams.join("application", "member", streams.readers(_TOPIC, 1))),
        group_setting("share.auto.offset.reset", "earliest"),
        group_setting("streams.num.standby.replicas", "1"),
        _Use("a delegation token", tokens.create(), has_message=False),
        _Use("a subscription", telemetry.subscribe("everything")),
        quota("ip", "127.0.0.1", "connection_creation_rate"),
        quota("user", "owner", "controller_mutation_rate"),
        feature("share.version", 2),
        feature("streams.version", 1),
    ]


def _restart(cluster: MovableCluster, programs: tuple[Path, Path], released: Path) -> None:
    cluster.stop()
    for node, program in zip(cluster.members, programs, strict=True):
        node.program = program
        # The first release does not start with a key for delegation tokens.
        for name, value in tokens.SETTINGS.items():
            if program == released:
                node.settings.pop(name, None)
            else:
                node.settings[name] = value
    cluster.start()


def _attempt(node: MovableNode, use: _Use) -> Errors | None:
    """Returns the errors, or None if the node hangs up. It asks again after a retriable error."""
    sasl_port = int(expect_match(r"SASL://[^:]+:(\d+)", node.settings["listeners"])[1])
    errors = None

    def is_settled() -> bool:
        nonlocal errors
        with Peer(sasl_port) as peer:
            tokens.log_in(peer, "owner")
            errors = peer.attempt(use.request)
        return errors is None or not errors.codes & RETRIABLE

    wait_until(is_settled, f"{node.name} to settle {use.what}", seconds=20)
    return errors


def _unclean_refusals(node: MovableNode, uses: list[_Use], names_remedy: bool) -> Iterator[str]:
    """Each use must get an error code. Only a new controller can name the remedy for all."""
    for use in uses:
        errors = _attempt(node, use)
        if errors is None:
            yield f"{node.name} closed the connection for {use.what}"
        elif not errors.codes:
            yield f"{node.name} allowed {use.what}"
        elif names_remedy and use.has_message and "cluster upgrade" not in str(errors.messages):
            yield f"{node.name} refused {use.what} without naming the remedy: {errors}"


def _survey(peer: Peer) -> dict[str, list[tuple[str, str]]]:
    """What a refused request could have left behind."""
    groups = peer.call_patiently(Request("ListGroups", 5, {}))["Groups"]
    quotas = peer.call(Request("DescribeClientQuotas", 1, {}))["Entries"]
    group = {"ResourceType": ordinary.GROUP_RESOURCE, "ResourceName": "queue"}
    resources = [{**group, "ConfigurationKeys": None}]
    (result,) = peer.call(Request("DescribeConfigs", 4, {"Resources": resources}))["Results"]
    own = [config for config in result["Configs"] if config["ConfigSource"] == _SET_ON_GROUP]
    return {
        "groups": sorted((each["GroupId"], each["GroupType"]) for each in groups),
        "quotas": sorted((str(each["Entity"]), str(each["Values"])) for each in quotas),
        "settings": [(it["Name"], it["Value"]) for it in own],
    }


def _expect_job(peer: Peer) -> None:
    topics = share.partitions(ordinary.topic_id(peer, _TOPIC), [0])
    request = share.fetch("queue", "member", topics)
    wait_until(lambda: share.acquired(peer.call_patiently(request)) == 1, "the share group's job")
