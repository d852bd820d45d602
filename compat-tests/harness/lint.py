"""The linters that compat-tests/lint runs, each from a pinned install in the cache."""

import re
import textwrap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import programs
from harness.expect import Failure, expect
from harness.faults.programs import build_java as build_fault_programs
from harness.matrix import MATRIX
from harness.paths import CACHE, CLIENTS, COMPAT, DIFFERENTIAL, REPOSITORY
from harness.suites.packages.lint import PYTHON_SOURCE, npm_package, python_package
from harness.suites.queues.programs import build_java as build_queue_programs
from harness.suites.security import admin_client
from harness.toolchain import call, node_modules, python_environment


def main() -> int:
    # Two lanes of steps run in parallel. Every step that calls Maven is in the same lane, because
    # Maven's local repository has no locks.
    lanes = (ruff, mypy, shellcheck, go, javascript, packages), (javac, differential)
    with ThreadPoolExecutor(len(lanes)) as pool:
        results = pool.map(lambda steps: [_passes(step) for step in steps], lanes)
        passed = [result for lane in results for result in lane]
    print(f"{passed.count(True)} passed, {passed.count(False)} failed")
    return 0 if all(passed) else 1


def _passes(step: Callable[[], None]) -> bool:
    try:
        step()
    except Failure as failure:
        report = textwrap.indent(str(failure), "     ")
        print(f"FAIL {step.__name__}\n{report}\n", end="", flush=True)
        return False
    print(f"ok   {step.__name__}\n", end="", flush=True)
    return True


def ruff() -> None:
    files = _sources(COMPAT, ".py", "python3")
    call([_linters() / "ruff", "check", "--no-cache", *files], cwd=COMPAT)
    call([_linters() / "ruff", "format", "--no-cache", "--diff", *files], cwd=COMPAT)


def mypy() -> None:
    files = _sources(COMPAT, ".py", "python3")
    # Drivers and scripts share module names, so each is checked on its own.
    programs = [path for path in files if path.parent.parent == CLIENTS or path.suffix != ".py"]
    modules = [path for path in files if path not in programs]
    # One program imports the wheel's module.
    command: list[str | Path] = ["env", f"MYPYPATH={PYTHON_SOURCE}", _linters() / "mypy"]
    for group in [modules, *([program] for program in programs)]:
        call([*command, "--strict", f"--cache-dir={CACHE / 'mypy'}", *group], cwd=COMPAT)


def go() -> None:
    unformatted = call(["gofmt", "-l", CLIENTS])
    expect(not unformatted, f"gofmt would change:\n{unformatted}")
    call(["go", "vet", "./..."], cwd=CLIENTS)


def javac() -> None:
    """Compiles the Java programs. That lints them, as they always get -Xlint:all -Werror."""
    for client in MATRIX:
        if client.name.startswith("java-"):
            client.build()
            programs.with_client(client.name)
    programs.with_streams()
    build_fault_programs()
    build_queue_programs()
    admin_client.build()


def javascript() -> None:
    """Lints a copy of the driver beside the installed modules, so that its imports resolve."""
    modules = node_modules("kafkajs-lint", CLIENTS / "kafkajs")
    folder, tools = modules.parent, modules / ".bin"
    (folder / "driver.js").write_bytes((CLIENTS / "kafkajs" / "driver.js").read_bytes())
    style = ["--indent-style=space", "--line-width=100", "--vcs-enabled=false"]
    call([tools / "biome", "ci", "--error-on-warnings", *style, "driver.js"], cwd=folder)
    types = ["--strict", "--allowJs", "--checkJs", "--module", "node20", "--types", "node"]
    call([tools / "tsc", "--noEmit", *types, "driver.js"], cwd=folder)


def packages() -> None:
    python_package(_linters())
    npm_package()


def shellcheck() -> None:
    call([_linters() / "shellcheck", *_sources(REPOSITORY, ".sh", "(ba)?sh")])


def differential() -> None:
    call([DIFFERENTIAL / "run", "--lint"])


def _linters() -> Path:
    """Installs the linters, and also the Python clients, whose type hints mypy needs."""
    files = COMPAT / "lint-requirements.txt", CLIENTS / "requirements.txt"
    return python_environment("linters", *files)


def _sources(folder: Path, suffix: str, interpreter: str) -> list[Path]:
    """The files that Git does not ignore, and that have the suffix or start with its #! line."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = (folder / name for name in call(listing, cwd=folder).split("\0"))
    first_line = re.compile(rf"#!.*\b{interpreter}\b".encode())
    return [
        path
        for path in paths
        if path.is_file() and (path.suffix == suffix or first_line.match(path.read_bytes()))
    ]
