"""Small private filesystems, which a check can fill up or subject to a simulated power cut."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.expect import expect
from harness.toolchain import call, require

MIB = 1 << 20
_EXT4_IOC_SHUTDOWN = 0x8004587D
_WITHOUT_FLUSHING_THE_JOURNAL = 2


def require_mounts() -> None:
    expect(os.geteuid() == 0, "these checks mount filesystems, which needs root")
    for program in ("mount", "umount", "mountpoint", "mkfs.ext4", "fstrim"):
        require(program)


@contextmanager
def tmpfs(folder: Path, size: int) -> Iterator[Path]:
    with _mounted(folder, "-t", "tmpfs", "-o", f"size={size}", "tmpfs"):
        yield folder


@contextmanager
def overlay(folder: Path) -> Iterator[Path]:
    """Mounts an overlay filesystem, like a container's root. Its layers lie beside `folder`."""
    layers = {name: folder.with_suffix(f".{name}") for name in ("lowerdir", "upperdir", "workdir")}
    for layer in layers.values():
        layer.mkdir()
    options = ",".join(f"{name}={layer}" for name, layer in layers.items())
    with _mounted(folder, "-t", "overlay", "-o", options, "overlay"):
        yield folder


def resize_tmpfs(folder: Path, size: int) -> None:
    call(["mountpoint", "-q", folder])
    call(["mount", "-o", f"remount,size={size}", folder])


def ext4_image(image: Path, size: int, inodes: int = 2048) -> Path:
    """Creates an ext4 image with no blocks reserved for root, and no lazy initialisation."""
    with image.open("xb") as file:
        file.truncate(size)
    eager = "lazy_itable_init=0,lazy_journal_init=0"
    call(["mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-N", str(inodes), "-E", eager, image])
    return image


@contextmanager
def ext4(folder: Path, image: Path) -> Iterator[Path]:
    """Mounts the image without the periodic commit and heuristics that hide a missing fsync."""
    with _mounted(folder, "-t", "ext4", "-o", "loop,commit=600,noauto_da_alloc", image):
        yield folder


@contextmanager
def _mounted(folder: Path, *arguments: str | Path) -> Iterator[None]:
    folder.mkdir()
    try:
        call(["mount", *arguments, folder])
        yield
    finally:
        # Look in the mount table, because stat may fail on a filesystem that has been shut down.
        if f" {_escaped(folder)} " in Path("/proc/self/mounts").read_text():
            call(["umount", folder])
        folder.rmdir()


def _escaped(folder: Path) -> str:
    return str(folder.resolve()).replace(" ", r"\040")


def shut_down(folder: Path) -> None:
    """Simulates a power cut by discarding all unwritten data, like `xfs_io -x -c shutdown`."""
    # Check for a mount point first. Anywhere else, the ioctl would stop the host's own filesystem.
    call(["mountpoint", "-q", folder])
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        expect(os.fstat(handle).st_dev != folder.parent.stat().st_dev, f"{folder} is not mounted")
        fcntl.ioctl(handle, _EXT4_IOC_SHUTDOWN, struct.pack("I", _WITHOUT_FLUSHING_THE_JOURNAL))
    finally:
        os.close(handle)


def free_bytes(folder: Path) -> int:
    usage = os.statvfs(folder)
    return usage.f_bavail * usage.f_frsize


def fill(folder: Path) -> Path:
    """Grows a file until not one more byte fits, and returns it."""
    call(["mountpoint", "-q", folder])
    filler = folder / "filler"
    with filler.open("ab", buffering=0) as file:
        for size in (MIB, 4096, 1):
            try:
                while True:
                    file.write(bytes(size))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            # The fsync frees the spare blocks that ext4 had reserved for delayed allocation.
            os.fsync(file.fileno())
    return filler


def starve(folder: Path, image: Path, room: int) -> None:
    """Shrinks the tmpfs that holds `image`, so that only `room` more bytes of data can be written.

    The ext4 journal and tables stay allocated, so data writes fail but the filesystem stays up.
    """
    with image.open("r+b") as file:
        os.posix_fallocate(file.fileno(), 0, image.stat().st_size)
    call(["mountpoint", "-q", folder])
    call(["fstrim", folder])
    resize_tmpfs(image.parent, image.stat().st_blocks * 512 + room)
