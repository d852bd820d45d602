"""Small filesystems of a check's own, which can be filled and cut off from their power."""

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
    """As a container's own filesystem is. Its layers lie beside `folder`."""
    layers = {name: folder.with_suffix(f".{name}") for name in ("lowerdir", "upperdir", "workdir")}
    for layer in layers.values():
        layer.mkdir()
    options = ",".join(f"{name}={layer}" for name, layer in layers.items())
    with _mounted(folder, "-t", "overlay", "-o", options, "overlay"):
        yield folder


def resize_tmpfs(folder: Path, size: int) -> None:
    call(["mountpoint", "-q", folder])
    call(["mount", "-o", f"remount,size={size}", folder])


def ext4_image(image: Path, size: int) -> Path:
    """Keeps no blocks back for root, and leaves the kernel nothing to initialise later."""
    with image.open("xb") as file:
        file.truncate(size)
    eager = "lazy_itable_init=0,lazy_journal_init=0"
    call(["mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-N", "2048", "-E", eager, image])
    return image


@contextmanager
def ext4(folder: Path, image: Path) -> Iterator[Path]:
    """Mounts without the timer and the heuristics that cover for a missing sync."""
    with _mounted(folder, "-t", "ext4", "-o", "loop,commit=600,noauto_da_alloc", image):
        yield folder


@contextmanager
def _mounted(folder: Path, *arguments: str | Path) -> Iterator[None]:
    folder.mkdir()
    try:
        call(["mount", *arguments, folder])
        yield
    finally:
        # Asked of the kernel's table, since a filesystem that is shut down may refuse a stat.
        if f" {_escaped(folder)} " in Path("/proc/self/mounts").read_text():
            call(["umount", folder])
        folder.rmdir()


def _escaped(folder: Path) -> str:
    return str(folder.resolve()).replace(" ", r"\040")


def shut_down(folder: Path) -> None:
    """Drops all that is not on the device yet, as `xfs_io -x -c shutdown` does."""
    # On a folder that is not a mount point, this would stop the machine's own filesystem.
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
            # This returns the blocks that ext4 had set aside for the delayed writes.
            os.fsync(file.fileno())
    return filler


def starve(folder: Path, image: Path, room: int) -> None:
    """Leaves `room` on the tmpfs that holds `image`, for what is written to free blocks from now.

    The journal and the tables keep their pages, so that data fails and the filesystem stays up.
    """
    with image.open("r+b") as file:
        os.posix_fallocate(file.fileno(), 0, image.stat().st_size)
    call(["mountpoint", "-q", folder])
    call(["fstrim", folder])
    resize_tmpfs(image.parent, image.stat().st_blocks * 512 + room)
