"""Runs `ottla import`, and makes the ottla nodes that take the place of Kafka's."""

import hashlib
import json
from pathlib import Path
from typing import Any

from harness.check import Context
from harness.cluster import Cluster, NodeSpec, OttlaCluster, Quorum
from harness.process import Command, Process
from harness.suites.importing.source import KAFKA_SETTINGS

_DIRECTORY_SETTINGS = "log.dirs", "metadata.log.dir"
"""These name Kafka's own directories, which ottla must never be started on."""


def start(
    context: Context, source: Path, target: Path, *flags: str | Path, prefix: Command = ()
) -> Process:
    command = [*prefix, context.ottla, "import", "--from", source, "--data-dir", target, *flags]
    return context.processes.start("import", command)


def run(context: Context, source: Path, target: Path, *flags: str | Path) -> dict[str, Any]:
    """Returns the report of an import that must succeed."""
    process = start(context, source, target, "--json", *flags)
    process.finish()
    return dict(json.loads(process.stdout))


def successor(context: Context, kafka: Cluster, name: str = "ottla") -> Cluster:
    """Nodes with the ids, roles, addresses and settings of Kafka's, and no data yet."""
    specs = [NodeSpec(node.roles) for node in kafka.nodes]
    data = context.scratch / name
    data.mkdir()
    ottla = OttlaCluster(context.ottla, context.processes, data, specs, {}, Quorum.VOTERS)
    for new, old in zip(ottla.nodes, kafka.nodes, strict=True):
        new.port, new.address, new.controller_port = old.port, old.address, old.controller_port
        new.settings = {
            key: value
            for key, value in old.settings.items()
            if key not in (*KAFKA_SETTINGS, *_DIRECTORY_SETTINGS)
            and not key.startswith("share.coordinator.")
        }
    return ottla


def fingerprint(folder: Path) -> list[tuple[str, int, str]]:
    """Returns the name, modification time and checksum of everything in `folder`."""
    return [
        (str(path.relative_to(folder)), path.stat().st_mtime_ns, _checksum(path))
        for path in [folder, *sorted(folder.rglob("*"))]
    ]


def _checksum(path: Path) -> str:
    if path.is_dir():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
