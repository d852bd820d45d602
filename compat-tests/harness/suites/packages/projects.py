"""A user's projects, outside the checkout, into which the manual's commands install ottla.

Those commands run with pip and npm offline, and with npm's scripts off. The clients that the
examples need are added afterwards.
"""

import filecmp
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.check import Context
from harness.expect import expect, expect_match
from harness.paths import CLIENTS
from harness.process import Command, Process
from harness.suites.packages import manual
from harness.suites.packages.files import VERSION, Dist, outside
from harness.toolchain import cached, call, node_modules

PROGRAMS = Path(__file__).with_name("programs")
REQUIREMENTS = PROGRAMS / "requirements.txt"


@dataclass(frozen=True)
class Project:
    folder: Path
    ottla: Path
    """The command that the package installed."""
    hold_broker: Command
    """Runs this language's program in programs/ that holds a test broker."""

    def start(
        self, context: Context, name: str, command: Command, env: Mapping[str, str] | None = None
    ) -> Process:
        """Starts a command in the project's folder. Its temporary files go to `temporary`."""
        temporary(context).mkdir(exist_ok=True)
        variables = {"TMPDIR": str(temporary(context)), **(env or {})}
        # Under nohup, the command would inherit that SIGHUP is ignored.
        prefix: Command = ["env", "--default-signal=HUP", "-C", self.folder]
        return context.processes.start(name, [*prefix, *command], variables)


def temporary(context: Context) -> Path:
    return context.scratch / "tmp"


def from_the_archive(context: Context, dist: Dist) -> None:
    home = _new_folder("home", dist)
    _follow_manual("From the archive", home, f"HOME={home}")
    _expect_program(context, home / ".local" / "bin" / "ottla")


def with_pip(context: Context, dist: Dist) -> Project:
    project = _with_pip(dist)
    _expect_program(context, project.ottla)
    return project


def with_npm(context: Context, dist: Dist) -> Project:
    project = _with_npm(dist)
    programs = (project.folder / "node_modules" / "ottla" / "programs").glob("*/ottla")
    expect(any(filecmp.cmp(each, context.ottla) for each in programs), "npm installed no program")
    return project


@cache
def _with_pip(dist: Dist) -> Project:
    folder = _new_folder("python", dist)
    call([sys.executable, "-m", "venv", ".venv"], cwd=folder)
    scripts = folder / ".venv" / "bin"
    _follow_manual("With pip", folder, f"PATH={scripts}:{os.environ['PATH']}", "PIP_NO_INDEX=1")

    def download(wheels: Path) -> None:
        call([scripts / "pip", "download", "--dest", wheels, "--requirement", REQUIREMENTS])

    wheels = cached("packages-wheels", [REQUIREMENTS], download, sys.version)
    offline = ["--no-index", "--no-compile", f"--find-links={wheels}"]
    call([scripts / "pip", "install", *offline, "--requirement", REQUIREMENTS])
    holder = shutil.copy(PROGRAMS / "hold_broker.py", folder)
    # Development mode warns of every file, pipe and process that the module fails to release.
    return Project(folder, scripts / "ottla", [scripts / "python", "-X", "dev", holder])


@cache
def _with_npm(dist: Dist) -> Project:
    folder = _new_folder("node", dist)
    (folder / "package.json").write_text("{}\n")
    offline = ["npm_config_offline=true", f"npm_config_cache={outside('empty-cache')}"]
    _follow_manual("With npm", folder, *offline, "npm_config_ignore_scripts=true")

    modules = folder / "node_modules"
    kafkajs = node_modules("kafkajs", CLIENTS / "kafkajs", "--omit=dev") / "kafkajs"
    shutil.copytree(kafkajs, modules / "kafkajs")
    holder = shutil.copy(PROGRAMS / "hold_broker.cjs", folder)
    return Project(folder, modules / ".bin" / "ottla", ["node", holder])


def _new_folder(name: str, dist: Dist) -> Path:
    folder = outside(name)
    (folder / "dist").symlink_to(dist.folder)
    return folder


def _follow_manual(heading: str, folder: Path, *variables: str) -> None:
    shell = ["bash", "-euo", "pipefail", "-c", manual.code_under(heading)]
    expect_match(rf"^ottla {VERSION}\n\Z", call(["env", *variables, *shell], cwd=folder))


def _expect_program(context: Context, installed: Path) -> None:
    expect(filecmp.cmp(installed, context.ottla), f"{installed} is not the program itself")
