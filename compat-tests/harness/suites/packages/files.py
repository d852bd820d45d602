"""The release files: how the checks build them, and what they must hold."""

import platform
import shutil
import tarfile
import tempfile
import tomllib
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match
from harness.paths import REPOSITORY
from harness.toolchain import call

BUILD = REPOSITORY / "release" / "build"
VERSION: str = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]["version"]
NODE_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Dist:
    """A directory that release/build has written."""

    folder: Path

    @property
    def npm_package(self) -> Path:
        return self.folder / f"ottla-{VERSION}.tgz"

    def archive(self, architecture: str) -> Path:
        return self.folder / f"ottla-{VERSION}-linux-{architecture}.tar.gz"

    def wheel(self, architecture: str) -> Path:
        tags = f"manylinux_2_17_{architecture}.musllinux_1_1_{architecture}"
        # A wheel spells a pre-release's version in Python's way, so do not match on the version.
        wheels = list(self.folder.glob(f"ottla-*-py3-none-{tags}.whl"))
        expect_equal(len(wheels), 1, f"the number of wheels for {architecture} in {self.folder}")
        return wheels[0]

    def program(self, architecture: str) -> Path:
        """Unpacks the archive outside the checkout, and returns the program."""
        archive = self.archive(architecture)
        expect(archive.is_file(), f"there is no {archive}")
        folder = outside("unpacked")
        call(["tar", "-xzf", archive, "--strip-components=1"], cwd=folder)
        return folder / "ottla"


def outside(name: str) -> Path:
    """Creates a directory outside the checkout, which lasts until the run ends."""
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=_lasting_folder().name))


@cache
def _lasting_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ottla-packages-")


def built(context: Context) -> Dist:
    """Packages the binary under test, once in a run."""
    return _built(context.ottla)


@cache
def _built(program: Path) -> Dist:
    folder = outside("dist")
    call([BUILD, "--program", f"{platform.machine()}={program}", "--output", folder])
    return Dist(folder)


def are_complete(context: Context, dist: Dist) -> None:
    """SHA256SUMS covers every file, and each package holds the archive's program and licence."""
    architectures = [each for each in NODE_ARCHITECTURES if dist.archive(each).exists()]
    files = [dist.npm_package, *map(dist.archive, architectures), *map(dist.wheel, architectures)]
    verified = call(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=dist.folder)
    expected = [f"{file.name}: OK" for file in files]
    expect_equal(sorted(verified.splitlines()), sorted(expected), "the files in SHA256SUMS")

    licence = (REPOSITORY / "LICENSE").read_bytes()
    for architecture in architectures:
        program = dist.program(architecture)
        expect(program.with_name("LICENSE").read_bytes() == licence, "the archive's licence")
        in_npm = f"/linux-{NODE_ARCHITECTURES[architecture]}/ottla"
        for package, name in (dist.wheel(architecture), "/ottla"), (dist.npm_package, in_npm):
            is_same = _member(package, name) == program.read_bytes()
            expect(is_same, f"{package.name} and the archive differ in the {architecture} program")
            expect(_member(package, "/LICENSE") == licence, f"the licence in {package.name}")


def _member(package: Path, ending: str) -> bytes:
    """Reads the one file in a wheel or an npm package whose path has this ending."""
    if package.suffix == ".whl":
        with zipfile.ZipFile(package) as wheel:
            [name] = [name for name in wheel.namelist() if name.endswith(ending)]
            return wheel.read(name)
    with tarfile.open(package) as tarball:
        [name] = [name for name in tarball.getnames() if name.endswith(ending)]
        file = tarball.extractfile(name)
        assert file is not None
        return file.read()


def are_reproducible(context: Context) -> None:
    """Builds again from a new copy of the program, with another umask and in another time zone."""
    first, second = built(context).folder, context.scratch / "dist"
    copy = shutil.copyfile(context.ottla, context.scratch / "copy")
    flags = ["--program", f"{platform.machine()}={copy}", "--output", str(second)]
    command = ["sh", "-c", 'umask 077 && exec "$@"', "-", str(BUILD), *flags]
    context.processes.start("build", command, {"TZ": "JST-9"}).finish()
    sums = [(folder / "SHA256SUMS").read_text() for folder in (first, second)]
    expect_equal(sums[1], sums[0], "the checksums of a second build")


def refuse_a_wrong_program(context: Context) -> None:
    [other] = NODE_ARCHITECTURES.keys() - {platform.machine()}
    flags = ["--program", f"{other}={context.ottla}", "--output", str(context.scratch)]
    build = context.processes.start("build", [BUILD, *flags])
    build.finish(status=2)
    expect_match(f"is not a Linux program for {other}$", build.stderr)
    expect_equal(list(context.scratch.iterdir()), [], "the files that were written")
