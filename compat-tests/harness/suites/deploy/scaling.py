"""Changes to the number of nodes and voters, the volumes and the security protocol."""

from harness.check import Context
from harness.expect import expect_equal, expect_match
from harness.suites.deploy import secured
from harness.suites.deploy.control_plane import CORE
from harness.suites.deploy.release import (
    NODES_DOMAIN,
    RELEASE,
    STATEFUL_SET,
    TOPIC,
    Client,
    Release,
    new_release,
    numbered,
)

NOW = ("--execute", "--wait")


def growth(context: Context) -> None:
    """A secured cluster goes from one node to three, to four, and back to three."""
    with new_release(context) as release:
        client = Client(release, secured.install(release, replicas=1))
        records = numbered("one")
        client.produce(records)
        cluster_id = release.status()["cluster_id"]

        _scale(release, cluster_id, nodes=3, voters=3)
        release.admin("topic", "alter", "--all", "--replication-factor", "3", *NOW)
        client.expect_records(records)
        three_nodes = _deployed_revision(release)

        release.kubelet.stopped.clear()
        _scale(release, cluster_id, nodes=4, voters=3)
        expect_equal(release.kubelet.stopped, [], "the pods that a fourth node restarted")
        release.admin("cluster", "balance", *NOW)
        client.produce(numbered("four"))
        records += numbered("four")
        expect_equal(release.kubelet.restarted, [], "the containers that exited")

        release.expect_refusal("ottla cluster remove 3 --execute --wait", replicas=3)
        rollback = release.run("helm", "rollback", RELEASE, three_nodes, status=1)
        expect_match("node 3 is still in the cluster", rollback)
        release.run("helm", "rollback", "--no-hooks", RELEASE, _deployed_revision(release))
        release.admin("cluster", "remove", "3", *NOW)
        _scale(release, cluster_id, nodes=3, voters=3)
        client.expect_records(records)

        # The id can be used again once its claim has been deleted.
        release.run("kubectl", "delete", "pvc", "data-ottla-3")
        _scale(release, cluster_id, nodes=4, voters=3)

        # The first node, which once formed the cluster alone, must not do so again on a new disk.
        release.run("kubectl", "delete", "pvc/data-ottla-0", "pod/ottla-0")
        _expect_members(release, cluster_id, nodes=4, voters=3)
        client.expect_records(records)
        release.admin("cluster", "check")


def voters(context: Context) -> None:
    """The voters change only when the value `voters` does."""
    with new_release(context) as release:
        release.apply(replicas=2)
        release.wait_for_rollout()
        cluster_id = release.status()["cluster_id"]
        _expect_members(release, cluster_id, nodes=2, voters=1)
        Client(release).produce(numbered("two"))
        _scale(release, cluster_id, nodes=5, voters=3)
        release.apply(voters=5)
        _expect_members(release, cluster_id, nodes=5, voters=5)
        release.expect_refusal("ottla cluster voter remove 3 --execute", voters=3)
        for node in ("4", "3"):
            release.admin("cluster", "voter", "remove", node, "--execute")
        release.apply(voters=3)
        _expect_members(release, cluster_id, nodes=5, voters=3)
        Client(release).expect_records(numbered("two"))

        # Without a quorum nobody can say what a node holds, so its pod must stay.
        release.kubelet.held.update({"ottla-0", "ottla-1"})
        release.run("kubectl", "delete", "pod", "ottla-0", "ottla-1")
        release.expect_refusal("cannot say whether ottla-4", replicas=4)
        release.apply(podAnnotations={"mends": "the cluster"})
        release.kubelet.held.clear()
        _expect_members(release, cluster_id, nodes=5, voters=3)


def replaced_stateful_set(context: Context) -> None:
    """What a StatefulSet cannot roll out is refused, and the remedy in the message works."""
    with new_release(context) as release:
        release.apply()
        release.wait_for_rollout()
        release.admin("topic", "create", TOPIC, "--partitions", "6")
        Client(release).produce(numbered("plain"))
        cluster_id = release.status()["cluster_id"]
        release.expect_refusal("would start an empty cluster", fullnameOverride="kafka")
        release.expect_refusal("storage.className", storage={"className": "fast"})

        remedy = f"delete statefulset {RELEASE} --cascade=orphan"
        release.expect_refusal(remedy, storage={"size": "20Gi"})
        release.run("kubectl", *remedy.split())
        release.apply(storage={"size": "20Gi"})
        release.wait_for_rollout()
        [claim] = release.api.get(STATEFUL_SET)["spec"]["volumeClaimTemplates"]
        expect_equal(claim["spec"]["resources"]["requests"], {"storage": "20Gi"}, "the new size")
        expect_equal(release.kubelet.stopped, [], "the pods that a new size restarted")

        release.put_certificate("tls")
        remedy = f"delete statefulset {RELEASE} --cascade=foreground"
        release.expect_refusal(remedy, tls={"secretName": "tls"})
        release.run("kubectl", *remedy.split())
        expect_equal(len(release.api.items(f"{CORE}/persistentvolumeclaims")), 3, "the claims")
        release.apply(tls={"secretName": "tls"})
        _expect_members(release, cluster_id, nodes=3, voters=3)
        tls = {"security.protocol": "SSL", "ssl.ca.location": str(release.authority.certificate)}
        Client(release, tls).expect_records(numbered("plain"))
        for port in (9093, 9094):
            address = f"ottla-0.{NODES_DOMAIN}:{port}"
            Client(release, tls, address).expect_refusal("certificate required")


def shrinking(context: Context) -> None:
    """Three nodes become one, which can then change its security protocol in a plain upgrade."""
    with new_release(context) as release:
        release.apply()
        release.wait_for_rollout()
        release.admin("topic", "create", TOPIC, "--partitions", "6")
        Client(release).produce(numbered("three"))
        cluster_id = release.status()["cluster_id"]
        release.expect_refusal("node 1 is still in the cluster", replicas=1)
        release.admin("topic", "alter", "--all", "--replication-factor", "1", *NOW)
        for node in ("2", "1"):
            release.admin("cluster", "remove", node, *NOW)
        _scale(release, cluster_id, nodes=1, voters=1)

        release.put_secret("sasl", secured.PASSWORDS)
        release.apply(sasl={"secretName": "sasl"})
        _expect_members(release, cluster_id, nodes=1, voters=1)
        login = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-256",
            "sasl.username": "admin",
            "sasl.password": secured.PASSWORDS["admin-password"],
        }
        Client(release, login).expect_records(numbered("three"))


def _deployed_revision(release: Release) -> str:
    return expect_match(r"^(\d+)\s.*\sdeployed\s", release.run("helm", "history", RELEASE))[1]


def _scale(release: Release, cluster_id: str, nodes: int, voters: int) -> None:
    release.apply(replicas=nodes)
    _expect_members(release, cluster_id, nodes, voters)


def _expect_members(release: Release, cluster_id: str, nodes: int, voters: int) -> None:
    release.wait_for_rollout()
    status = release.status()
    expect_equal(status["cluster_id"], cluster_id, "the cluster id")
    states = {node["id"]: node["state"] for node in status["nodes"]}
    expect_equal(states, dict.fromkeys(range(nodes), "up"), "the nodes")
    expect_equal([voter["id"] for voter in status["voters"]], list(range(voters)), "the voters")
