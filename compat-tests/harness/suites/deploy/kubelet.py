"""Stands in for the kubelets: starts and stops pods, runs their probes and reports their status."""

import os
import signal
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness.check import Context
from harness.expect import Failure, expect, expect_equal, wait_until
from harness.suites.container.bridge import HOST_ADDRESS
from harness.suites.deploy.control_plane import CORE, ZONES, ControlPlane, Resource
from harness.suites.deploy.network import Network
from harness.suites.deploy.pod import Pod
from harness.toolchain import call

SYNC_SECONDS = 0.3
RESTART_SECONDS = 10


@dataclass
class Probe:
    passing: bool
    failures: int = 0
    due: float = 0


@dataclass
class Worker:
    """What the kubelet knows of one pod."""

    pod: Pod
    readiness: Probe = field(default_factory=lambda: Probe(passing=False))
    liveness: Probe = field(default_factory=lambda: Probe(passing=True))
    kill_at: float | None = None
    """The end of the grace period, once the pod has been sent SIGTERM."""
    reported: tuple[str, bool] | None = None


class Kubelet:
    """Works only inside `until`, so a check has one thread and sees each failure where it waits."""

    def __init__(self, context: Context, api: ControlPlane, network: Network) -> None:
        self.stopped: list[str] = []
        """The names of the running pods that Kubernetes has deleted, in order."""
        self.restarted: list[str] = []
        """The names of the pods whose container has exited by itself, in order."""
        self.held: set[str] = set()
        """The names of the pods that are not to start, as if they had no machine."""
        self.before_stop: Callable[[Pod], None] = lambda _: None
        self.after_sync: Callable[[], None] = lambda: None
        self._context = context
        self._api = api
        self._network = network
        self._workers: dict[str, Worker] = {}
        self._logs = self._serve_logs()
        for zone in ZONES:
            for number in (1, 2):
                self._register(f"{zone}-{number}", zone)

    def close(self) -> None:
        self._logs.shutdown()
        self._logs.server_close()
        for worker in self._workers.values():
            worker.pod.process.kill()

    @property
    def pods(self) -> dict[str, Pod]:
        return {worker.pod.name: worker.pod for worker in list(self._workers.values())}

    def until(self, condition: Callable[[], bool], what: str, seconds: float = 120) -> None:
        def holds() -> bool:
            time.sleep(SYNC_SECONDS)
            self._sync()
            return condition()

        wait_until(holds, what, seconds)

    def fetch(self, url: str, seconds: int = 5) -> str | None:
        """Returns the body, or None unless the status is 200."""
        wget = ["timeout", str(seconds), "busybox", "wget", "-qY", "off", "-O-", url]
        try:
            return call([*self._network.bridge.host.prefix, *wget])
        except Failure:
            return None

    def _sync(self) -> None:
        for resource in self._api.items(f"{CORE}/pods"):
            metadata = resource["metadata"]
            worker = self._workers.get(metadata["uid"])
            if "deletionTimestamp" in metadata:
                self._stop(resource, worker)
            elif worker is not None:
                self._watch(worker)
            elif "nodeName" in resource["spec"] and metadata["name"] not in self.held:
                pod = Pod(self._context, self._api, self._network, resource)
                self._workers[pod.uid] = Worker(pod)
        self._network.sync()
        self.after_sync()

    def _watch(self, worker: Worker) -> None:
        pod = worker.pod
        if pod.process.running:
            self._probe(pod, "readinessProbe", worker.readiness)
            self._probe(pod, "livenessProbe", worker.liveness)
            expect(worker.liveness.passing, f"{pod.name} fails its liveness probe")
            self._report(worker, "Running")
            return
        worker.readiness = Probe(passing=False)
        if pod.resource["spec"]["restartPolicy"] == "Never":
            self._report(worker, "Failed" if pod.process.exit_status() else "Succeeded")
            return
        self._report(worker, "Running")
        if time.monotonic() > pod.started + RESTART_SECONDS:
            self.restarted.append(pod.name)
            pod.start()

    def _probe(self, pod: Pod, kind: str, probe: Probe) -> None:
        spec = pod.container.get(kind)
        if spec is None or time.monotonic() < probe.due:
            return
        probe.due = time.monotonic() + spec["periodSeconds"]
        url = pod.url(spec["httpGet"]["port"], spec["httpGet"]["path"])
        passed = self.fetch(url, spec["timeoutSeconds"]) is not None
        probe.failures = 0 if passed else probe.failures + 1
        probe.passing = passed or (probe.passing and probe.failures < spec["failureThreshold"])

    def _report(self, worker: Worker, phase: str) -> None:
        ready = worker.readiness.passing
        if worker.reported == (phase, ready):
            return
        # An earlier time spares the checks minReadySeconds, so that only the probe paces a rollout.
        since = f"{datetime.now(UTC) - timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": since}
        addresses = {"hostIP": HOST_ADDRESS, "podIP": worker.pod.machine.address}
        status = {"phase": phase, "conditions": [condition], **addresses}
        self._api.patch(f"{CORE}/pods/{worker.pod.name}/status", {"status": status})
        worker.reported = (phase, ready)

    def _stop(self, resource: Resource, worker: Worker | None) -> None:
        metadata = resource["metadata"]
        if worker is not None:
            pod = worker.pod
            if pod.process.running:
                if worker.kill_at is None:
                    self.before_stop(pod)
                    self.stopped.append(pod.name)
                    worker.kill_at = time.monotonic() + metadata["deletionGracePeriodSeconds"]
                    with suppress(ProcessLookupError):
                        os.kill(pod.pid, signal.SIGTERM)
                expect(time.monotonic() < worker.kill_at, f"{pod.name} outlasts its grace period")
                return
            if worker.kill_at is not None and worker.readiness.passing:
                expect_equal(pod.process.exit_status(), 0, f"the exit status of {pod.name}")
            pod.machine.ip("link set eth0 down")
            del self._workers[pod.uid]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        self._api.request("DELETE", f"{CORE}/pods/{metadata['name']}", options)

    def _register(self, name: str, zone: str) -> None:
        labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
        room = {"cpu": "4", "memory": "16Gi", "pods": "20"}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}},
        }
        metadata = {"name": name, "labels": labels}
        self._api.create("/api/v1/nodes", {"metadata": metadata, "status": status})

    def _serve_logs(self) -> HTTPServer:
        """Serves /containerLogs/NAMESPACE/POD/CONTAINER, from which Helm shows a hook's output."""
        kubelet = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(kubelet.pods[self.path.split("/")[3]].log.encode())

            def finish(self) -> None:
                super().finish()
                # Without TLS's own goodbye, the API server takes the log for cut short.
                with suppress(OSError):
                    self.request.unwrap()

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._api.identity.certificate, self._api.identity.key)
        server = HTTPServer(("127.0.0.1", 0), Handler)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server
