"""Runs the image as a container engine would, using only namespaces and chroot."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.check import Context
from harness.expect import expect_equal, wait_until
from harness.login import kcat_flags
from harness.paths import COMPAT
from harness.process import Command, Process, wait_while_running
from harness.suites.container import made
from harness.suites.container.bridge import GATEWAY, Bridge, Machine, docker_bridge
from harness.suites.container.image import build_image

FIXTURES = COMPAT / "container"
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
TOPIC = "greetings"


@dataclass(frozen=True)
class Volume:
    """A directory that the user mounts. The defaults match one that Docker has to create itself."""

    owner: str = "0:0"
    mode: int = 0o755
    root_only: Sequence[str] = ()
    """Subdirectories that only root can read."""
    name: str = ""
    """Containers that mount the same name share the directory, which starts as the image's."""


@dataclass(frozen=True)
class Service:
    """What a compose file says about one container. Empty fields take the image's defaults."""

    name: str = "kafka"
    user: str = ""
    entrypoint: Sequence[str] | None = None
    """Replaces the image's entry point, and also discards the image's command."""
    command: Sequence[str] = ()
    directory: str = ""
    read_only: bool = False
    """Whether only the mounts can be written to."""
    environment: Mapping[str, str] = field(default_factory=dict)
    ports: Sequence[str] = ()
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Files to mount: a path in the container, mapped to a fixture file or a name in made.py."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Executable files to mount: a path in the container, mapped to the content."""
    copied: Mapping[str, str] = field(default_factory=dict)
    """Scripts, by path, to copy into the running container, as Testcontainers does."""
    health_checks: Sequence[str] = ()
    """Shell commands that must succeed, besides the image's own check."""


class Container:
    def __init__(self, engine: "Engine", service: Service, root: Path) -> None:
        self.service = service
        self._context = engine.context
        self._image = image = engine.image
        uid, gid, home = image.account(service.user or image.user)
        self._identity = [f"--setuid={uid}", f"--setgid={gid}"]
        given = {"HOSTNAME": service.name, "HOME": home}
        variables = {**given, **image.environment, **service.environment}
        self._env = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]

        if service.entrypoint is None:
            command = [*image.entrypoint, *(service.command or image.command)]
        else:
            command = [*service.entrypoint, *service.command]
        directory = service.directory or image.directory
        (root / directory.lstrip("/")).mkdir(parents=True, exist_ok=True)
        access = "ro" if service.read_only else "rw"
        pid_file = root.with_suffix(".pid")
        mounts = [part for target, source in engine.mounts(service) for part in (source, target)]
        self.process = self._context.processes.start(
            service.name,
            [
                *engine.bridge.join(service.name).prefix,
                *("unshare", "--mount", "--pid", "--uts", "--fork"),
                *(FIXTURES / "start", pid_file, service.name, root, access, *mounts, "--"),
                *(*self._env, "unshare", f"--root={root}", f"--wd={directory}"),
                *(*self._identity, "--", *command),
            ],
        )
        self.process.close_input()
        self._root, self._pid_file = root, pid_file
        wait_until(lambda: not self.process.running or self._has_entered(), "the chroot")
        for path, text in service.copied.items():
            draft = root / "copying"
            draft.write_text(text)
            draft.chmod(0o755)
            draft.rename(root / path.lstrip("/"))

    @property
    def pid(self) -> int:
        """The host's process id for the container's PID 1."""
        return int(self._pid_file.read_text())

    @property
    def log(self) -> str:
        return self.process.stdout + self.process.stderr

    def execute(self, *command: str) -> Process:
        """Does what `docker exec` does, and waits for the exit."""
        inside = ["--mount", "--pid", "--uts", "--net", "--root", "--wd", *self._identity]
        process = self._context.processes.start(
            "exec", [*self._env, "nsenter", f"--target={self.pid}", *inside, *command]
        )
        process.close_input()
        process.exit_status()
        return process

    def shell(self, script: str, status: int = 0) -> str:
        process = self.execute("/bin/sh", "-c", script)
        expect_equal(process.exit_status(), status, f"the exit status of: {script}")
        return process.stdout

    def is_healthy(self) -> bool:
        return self.execute(*self._image.health_check).exit_status() == 0

    def wait_until_healthy(self) -> None:
        wait_while_running([self.process], self.is_healthy, "the image's health check", 30)

    def wait_for_shell(self, script: str) -> None:
        """Repeats a command until it succeeds, as an engine does with a health check."""

        def succeeds() -> bool:
            return self.execute("/bin/sh", "-c", script).exit_status() == 0

        wait_while_running([self.process], succeeds, f"the success of: {script}", 30)

    def wait_for_log(self, text: str) -> None:
        wait_while_running([self.process], lambda: text in self.log, f"{text!r} in the log", 30)

    def stop(self) -> None:
        """Sends the image's stop signal to PID 1, and allows the 10 seconds that Docker does."""
        os.kill(self.pid, self._image.stop_signal)
        wait_until(lambda: not self.process.running, f"{self.service.name} to stop", 10)
        expect_equal(self.process.exit_status(), 0, "the exit status after the stop signal")

    def _has_entered(self) -> bool:
        try:
            return Path(f"/proc/{self.pid}/root").samefile(self._root)
        except (OSError, ValueError):
            return False


class Engine:
    """Runs containers. Those with the same name share an address, published ports and volumes."""

    def __init__(self, context: Context, bridge: Bridge) -> None:
        self.context = context
        self.bridge = bridge
        self.image = build_image(context.ottla)
        self.containers: list[Container] = []
        self._hosts = context.scratch / "hosts"
        self._hidden: set[str] = set()

    def run(self, *services: Service) -> list[Container]:
        for service in services:
            self.bridge.join(service.name)
            for mapping in service.ports:
                self.bridge.publish(service.name, mapping)
        self._write_hosts()
        for service in services:
            root = self.context.scratch / f"root-{len(self.containers) + 1}"
            shutil.copytree(self.image.root, root, symlinks=True, copy_function=_link_or_copy)
            root.chmod(0o755)
            self.containers.append(Container(self, service, root))
        return self.containers[-len(services) :]

    def hide(self, names: Iterable[str]) -> None:
        """From now on, these names do not resolve, and all others do."""
        self._hidden = set(names)
        self._write_hosts()

    def mounts(self, service: Service) -> list[tuple[str, Path]]:
        """Returns the target and source of each mount.

        A volume that the image declares starts with the mode of its directory in the image.
        """
        own = {
            target: Volume(mode=(self.image.root / target.lstrip("/")).stat().st_mode)
            for target in self.image.volumes
        }
        # Sort by path, so that a directory is mounted before the mounts inside it.
        volumes = dict(sorted({**own, **service.volumes}.items()))
        return [
            ("/etc/hosts", self._hosts),
            *((device, Path(device)) for device in DEVICES),
            *((target, self._volume(service, target, each)) for target, each in volumes.items()),
            *((target, self._file(name)) for target, name in service.files.items()),
            *((target, self._text(service, target)) for target in service.texts),
        ]

    def remove_anonymous_volumes(self, service: Service) -> None:
        """Deletes the volumes that only the image declares, which `docker compose down` abandons.

        The container must have stopped.
        """
        for target in set(self.image.volumes) - set(service.volumes):
            shutil.rmtree(self._volume(service, target, Volume()))

    def client(
        self, machine: Machine, bootstrap: str, settings: Mapping[str, str] | None = None
    ) -> "Client":
        """Returns kcat on `machine`. It resolves container names only if it is on the bridge."""
        hosts = self._hosts
        if machine not in self.bridge.members.values():
            hosts = self.context.scratch / "outside-hosts"
            hosts.write_text("127.0.0.1 localhost\n")
        with_hosts = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
        kcat = ["kcat", "-b", bootstrap, "-X", "broker.address.family=v4"]
        kcat += kcat_flags(settings or {})
        prefix = [*machine.prefix, "unshare", "--mount", *with_hosts]
        return Client(self.context, [*prefix, hosts, *kcat])

    def _write_hosts(self) -> None:
        lines = ["127.0.0.1 localhost", "::1 localhost", f"{GATEWAY} host.docker.internal"]
        members = self.bridge.members.items()
        lines += [f"{each.address} {name}" for name, each in members if name not in self._hidden]
        self._hosts.write_text("\n".join(lines) + "\n")

    def _own_path(self, service: Service, target: str) -> Path:
        return self.context.scratch / f"{service.name}{target.replace('/', '-')}"

    def _text(self, service: Service, target: str) -> Path:
        path = self._own_path(service, target)
        path.write_text(service.texts[target])
        path.chmod(0o755)
        return path

    def _volume(self, service: Service, target: str, volume: Volume) -> Path:
        folder = self._own_path(service, target)
        if volume.name:
            folder = self.context.scratch / f"volume-{volume.name}"
            original = self.image.root / target.lstrip("/")
            if original.is_dir() and not folder.exists():
                shutil.copytree(original, folder, symlinks=True)
        if not folder.exists():
            folder.mkdir()
            folder.chmod(volume.mode)
            uid, gid = volume.owner.split(":")
            os.chown(folder, int(uid), int(gid))
            for name in volume.root_only:
                (folder / name).mkdir(mode=0o700)
        return folder

    def _file(self, name: str) -> Path:
        """Copies a file for mounting, so that its mode does not depend on the Git checkout."""
        copy = self.context.scratch / Path(name).name
        if name.startswith(made.PREFIX):
            copy.write_bytes(made.FILES[copy.name]())
        else:
            shutil.copyfile(FIXTURES / name, copy)
        copy.chmod(0o644)
        return copy


@dataclass(frozen=True)
class Client:
    """kcat, on one machine and with one bootstrap address."""

    context: Context
    command: Command

    def start(self, *arguments: str) -> Process:
        return self.context.processes.start("kcat", [*self.command, *arguments])

    def brokers(self) -> list[str]:
        """The addresses that this client is told to connect to."""
        return sorted(each["name"] for each in json.loads(self._run("-L", "-J"))["brokers"])

    def produce(self, record: str) -> None:
        self._run("-P", "-t", TOPIC, "-p", "0", "-X", "message.timeout.ms=20000", stdin=record)

    def consume(self) -> list[str]:
        return self._run("-C", "-t", TOPIC, "-p", "0", "-e", "-X", "fetch.wait.max.ms=10").split()

    def _run(self, *arguments: str, stdin: str = "") -> str:
        process = self.start(*arguments)
        process.finish(stdin)
        return process.stdout


@contextmanager
def new_engine(context: Context) -> Iterator[Engine]:
    with docker_bridge() as bridge:
        engine = Engine(context, bridge)
        yield engine
        for container in engine.containers:
            container.process.kill()


def _link_or_copy(source: str, target: str) -> None:
    """Hard-links the programs, which are large and which only root can change. Copies the rest."""
    if Path(source).parent.name == "bin":
        os.link(source, target)
    else:
        shutil.copy2(source, target)
