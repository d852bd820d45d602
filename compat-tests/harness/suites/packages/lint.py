"""The steps of compat-tests/lint for the Python and JavaScript in the packages."""

import shutil
from pathlib import Path

from harness.paths import CACHE, CLIENTS, REPOSITORY
from harness.suites.packages.projects import PROGRAMS, REQUIREMENTS
from harness.toolchain import call, node_modules, python_environment

PYTHON_SOURCE = REPOSITORY / "release" / "python"


def python_package(linters: Path) -> None:
    call([linters / "ruff", "check", "--no-cache", "."], cwd=PYTHON_SOURCE)
    call([linters / "ruff", "format", "--no-cache", "--diff", "."], cwd=PYTHON_SOURCE)
    with_pytest = python_environment("packages-lint", REQUIREMENTS) / "python"
    flags = ["--strict", "--python-version=3.10", f"--python-executable={with_pytest}"]
    cache = f"--cache-dir={CACHE / 'mypy'}"
    call([linters / "mypy", *flags, cache, "ottla"], cwd=PYTHON_SOURCE)


def npm_package() -> None:
    """Lints a copy of the package beside the linters, and in it a program that uses its types."""
    modules = node_modules("kafkajs-lint", CLIENTS / "kafkajs")
    folder, tools = modules.parent / "ottla", modules / ".bin"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(REPOSITORY / "release" / "npm", folder)
    shutil.copy(PROGRAMS / "hold_broker.cjs", folder)
    files = [path.name for path in folder.iterdir() if path.suffix != ".json"]
    style = ["--indent-style=space", "--line-width=100", "--vcs-enabled=false"]
    call([tools / "biome", "ci", "--error-on-warnings", *style, *files], cwd=folder)
    types = ["--strict", "--allowJs", "--checkJs", "--module", "node20", "--types", "node"]
    call([tools / "tsc", "--noEmit", *types, *files], cwd=folder)
