"""`topic` and `cluster status`."""

from typing import Any

from harness.cluster import meta_property
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.metadata import partitions
from harness.suites.commands.program import expect_row, expect_soon
from harness.suites.commands.site import Site


def life_cycle(site: Site) -> None:
    ottla, topic = site.ottla, site.name
    configs = ("--config", "retention.ms=86400000", "--config", "cleanup.policy=compact,delete")
    created = ottla.json("topic", "create", topic, "--partitions", "2", *configs)
    expect_equal(created, {"name": topic, "created": True}, "the creation")
    site.wait_for_topic(topic)
    again = ottla.json("topic", "create", topic, "--if-not-exists")
    expect_equal(again, {"name": topic, "created": False}, "a second creation")
    listed = {"name": topic, "partitions": 2, "replication_factor": 1}
    expect(listed in ottla.json("topic", "list"), f"the list lacks {listed}")
    expect_row(ottla.run("topic", "list"), topic, 2, 1)

    def described() -> Any:
        (found,) = ottla.json("topic", "describe", topic)
        return found

    ottla.run("produce", topic, "--partition", "1", "--key", "k", stdin="a\nb\nc\n")
    stored_id = (site.node.data / f"{topic}-1" / "partition.metadata").read_text().split()[-1]
    common = {"leader": 1, "replicas": [1], "isr": [1], "start_offset": 0}
    expected = {
        "name": topic,
        "id": stored_id,
        "configs": {"retention.ms": "86400000", "cleanup.policy": "compact,delete"},
        "partitions": [
            {"partition": 0, **common, "end_offset": 0, "last_stable_offset": 0},
            {"partition": 1, **common, "end_offset": 3, "last_stable_offset": 3},
        ],
    }
    expect_equal(described(), expected, "the description")
    expect_match("retention.ms.*86400000", ottla.run("topic", "describe", topic))

    changes = ("--config", "max.message.bytes=5000", "--delete-config", "retention.ms")
    altered = ottla.json("topic", "alter", topic, "--partitions", "3", *changes)
    expect_equal(altered, {"name": topic, "altered": True}, "the change")
    kept = {"max.message.bytes": "5000", "cleanup.policy": "compact,delete"}
    expect_soon(lambda: described()["configs"], kept, "the changed settings")
    expect_soon(lambda: _partition_count(site), 3, "the partitions that kcat sees")

    deleted = ottla.json("topic", "delete", topic, f"{topic}-missing", "--if-exists")
    outcomes = [{"name": topic, "deleted": True}, {"name": f"{topic}-missing", "deleted": False}]
    expect_equal(deleted, outcomes, "the deletion")
    wait_until(lambda: _partition_count(site) == 0, "the topic to go")


def cluster_status(site: Site) -> None:
    """Checks `cluster status`, and that `topic list` shows internal topics only on request."""
    ottla = site.ottla
    site.peer.commit(site.name, site.new_topic(2), 0, 0)
    for flags in ([], ["--internal"]):
        names = [each["name"] for each in ottla.json("topic", "list", *flags)]
        expect_equal("__consumer_offsets" in names, bool(flags), f"internal topics with {flags}")
        expect_equal(names, sorted(names), "the order of the topics")

    cluster_id = meta_property(site.node.data, "cluster.id")
    everything = partitions(site.node)
    expected = {
        "cluster_id": cluster_id,
        "controller": 1,
        "brokers": [{"id": 1, "address": site.node.address, "rack": None}],
        "voters": [{"id": 1, "lag": 0}],
        "topics": len({each.topic for each in everything}),
        "partitions": len(everything),
        "under_replicated": 0,
        "offline": 0,
        "under_min_isr": 0,
        "unknown": [],
    }

    def summary() -> dict[str, object]:
        status = ottla.json("cluster", "status")
        return {key: status[key] for key in expected}

    expect_soon(summary, expected, "the status")
    (node,) = ottla.json("cluster", "status")["nodes"]
    expect_equal([node["state"], node["roles"]], ["up", ["broker", "controller"]], "the node")
    expect(node["disk"]["size"] > 0, f"the disk is missing from {node}")
    table = ottla.run("cluster", "status")
    expect_row(table, cluster_id)
    expect_row(table, 1, site.node.address)


def _partition_count(site: Site) -> int:
    return sum(each.topic == site.name for each in partitions(site.node))
