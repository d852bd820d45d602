"""A release of the chart, and what its operator and its clients do with it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from harness.certificates import Authority
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.login import kcat_flags
from harness.paths import REPOSITORY
from harness.process import Process
from harness.suites.container.bridge import HOST_ADDRESS, Bridge, docker_bridge
from harness.suites.deploy.control_plane import CORE, NAMESPACE, ControlPlane, Resource
from harness.suites.deploy.kubelet import Kubelet
from harness.suites.deploy.network import BALANCER_ADDRESSES, Network

CHART = REPOSITORY / "deploy/helm/ottla"
RELEASE = "ottla"
STATEFUL_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/{RELEASE}"
BOOTSTRAP = f"{RELEASE}.{NAMESPACE}.svc:9092"
NODES_DOMAIN = f"{RELEASE}-nodes.{NAMESPACE}.svc"
TOPIC = "orders"


class Release:
    def __init__(self, context: Context, bridge: Bridge, zone_labels: bool) -> None:
        self.context = context
        self.api = ControlPlane(context, zone_labels)
        self.network = Network(self.api, bridge, context.scratch / "hosts")
        self.kubelet = Kubelet(context, self.api, self.network)
        self.values: Resource = {}
        """The values of the last install or upgrade that succeeded."""

    @cached_property
    def authority(self) -> Authority:
        return Authority(self.context.scratch / "brokers-ca")

    def put_secret(self, name: str, content: Mapping[str, str]) -> None:
        self.api.request("DELETE", f"{CORE}/secrets/{name}")
        secret = {"metadata": {"name": name}, "stringData": dict(content)}
        self.api.create(f"{CORE}/secrets", secret)

    def put_certificate(self, name: str) -> None:
        """Makes a Secret as cert-manager would, for the names that docs/kubernetes.md asks for."""
        hosts = [f"DNS:{RELEASE}.{NAMESPACE}.svc", f"DNS:*.{NODES_DOMAIN}"]
        hosts += [f"IP:{address}" for address in (HOST_ADDRESS, *BALANCER_ADDRESSES)]
        identity = self.authority.issue("ottla", hosts=",".join(hosts))
        files = {
            "tls.crt": identity.certificate,
            "tls.key": identity.key,
            "ca.crt": self.authority.certificate,
        }
        self.put_secret(name, {key: path.read_text() for key, path in files.items()})

    def finish(self, process: Process, status: int = 0) -> str:
        """Keeps the pods going until the process exits, and returns all of its output."""
        process.close_input()
        self.kubelet.until(lambda: not process.running, f"{process.name} to exit")
        expect_equal(process.exit_status(), status, f"the exit status of {process.name}")
        return process.stdout + process.stderr

    def run(self, program: str, *args: str | Path, status: int = 0) -> str:
        return self.finish(self.api.start(program, *args), status)

    def apply(self, **changes: object) -> str:
        """Installs or upgrades with these top-level values changed. Returns Helm's output."""
        output = self._upgrade(changes, status=0)
        self.values |= changes
        return output

    def expect_refusal(self, message: str, **changes: object) -> None:
        """The upgrade must fail with this message, and leave the StatefulSet as it was."""
        before = self.api.get(STATEFUL_SET)["spec"]
        output = self._upgrade(changes, status=1)
        expect(message in output, f"the refusal of {changes} lacks {message!r}:\n{output}")
        expect_equal(self.api.get(STATEFUL_SET)["spec"], before, "the refused StatefulSet")

    def wait_for_rollout(self) -> None:
        def is_complete() -> bool:
            stateful_set = self.api.get(STATEFUL_SET)
            status = stateful_set["status"]
            counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
            is_current = status.get("observedGeneration") == stateful_set["metadata"]["generation"]
            return is_current and counts == {stateful_set["spec"]["replicas"]}

        self.kubelet.until(is_complete, "every pod to be updated and ready")

    def admin(self, *args: str, stdin: str = "") -> str:
        """Runs an ottla command in the first pod, as the chart's notes do."""
        pod = self.kubelet.pods[f"{RELEASE}-0"]
        process = pod.execute("ottla", *args, "--command-config", "/tmp/admin.properties")
        process.write(stdin)
        self.finish(process)
        return process.stdout

    def status(self) -> Resource:
        return dict(json.loads(self.admin("cluster", "status", "--json")))

    def _upgrade(self, changes: Resource, status: int) -> str:
        file = self.context.scratch / "values.json"
        file.write_text(json.dumps(self.values | changes))
        arguments = ["upgrade", "--install", RELEASE, str(CHART), "--reset-values"]
        return self.run("helm", *arguments, "--values", file, status=status)


class Client:
    """kcat, either in a pod of its own or on a machine outside Kubernetes."""

    def __init__(
        self,
        release: Release,
        settings: Mapping[str, str] | None = None,
        bootstrap: str = BOOTSTRAP,
        outside: bool = False,
    ) -> None:
        self._release = release
        network = release.network
        machine = network.outside if outside else network.bridge.join("client")
        hosts = "/dev/null" if outside else network.hosts
        with_hosts = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
        self._command = [*machine.prefix, "unshare", "--mount", *with_hosts, hosts, "kcat"]
        self._command += ["-b", bootstrap, *kcat_flags(settings or {})]

    def start(self, *args: str) -> Process:
        return self._release.context.processes.start("kcat", [*self._command, *args])

    def brokers(self) -> list[str]:
        """The addresses that this client is told to connect to."""
        process = self.start("-L", "-J")
        self._release.finish(process)
        return sorted(each["name"] for each in json.loads(process.stdout)["brokers"])

    def start_producer(self) -> Process:
        """Each line is KEY:VALUE, and the keys spread the records over the partitions."""
        # Without -E, kcat exits once each of its connections has been lost, before it tries the
        # nodes that are back. A record that cannot be delivered still fails it.
        return self.start("-P", "-E", "-t", TOPIC, "-K:", "-X", "enable.idempotence=true")

    def produce(self, records: Sequence[str]) -> None:
        producer = self.start_producer()
        producer.write("".join(f"{record}:{record}\n" for record in records))
        self._release.finish(producer)

    def expect_records(self, records: Sequence[str]) -> None:
        consumer = self.start("-C", "-t", TOPIC, "-e", "-X", "fetch.wait.max.ms=10")
        self._release.finish(consumer)
        expect_equal(sorted(consumer.lines()), sorted(records), "the records")

    def expect_refusal(self, message: str) -> None:
        output = self._release.finish(self.start("-L", "-t", TOPIC, "-m", "2"), status=1)
        expect(message in output, f"kcat's output lacks {message!r}:\n{output}")


def numbered(prefix: str) -> list[str]:
    """Enough records to reach every partition."""
    return [f"{prefix}-{number}" for number in range(60)]


@contextmanager
def new_release(context: Context, zone_labels: bool = True) -> Iterator[Release]:
    """Starts a Kubernetes in which the chart is not installed yet."""
    with docker_bridge() as bridge:
        release = Release(context, bridge, zone_labels)
        with closing(release.kubelet):
            yield release
        context.processes.kill_all()
