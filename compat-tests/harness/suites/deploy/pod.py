"""Runs one pod, as the API server stores it, as a process in the image's root file system."""

import base64
import os
import re
import shutil
import time
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.paths import COMPAT
from harness.process import Process
from harness.suites.container.bridge import HOST_ADDRESS
from harness.suites.container.image import build_image
from harness.suites.deploy.control_plane import CORE, ControlPlane, Resource
from harness.suites.deploy.network import Network
from harness.toolchain import call

DEVICES = ("/dev/null", "/dev/random", "/dev/urandom")


class Pod:
    """Each pod has a new address and new temporary volumes. Only a claim's directory is kept."""

    def __init__(
        self, context: Context, api: ControlPlane, network: Network, resource: Resource
    ) -> None:
        self.resource = resource
        self.name: str = resource["metadata"]["name"]
        self.uid: str = resource["metadata"]["uid"]
        [self.container] = resource["spec"]["containers"]
        self.machine = network.bridge.join(f"{self.name}-{self.uid[:8]}")
        self._context = context
        self._api = api
        self._network = network
        self._image = build_image(context.ottla)
        self._group: int = resource["spec"]["securityContext"]["fsGroup"]
        self._folder = context.scratch / f"{self.name}-{self.uid[:8]}"
        self._folder.mkdir()
        self._root = self._folder / "root"
        self._variables = {each["name"]: self._value(each) for each in self.container["env"]}
        self.start()

    def start(self) -> None:
        """Starts the container, with the Secrets as they are now."""
        expect(self.container["securityContext"]["readOnlyRootFilesystem"], "the root is writable")
        shutil.rmtree(self._root, ignore_errors=True)
        call(["cp", "--archive", "--link", self._image.root, self._root])
        self._root.chmod(0o755)
        volumes = {each["name"]: each for each in self.resource["spec"]["volumes"]}
        mounts: list[str | Path] = [self._network.hosts, "/etc/hosts"]
        mounts += [self._network.name_services, "/etc/nsswitch.conf"]
        mounts += [path for device in DEVICES for path in (device, device)]
        for mount in self.container["volumeMounts"]:
            mounts += [self._volume(volumes[mount["name"]]), mount["mountPath"]]
        words = [self._expand(word) for word in self.container["command"] + self.container["args"]]
        command = [
            *self.machine.prefix,
            *("unshare", "--mount", "--pid", "--uts", "--fork"),
            *(COMPAT / "container/start", self._folder / "pid", self.name, self._root, "ro"),
            *(*mounts, "--", *self._entering(), *words),
        ]
        self.process = self._context.processes.start(self.name, command)
        self.started = time.monotonic()

    @property
    def pid(self) -> int:
        """The host's process id for the container's PID 1."""
        return int((self._folder / "pid").read_text())

    @property
    def log(self) -> str:
        return self.process.stdout + self.process.stderr

    def execute(self, *command: str) -> Process:
        """Starts what `kubectl exec` would."""
        inside = ["nsenter", f"--target={self.pid}", "--mount", "--pid", "--uts", "--net"]
        return self._context.processes.start("exec", [*inside, *self._entering(), *command])

    def url(self, port_name: str, path: str) -> str:
        [port] = [each for each in self.container["ports"] if each["name"] == port_name]
        return f"http://{self.machine.address}:{port['containerPort']}{path}"

    def _entering(self) -> list[str]:
        """The command prefix that takes on the container's root, user and variables."""
        variables = {"HOSTNAME": self.name, **self._image.environment, **self._variables}
        return [
            *("setpriv", "--no-new-privs", "env", "-i"),
            *(f"{name}={value}" for name, value in variables.items()),
            *("/usr/sbin/chroot", f"--userspec={self._image.user}", f"--groups={self._group}"),
            str(self._root),
        ]

    def _expand(self, word: str) -> str:
        """Replaces $(NAME) and $$ as Kubernetes does."""

        def replacement(match: re.Match[str]) -> str:
            return "$" if match[1] is None else self._variables.get(match[1], match[0])

        return re.sub(r"\$\$|\$\(([^)]*)\)", replacement, word)

    def _value(self, variable: Resource) -> str:
        source = variable.get("valueFrom")
        if source is None:
            return str(variable.get("value", ""))
        if reference := source.get("secretKeyRef"):
            return self._secret(reference["name"])[reference["key"]].decode()
        field = source["fieldRef"]["fieldPath"]
        if label := re.fullmatch(r"metadata\.labels\['(.+)'\]", field):
            return str(self.resource["metadata"]["labels"].get(label[1], ""))
        expect_equal(field, "status.hostIP", "the only other field that is imitated")
        return HOST_ADDRESS

    def _secret(self, name: str) -> dict[str, bytes]:
        data = self._api.get(f"{CORE}/secrets/{name}")["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def _volume(self, volume: Resource) -> Path:
        """Root owns each volume, so the pod has access only through its fsGroup."""
        folder = self._folder / str(volume["name"])
        if claim := volume.get("persistentVolumeClaim"):
            stored = self._api.get(f"{CORE}/persistentvolumeclaims/{claim['claimName']}")
            folder = self._context.scratch / f"{claim['claimName']}-{stored['metadata']['uid']}"
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, self._group)
        folder.chmod(0o2750 if "secret" in volume else 0o2770)
        if secret := volume.get("secret"):
            for key, content in self._secret(secret["secretName"]).items():
                (folder / key).write_bytes(content)
                (folder / key).chmod(secret["defaultMode"])
        return folder
