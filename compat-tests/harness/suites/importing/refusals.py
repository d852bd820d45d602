"""Imports that must be refused, and failed imports on whose output ottla must not start."""

import shutil
import signal
from pathlib import Path

from harness.check import Context
from harness.cluster import Node, meta_property
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.suites.disks.filesystems import MIB, tmpfs
from harness.suites.importing import importer
from harness.suites.importing.source import METADATA


def expect_refused(context: Context, source: Path, target: Path, cause: str, *flags: str) -> None:
    """Requires that a dry run and a real run both fail with `cause`, and write nothing."""
    for mode in ["--dry-run"], []:
        process = importer.start(context, source, target, *flags, *mode)
        process.finish(status=1)
        expect_match(f"(?i){cause}", process.stderr)
        expect(not target.exists(), f"a refused import made {target}")


def zookeeper_era(context: Context, source: Path) -> None:
    """A broker that still uses ZooKeeper has the old `meta.properties`, and no metadata log."""
    without_metadata = shutil.ignore_patterns(METADATA)
    copy = shutil.copytree(source, context.scratch / "zookeeper", ignore=without_metadata)
    cluster_id = meta_property(source, "cluster.id")
    (copy / "meta.properties").write_text(f"version=0\nbroker.id=1\ncluster.id={cluster_id}\n")
    expect_refused(context, copy, context.scratch / "unused", "ZooKeeper")


def too_little_space(context: Context, source: Path) -> None:
    with tmpfs(context.scratch / "small", MIB) as small:
        expect_refused(context, source, small / "data", "space|free")


def occupied_target(context: Context, source: Path, target: Path) -> None:
    before = importer.fingerprint(target)
    process = importer.start(context, source, target)
    process.finish(status=1)
    expect_match("empty", process.stderr)
    expect_equal(importer.fingerprint(target), before, "the files of a target that was in use")


def flipped_byte(context: Context, source: Path, node: Node) -> None:
    copy = shutil.copytree(source, context.scratch / "flipped")
    segment = min((copy / "bulk-0").glob("*.log"))
    data = bytearray(segment.read_bytes())
    data[len(data) // 2] ^= 1
    segment.write_bytes(data)
    process = importer.start(context, copy, node.data)
    process.finish(status=1)
    expect_match(rf"bulk-0/{segment.name}\b.*\bbyte \d+|\bbyte \d+.*{segment.name}", process.stderr)
    _expect_no_start(node)


def interruption(context: Context, source: Path, node: Node) -> None:
    """Kills the import in the middle of a segment, by a file size limit that raises SIGXFSZ."""
    limit = "prlimit", f"--fsize={MIB // 2}", "--core=0"
    process = importer.start(context, source, node.data, prefix=limit)
    expect_equal(process.exit_status(), -signal.SIGXFSZ, "the interrupted import's exit status")
    _expect_no_start(node)


def _expect_no_start(node: Node) -> None:
    node.launch()
    wait_until(lambda: not node.process.running or node.is_ready(), f"{node.name} to give up")
    expect(not node.process.running, f"{node.name} started on an unfinished import")
    expect_match("import", node.expect_exit())
