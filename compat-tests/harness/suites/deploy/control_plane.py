"""A real Kubernetes control plane on loopback: etcd, the API server, controllers and scheduler."""

import http.client
import json
import secrets
import ssl
from functools import cache
from pathlib import Path
from typing import Any

from harness.broker import free_port
from harness.certificates import Authority
from harness.check import Context
from harness.expect import Failure, expect
from harness.process import Process, wait_while_running
from harness.toolchain import cached, call

Resource = dict[str, Any]

NAMESPACE = "streams"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
ZONES = ("zone-a", "zone-b", "zone-c")
PACKAGES = (
    "kubernetes-helm=4.2.0",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
)
CONTROLLERS = "statefulset,job,serviceaccount,disruption,endpointslice,garbagecollector"
# No volume is provisioned here, so the scheduler must not wait for one.
VOLUME_PLUGINS = ("VolumeBinding", "VolumeZone", "VolumeRestrictions", "NodeVolumeLimits")


@cache
def programs() -> Path:
    """Installs Helm and Kubernetes from conda-forge, and returns the directory of the programs."""

    def install(folder: Path) -> None:
        where = ["--prefix", str(folder / "env"), "--override-channels", "--channel=conda-forge"]
        call(["micromamba", "create", "--yes", "--quiet", *where, *PACKAGES])

    return cached("kubernetes", [], install, " ".join(PACKAGES)) / "env" / "bin"


class ControlPlane:
    """Starts with one namespace, which enforces the restricted pod security level."""

    def __init__(self, context: Context, zone_labels: bool) -> None:
        """With `zone_labels`, each pod gets its machine's zone, as from Kubernetes 1.35 on."""
        self._context = context
        self._port = free_port()
        self._token = secrets.token_hex(16)
        authority = Authority(context.scratch / "kubernetes-ca")
        self.identity = authority.issue("loopback")
        self._tls = ssl.create_default_context(cafile=authority.certificate)
        self.kubeconfig = self._write_kubeconfig(authority.certificate)

        self._processes: list[Process] = []
        self._start_api_server(self._start_etcd(), zone_labels)
        wait_while_running(self._processes, self._is_ready, "the API server")
        self._start_controllers()
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": level}})
        wait_while_running(
            self._processes, lambda: bool(self.items(f"{CORE}/serviceaccounts")), "the controllers"
        )

    def get(self, path: str) -> Resource:
        return self._call("GET", path)

    def items(self, path: str) -> list[Resource]:
        return list(self.get(path)["items"])

    def create(self, path: str, resource: Resource) -> None:
        self._call("POST", path, resource)

    def patch(self, path: str, change: Resource) -> None:
        self._call("PATCH", path, change)

    def request(self, method: str, path: str, body: Resource | None = None) -> tuple[int, str]:
        """Returns the response's status and text, whether or not the request succeeded."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls)
        try:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def start(self, program: str, *args: str | Path) -> Process:
        """Starts helm or kubectl as the administrator, in the namespace."""
        homes = ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR")
        env = dict.fromkeys(homes, str(self._context.scratch / "home"))
        env["KUBECONFIG"] = str(self.kubeconfig)
        return self._context.processes.start(program, [programs() / program, *args], env)

    def _call(self, method: str, path: str, body: Resource | None = None) -> Resource:
        status, text = self.request(method, path, body)
        expect(status < 300, f"{method} {path} got the status {status}: {text}")
        return dict(json.loads(text))

    def _is_ready(self) -> bool:
        try:
            self.get("/api/v1/namespaces/default")
        except (OSError, Failure):
            return False
        return self.request("GET", "/readyz")[0] == 200

    def _write(self, name: str, content: Resource) -> Path:
        path = self._context.scratch / name
        path.write_text(json.dumps(content))
        path.chmod(0o600)
        return path

    def _write_kubeconfig(self, authority: Path) -> Path:
        server = f"https://127.0.0.1:{self._port}"
        cluster = {"server": server, "certificate-authority": str(authority)}
        context = {"cluster": "test", "user": "admin", "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        return self._write("kubeconfig", {"apiVersion": "v1", "kind": "Config", **config})

    def _start_etcd(self) -> str:
        clients = f"http://127.0.0.1:{free_port()}"
        peers = f"http://127.0.0.1:{free_port()}"
        flags = [
            f"--data-dir={self._context.scratch / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ]
        self._processes.append(self.start("etcd", *flags))
        return clients

    def _start_api_server(self, etcd: str, zone_labels: bool) -> None:
        tokens = self._context.scratch / "tokens.csv"
        tokens.write_text(f"{self._token},admin,1,system:masters\n")
        flags = [
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self.identity.certificate}",
            f"--tls-private-key-file={self.identity.key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.identity.certificate}",
            f"--service-account-signing-key-file={self.identity.key}",
            f"--service-account-issuer=https://127.0.0.1:{self._port}",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--feature-gates=PodTopologyLabelsAdmission={zone_labels}",
            # Each of these leaves work to a controller that does not run here.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection",
        ]
        self._processes.append(self.start("kube-apiserver", *flags))

    def _start_controllers(self) -> None:
        alone = ["--secure-port=0", "--leader-elect=false"]
        flags = [f"--kubeconfig={self.kubeconfig}", f"--controllers={CONTROLLERS}"]
        self._processes.append(self.start("kube-controller-manager", *alone, *flags))
        disabled = [{"name": name} for name in VOLUME_PLUGINS]
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig)},
            "profiles": [{"plugins": {"multiPoint": {"disabled": disabled}}}],
        }
        path = self._write("scheduler.json", config)
        self._processes.append(self.start("kube-scheduler", *alone, f"--config={path}"))
