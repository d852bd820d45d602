"""The released commits, and a program built from each."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.expect import expect
from harness.paths import COMPAT, REPOSITORY
from harness.toolchain import cached, call, require

LIST = COMPAT / "upgrade" / "releases.txt"


@dataclass(frozen=True)
class Release:
    commit: str
    format: int
    """The format of its data directory, which is also the level of a cluster that it creates."""
    prebuilt: Path | None = None

    def program(self) -> Path:
        """Returns the release's binary, which is built on first use unless one was given."""
        if self.prebuilt is not None:
            return self.prebuilt
        return cached(f"released-{self.commit}", [], self._build, self.commit) / "ottla"

    def _build(self, folder: Path) -> None:
        """Builds the release. It is linked dynamically, so that libfaketime can be preloaded."""
        require("cargo")
        archive = folder / "source.tar"
        source = folder / "source"
        source.mkdir()
        call(["git", "archive", "--output", archive, self.commit])
        call(["tar", "--extract", "--file", archive, "--directory", source])
        command = "cargo build --release --locked --bin ottla"
        environment = {**os.environ, "CARGO_TARGET_DIR": str(source / "target")}
        build = subprocess.run(command.split(), cwd=source, env=environment, check=False)
        expect(build.returncode == 0, f"{command} failed on {self.commit}")
        shutil.copy(source / "target" / "release" / "ottla", folder)
        shutil.rmtree(source)
        archive.unlink()


def releases(prebuilt: Mapping[str, Path]) -> list[Release]:
    """Returns the releases, oldest first. `prebuilt` maps commits to existing binaries."""
    rows = [line.partition("#")[0].split() for line in LIST.read_text().splitlines()]
    formats = {commit: int(number) for commit, number in filter(None, rows)}
    for commit, program in prebuilt.items():
        expect(commit in formats, f"{commit} is not in {LIST.relative_to(REPOSITORY)}")
        expect(program.is_file(), f"no ottla binary at {program}")
    return [Release(commit, number, prebuilt.get(commit)) for commit, number in formats.items()]
