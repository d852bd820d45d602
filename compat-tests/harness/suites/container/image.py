"""The Dockerfile's final stage, built by buildah from the binary under test."""

import atexit
import json
import os
import shutil
import signal
import struct
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.paths import CACHE, REPOSITORY
from harness.toolchain import call

IMAGE_LIMIT = 30_000_000
LIMIT_WITHOUT_OTTLA = 5_000_000
PT_INTERP = 3


@dataclass(frozen=True)
class Image:
    root: Path
    size: int
    """The total bytes of the uncompressed layers."""
    user: str
    directory: str
    environment: dict[str, str]
    command: list[str]
    entrypoint: list[str]
    health_check: list[str]
    stop_signal: signal.Signals
    volumes: list[str]

    def account(self, user: str) -> tuple[str, str, str]:
        """Returns the uid, gid and home directory that an engine gives to `--user USER[:GROUP]`."""
        name, _, group = user.partition(":")
        _, _, uid, gid, _, home, _ = self._entry("passwd", name) or ("", "", name, "0", "", "/", "")
        if group:
            _, _, gid, _ = self._entry("group", group) or ("", "", group, "")
        expect((uid + gid).isdigit(), f"the image has no user or group for {user}")
        return uid, gid, home

    def _entry(self, table: str, name_or_id: str) -> list[str] | None:
        rows = [line.split(":") for line in (self.root / "etc" / table).read_text().splitlines()]
        return next((row for row in rows if name_or_id in (row[0], row[2])), None)


@cache
def build_image(ottla: Path) -> Image:
    expect(os.geteuid() == 0, "the container checks need root")
    expect(
        _is_static(ottla),
        f"{ottla} is not static. Build it with: "
        "cargo rustc --bin ottla -- -C target-feature=+crt-static",
    )
    # Containers hard-link the image's programs, so it must be on the same file system as the logs.
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="image-", dir=CACHE))
    atexit.register(shutil.rmtree, folder)
    prepared = folder / "prepared"
    prepared.mkdir(parents=True)
    call([REPOSITORY / "docker/lay-out", ottla, prepared / "rootfs"])

    def buildah(*arguments: str | Path) -> str:
        # The vfs storage driver mounts nothing, so nothing has to be unmounted afterwards.
        store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        return call(["buildah", *store, *arguments]).strip()

    # Use Docker's image format, because the default OCI format drops HEALTHCHECK.
    flags = ["--format=docker", "--pull-never", f"--build-context=rootfs={prepared}"]
    buildah("build", *flags, "--tag=localhost/ottla", REPOSITORY)
    shutil.rmtree(prepared)
    details = json.loads(buildah("inspect", "--type=image", "localhost/ottla"))
    config = details["Docker"]["config"]
    kind, *health_check = config["Healthcheck"]["Test"]
    expect_equal(kind, "CMD", "the form of the health check")
    return Image(
        root=Path(buildah("mount", buildah("from", "--pull-never", "localhost/ottla"))),
        size=sum(layer["size"] for layer in json.loads(details["Manifest"])["layers"]),
        user=config["User"],
        directory=config["WorkingDir"] or "/",
        environment=dict(pair.split("=", 1) for pair in config["Env"]),
        command=config["Cmd"] or [],
        entrypoint=config["Entrypoint"] or [],
        health_check=health_check,
        stop_signal=signal.Signals[config["StopSignal"]],
        volumes=list(config["Volumes"]),
    )


def size(context: Context) -> None:
    """Checks the image's size.

    Only a release binary can meet the total limit, so with a debug binary that part is skipped,
    with a note.
    """
    image = build_image(context.ottla)
    rest = image.size - context.ottla.stat().st_size
    expect(0 < rest < LIMIT_WITHOUT_OTTLA, f"the image has {rest} bytes besides ottla")
    if b".debug_info" in _section_names(context.ottla):
        print(f"     {rest / 1e6:.1f} MB besides ottla. The 30 MB limit needs a release binary.")
    else:
        expect(image.size < IMAGE_LIMIT, f"the image has {image.size} bytes")
        print(f"     the image has {image.size / 1e6:.1f} MB")


def _is_static(program: Path) -> bool:
    """Whether a 64-bit little-endian ELF file names no dynamic loader."""
    elf = program.read_bytes()
    (table,) = struct.unpack_from("<Q", elf, 32)
    stride, count = struct.unpack_from("<HH", elf, 54)
    kinds = [struct.unpack_from("<I", elf, table + stride * index)[0] for index in range(count)]
    return PT_INTERP not in kinds


def _section_names(program: Path) -> list[bytes]:
    elf = program.read_bytes()
    (table,) = struct.unpack_from("<Q", elf, 40)
    stride, _, names_index = struct.unpack_from("<HHH", elf, 58)
    start, length = struct.unpack_from("<QQ", elf, table + stride * names_index + 24)
    return elf[start : start + length].split(b"\0")
