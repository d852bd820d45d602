"""Fetches and builds pinned dependencies into the cache, with each language's usual tools."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from harness.expect import Failure
from harness.paths import CACHE, KAFKA, REPOSITORY
from harness.process import Command

_JDK = "a JDK, 17 or later (Debian: default-jdk-headless)"
_GO = "Go 1.26 or later"
_NODE = "Node.js 20 or later, with npm"
_PROVIDERS = {
    "cargo": "Rust",
    "git": "Git (Debian: git)",
    "go": _GO,
    "gofmt": _GO,
    "java": _JDK,
    "javac": _JDK,
    "kcat": "kcat (Debian: kcat)",
    "keytool": _JDK,
    "mvn": "Maven (Debian: maven)",
    "node": _NODE,
    "npm": _NODE,
    "openssl": "OpenSSL 3 (Debian: openssl)",
}


def require(program: str) -> None:
    if shutil.which(program) is None:
        raise Failure(f"{program} not found: install {_PROVIDERS.get(program, program)}")


def call(command: Command, cwd: Path = REPOSITORY) -> str:
    """Runs a command to its end and returns its standard output."""
    require(str(command[0]))
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        output = (result.stdout + result.stderr)[-6000:]
        raise Failure(f"{' '.join(map(str, command))[:200]} failed:\n{output}")
    return result.stdout


@cache
def ottla_binary() -> Path:
    """Builds a release binary, linked statically as in the container image."""
    require("cargo")
    program = CACHE / "ottla"
    CACHE.mkdir(parents=True, exist_ok=True)
    command: Command = [REPOSITORY / "release/compile", os.uname().machine, program]
    if subprocess.run(command, check=False).returncode:
        raise Failure("release/compile failed")
    return program


@cache
def kafka_classpath() -> str:
    return call([KAFKA, "classpath"]).strip()


def python_environment(name: str, *requirements: Path) -> Path:
    """Installs `requirements` in a cached virtual environment, and returns its bin directory."""

    def install(folder: Path) -> None:
        try:
            call([sys.executable, "-m", "venv", folder])
        except Failure as failure:
            raise Failure(f"install Python's venv (Debian: python3-venv)\n{failure}") from failure
        files = [f"--requirement={path}" for path in requirements]
        call([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *files])

    return cached(name, list(requirements), install) / "bin"


def node_modules(name: str, package: Path, *npm_flags: str) -> Path:
    """Installs what the lock file in `package` names, outside the source tree."""
    require("node")
    manifests = [package / "package.json", package / "package-lock.json"]

    def install(folder: Path) -> None:
        for manifest in manifests:
            shutil.copy(manifest, folder)
        call(["npm", "ci", "--ignore-scripts", *npm_flags], cwd=folder)

    return cached(name, manifests, install) / "node_modules"


def java_program(name: str, project: Path, profile: str) -> str:
    """Compiles `project` against one Maven profile, refusing warnings. Returns the class path."""
    jars = java_libraries(f"{name}-jars", project / "pom.xml", "-P", profile)
    return java_classes(f"{name}-classes", sorted(project.glob("*.java")), jars)


def java_libraries(name: str, pom: Path, *flags: str) -> str:
    """Fetches what `pom` depends on, and returns the class path."""
    require("java")
    return f"{cached(name, [pom], lambda folder: _copy_jars(pom, folder, *flags))}/*"


def java_classes(name: str, sources: list[Path], classpath: str) -> str:
    """Compiles `sources` against `classpath`, refusing warnings. Returns both as a class path."""

    def build(folder: Path) -> None:
        # The two checks left out complain about Kafka's jars, not about the sources.
        lint = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"]
        call(["javac", *lint, "-cp", classpath, "-d", folder, *sources])

    # The jars come first, because a class-data archive covers only the start of a class path.
    return f"{classpath}:{cached(name, sources, build, classpath)}"


def go_program(package: Path) -> Path:
    binary = CACHE / "go" / package.name
    call(["go", "build", "-o", binary, "."], cwd=package)
    return binary


def _copy_jars(pom: Path, folder: Path, *flags: str) -> None:
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    call(["mvn", "-B", "-q", "-f", pom, *flags, goal, f"-DoutputDirectory={folder}"])


def cached(name: str, inputs: list[Path], build: Callable[[Path], None], version: str = "") -> Path:
    """Returns a directory of the cache, and runs `build` on it unless it is already up to date."""
    folder = CACHE / name
    stamp = folder / "inputs.sha256"
    # A virtual environment holds its own path, so a moved checkout must rebuild.
    parts = [bytes(folder), version.encode(), *map(Path.read_bytes, inputs)]
    digest = hashlib.sha256(b"".join(parts)).hexdigest()
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.write_text(digest)
    return folder
