"""Three nodes with TLS, SCRAM, ACLs, racks and outside access, and upgrades of them under load."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.login import SCRAM_512, Login
from harness.suites.container.bridge import HOST_ADDRESS
from harness.suites.deploy.control_plane import CORE, NAMESPACE, ZONES
from harness.suites.deploy.network import BALANCER_ADDRESSES, BALANCER_ANNOTATION
from harness.suites.deploy.pod import Pod
from harness.suites.deploy.release import (
    NODES_DOMAIN,
    RELEASE,
    TOPIC,
    Client,
    Release,
    new_release,
    numbered,
)

# Each of these characters means something to bash, JAAS, a properties file or a config provider.
AWKWARD = r""" "'\n;$(VOTERS)${env:X}& ä"""
PASSWORDS = {"node-password": f"node-secret{AWKWARD}", "admin-password": f"admin-secret{AWKWARD}"}
LAST_TO_FIRST = ["ottla-2", "ottla-1", "ottla-0"]
BUDGET = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/{RELEASE}"


def install(release: Release, **values: object) -> dict[str, str]:
    """Returns the client settings of a user who may use only the topic."""
    release.put_certificate("tls")
    release.put_secret("sasl", PASSWORDS)
    release.apply(tls={"secretName": "tls"}, sasl={"secretName": "sasl"}, **values)
    release.wait_for_rollout()
    release.admin("topic", "create", TOPIC, "--partitions", "6")
    release.admin("user", "create", "shop", stdin="shop-secret\n")
    release.admin("acl", "add", "--user", "shop", "--operation", "read,write", "--topic", TOPIC)
    return _login(release, "shop", "shop-secret")


def cluster(context: Context) -> None:
    with new_release(context) as release:
        shop = install(release, racksFromZones=True, external={"type": "NodePort"})
        release.admin("cluster", "check")
        _expect_racks(release)
        _expect_no_visible_password(release)

        inside = Client(release, shop)
        outside = Client(release, shop, f"{HOST_ADDRESS}:30093", outside=True)
        names = [f"ottla-{id}.{NODES_DOMAIN}:9092" for id in range(3)]
        expect_equal(inside.brokers(), names, "the addresses inside")
        ports = [f"{HOST_ADDRESS}:{30092 + id}" for id in range(3)]
        expect_equal(outside.brokers(), ports, "the addresses outside")
        inside.produce(numbered("inside"))
        outside.produce(numbered("outside"))
        records = numbered("inside") + numbered("outside")
        inside.expect_records(records)
        outside.expect_records(records)
        admin = _login(release, "admin", PASSWORDS["admin-password"])
        Client(release, admin).expect_records(records)

        for port in (9092, 9093, 9094, 9095):
            address = f"ottla-0.{NODES_DOMAIN}:{port}"
            mistaken = Client(release, _login(release, "node", "wrong"), address)
            mistaken.expect_refusal("Authentication failed")
        denied = release.finish(Client(release, shop).start("-L", "-t", "payroll"))
        expect_match("Topic authorization failed", denied)

        hosts = BALANCER_ADDRESSES[:3]
        annotations = {BALANCER_ANNOTATION: "{host}"}
        release.apply(external={"type": "LoadBalancer", "hosts": hosts, "annotations": annotations})
        release.wait_for_rollout()
        balanced = Client(release, shop, f"{hosts[2]}:9095", outside=True)
        expect_equal(balanced.brokers(), [f"{host}:9095" for host in hosts], "the load balancers")
        balanced.expect_records(records)
        expect_equal(release.kubelet.restarted, [], "the containers that exited")


def rolling_upgrade(context: Context) -> None:
    with new_release(context) as release:
        client = Client(release, install(release))
        kubelet = release.kubelet
        with _load(release, client):
            release.expect_refusal("log.retention.mss", settings={"log.retention.mss": "3d"})

            # One roll changes a setting and the nodes' password.
            previous = {"previous-node-password": PASSWORDS["node-password"]}
            release.put_secret("sasl", PASSWORDS | previous | {"node-password": "second"})
            kubelet.before_stop = lambda pod: _expect_in_sync(release, pod)
            release.apply(settings={"log.retention.ms": 259_200_000})
            release.wait_for_rollout()
            kubelet.before_stop = lambda _: None
            expect_equal(kubelet.stopped, LAST_TO_FIRST, "the order of the restarts")
            [setting] = json.loads(release.admin("config", "get", "log.retention.ms", "--json"))
            expect_equal(setting["value"], "259200000", "the new setting")

            _stalled_rollout(release)
            _disruptions(release)
        expect_equal(kubelet.restarted, [], "the containers that exited")


def _stalled_rollout(release: Release) -> None:
    """A node that cannot rejoin holds the rollout at its own pod, and a rollback mends that."""
    kubelet = release.kubelet
    kubelet.stopped.clear()
    release.put_secret("other-sasl", PASSWORDS | {"node-password": "not the cluster's"})
    values = dict(release.values)
    release.apply(sasl={"secretName": "other-sasl"})

    def is_refused() -> bool:
        pod = kubelet.pods.get("ottla-2")
        return pod is not None and "cannot work with the controllers" in pod.log

    kubelet.until(lambda: bool(kubelet.stopped) and is_refused(), "the new pod to be refused")
    release.run("helm", "rollback", RELEASE)
    release.values = values
    release.wait_for_rollout()
    expect_equal(kubelet.stopped, ["ottla-2", "ottla-2"], "the pods that were replaced")


def _disruptions(release: Release) -> None:
    """While one node is down, neither an eviction nor an upgrade may take down another."""

    def evict(name: str) -> int:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return release.api.request("POST", f"{CORE}/pods/{name}/eviction", eviction)[0]

    kubelet = release.kubelet
    kubelet.until(lambda: release.api.get(BUDGET)["status"]["disruptionsAllowed"], "the budget")
    kubelet.held.add("ottla-1")
    expect_equal(evict("ottla-1"), 201, "the status of the first eviction")
    kubelet.until(lambda: "ottla-1" not in kubelet.pods, "the evicted pod to stop")
    expect_equal(evict("ottla-2"), 429, "the status of the second eviction")
    release.expect_refusal("node 1 is not ready", podAnnotations={"changed": "yes"})
    kubelet.held.clear()
    release.wait_for_rollout()


@contextmanager
def _load(release: Release, client: Client) -> Iterator[None]:
    """Produces throughout the block. No send may fail, and each record must be stored once."""
    producer = client.start_producer()
    records: list[str] = []

    def send() -> None:
        # kcat reads its input in blocks, so a few short lines would wait there.
        batch = numbered(f"load-{len(records)}")
        producer.write("".join(f"{record}:{record}\n" for record in batch))
        records.extend(batch)

    release.kubelet.after_sync = send
    yield
    release.kubelet.after_sync = lambda: None
    release.finish(producer)
    client.expect_records(records)


def _expect_in_sync(release: Release, stopping: Pod) -> None:
    for name in LAST_TO_FIRST:
        metrics = release.kubelet.fetch(release.kubelet.pods[name].url("http", "/metrics")) or ""
        count = expect_match(r"^ottla_under_replicated_partitions (\d+)", metrics)[1]
        expect_equal(count, "0", f"under-replicated partitions on {name} as {stopping.name} stops")


def _expect_racks(release: Release) -> None:
    racks = [node["rack"] for node in release.status()["nodes"]]
    pods = [release.kubelet.pods[name] for name in sorted(LAST_TO_FIRST)]
    zones = [pod.resource["spec"]["nodeName"].rpartition("-")[0] for pod in pods]
    expect_equal(racks, zones, "the racks, against the zones of the pods' machines")
    expect_equal(sorted(racks), list(ZONES), "the voters' zones")


def _expect_no_visible_password(release: Release) -> None:
    pod = release.kubelet.pods["ottla-0"]
    places = {
        "Helm's manifests": release.run("helm", "get", "all", RELEASE),
        "the arguments": Path(f"/proc/{pod.pid}/cmdline").read_text(),
        "the variables": Path(f"/proc/{pod.pid}/environ").read_text(),
        "the log": pod.log,
    }
    for place, text in places.items():
        expect("ottla" in text, f"{place} were not read")
        expect("node-secret" not in text and "admin-secret" not in text, f"a password in {place}")


def _login(release: Release, user: str, password: str) -> dict[str, str]:
    return Login(release.authority.certificate, SCRAM_512, user, password).librdkafka_settings()
