"""What the chart makes of its values, in the checks that need no running node."""

import json
import tomllib

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.paths import REPOSITORY
from harness.suites.deploy.control_plane import CORE, NAMESPACE, Resource, programs
from harness.suites.deploy.release import CHART, RELEASE, new_release
from harness.toolchain import call

REFUSALS: list[tuple[Resource, str]] = [
    ({"replica": 3}, "'replica' not allowed"),
    ({"replicas": 0}, "/replicas"),
    ({"voters": 4}, "/voters"),
    ({"storage": {"size": "10GB"}}, "/storage/size"),
    ({"external": {"type": "NodePort", "hosts": ["a:9092"] * 3}}, "/external/hosts"),
    ({"external": {"type": "NodePort", "hosts": ["a"]}}, "one for each of the 3 nodes"),
    ({"external": {"type": "LoadBalancer"}}, "one for each of the 3 nodes"),
    ({"external": {"type": "LoadBalancer", "hosts": ["a", "b", "c"]}}, "open to the internet"),
    ({"settings": {"controller.quorum.voters": "0@a:1"}}, "The chart sets controller.quorum"),
    ({"settings": {"listeners": "PLAINTEXT://:1"}}, "The chart sets listeners"),
    ({"settings": {"ssl.key.password": "secret"}}, "could read ssl.key.password"),
    ({"settings": {"listener.name.client.plain.sasl.jaas.config": "a"}}, "could read listener"),
]
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
MONITORING = f"/apis/monitoring.coreos.com/v1/namespaces/{NAMESPACE}"


def lint(context: Context) -> None:
    """The chart is well formed, has ottla's version, is documented, and refuses bad values."""
    helm = programs() / "helm"
    call([helm, "lint", "--strict", CHART])
    version = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]["version"]
    chart = call([helm, "show", "chart", CHART])
    expect_equal(expect_match(r"^appVersion: (.+)$", chart)[1], version, "the chart's appVersion")

    guide = (REPOSITORY / "docs/kubernetes.md").read_text()
    schema = json.loads((CHART / "values.schema.json").read_text())
    for name, value in schema["properties"].items():
        for path in [f"{name}.{part}" for part in value.get("properties", [])] or [name]:
            expect(f"`{path}`" in guide, f"docs/kubernetes.md lacks the value {path}")

    file = context.scratch / "values.json"
    for values, message in REFUSALS:
        file.write_text(json.dumps(values))
        process = context.processes.start("helm", [helm, "template", CHART, "--values", file])
        process.finish(status=1)
        expect(message in process.stderr, f"the refusal of {values} lacks {message!r}")


def packaged(context: Context) -> None:
    """A packaged chart installs with the optional values set, and has the project's alert rules."""
    with new_release(context) as release:
        for kind in ("PodMonitor", "PrometheusRule"):
            release.api.create(DEFINITIONS, _definition(kind))
        release.run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
        release.put_secret("limits", {"size": "2097152"})
        from_secret = {"secretKeyRef": {"name": "limits", "key": "size"}}
        values = {
            "replicas": 1,
            "settings": {"message.max.bytes": "${env:SIZE}", "broker.rack": "$(VOTERS)$$"},
            "env": [{"name": "SIZE", "valueFrom": from_secret}],
            "monitoring": {"podMonitor": True, "alerts": True, "labels": {"release": "metrics"}},
            "imagePullSecrets": [{"name": "registry"}],
            "podLabels": {"team": "shop"},
            "podAnnotations": {"team": "shop"},
            "nodeSelector": {"topology.kubernetes.io/zone": "zone-b"},
            "tolerations": [{"key": "brokers", "operator": "Exists"}],
            "priorityClassName": "system-cluster-critical",
        }
        file = context.scratch / "values.json"
        file.write_text(json.dumps(values))
        release.run("helm", "package", CHART, "--destination", context.scratch)
        [archive] = context.scratch.glob("ottla-*.tgz")
        notes = release.run("helm", "install", RELEASE, archive, "--values", file, "--wait")
        expect_match("WARNING: sasl.secretName is not set", notes)
        release.run("helm", "upgrade", RELEASE, archive, "--wait")

        expect_equal(release.status()["nodes"][0]["rack"], "$(VOTERS)$$", "a setting with a $")
        release.admin("topic", "create", "large")
        limit = release.admin("config", "get", "--topic", "large", "max.message.bytes", "--json")
        expect_equal(json.loads(limit)[0]["value"], "2097152", "a setting from a Secret")

        [monitor] = release.api.items(f"{MONITORING}/podmonitors?labelSelector=release=metrics")
        labels = ",".join(map("=".join, monitor["spec"]["selector"]["matchLabels"].items()))
        [selected] = release.api.items(f"{CORE}/pods?labelSelector={labels}")
        [endpoint] = monitor["spec"]["podMetricsEndpoints"]
        pod = release.kubelet.pods[selected["metadata"]["name"]]
        url = pod.url(endpoint["port"], endpoint["path"])
        expect_match("^ottla_ready 1", release.kubelet.fetch(url) or "")

        # The tests of the alerts must pass on the rules as Kubernetes stores them.
        [rules] = release.api.items(f"{MONITORING}/prometheusrules?labelSelector=release=metrics")
        (context.scratch / "alerts.yaml").write_text(json.dumps(rules["spec"]))
        tests = context.scratch / "alerts.test.yaml"
        tests.write_text((REPOSITORY / "grafana/prometheus" / tests.name).read_text())
        call(["promtool", "test", "rules", tests])

        # The namespace really does enforce the restricted level.
        root = '--set-json=podSecurityContext={"runAsUser": 0}'
        release.run("helm", "install", "root", archive, root)
        events = f"{CORE}/events?fieldSelector=reason=FailedCreate"
        release.kubelet.until(lambda: bool(release.api.items(events)), "a pod to be refused")
        expect_match("violates PodSecurity", release.api.items(events)[0]["message"])


def no_zone(context: Context) -> None:
    """On a Kubernetes that gives pods no zone, racksFromZones is refused before a node stops."""
    with new_release(context, zone_labels=False) as release:
        release.apply(replicas=1)
        release.wait_for_rollout()
        release.expect_refusal("this pod has no label", racksFromZones=True)


def _definition(kind: str) -> Resource:
    """Stands in for the Prometheus Operator's definition, and accepts any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
