"""Writes a release's data directory into tests/fixtures, and checks that a program reads one.

A transaction's timeout and a producer's expiry cannot be set above 25 days. So the release writes
under a clock that libfaketime has put forward to 2100, and nothing in the directory expires sooner.
"""

import json
import os
import re
import shutil
import socket
import time
from pathlib import Path
from typing import Any

from harness.broker import Broker, Ottla, Settings
from harness.check import Context
from harness.expect import Failure, expect, expect_equal, wait_until
from harness.paths import REPOSITORY
from harness.process import Command, wait_while_running
from harness.segments import CODECS, read_batches
from harness.suites.upgrade.client import CLOCK_MS, start_client
from harness.suites.upgrade.releases import Release

FIXTURES = REPOSITORY / "tests" / "fixtures"
MAX_BYTES = 300_000
LEFT_OUT = "ballast", ".lock"

SETTINGS = {
    "node.id": "1",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "2",
    "offsets.retention.minutes": str(2**31 - 1),
    "transactional.id.expiration.ms": str(2**31 - 1),
    "producer.id.expiration.ms": str(2**31 - 1),
}
"""The broker settings with which a fixture is written and read."""
_PROMPT_HOUSEKEEPING = {
    "log.cleaner.backoff.ms": "100",
    "log.retention.check.interval.ms": "100",
    "offsets.retention.check.interval.ms": "100",
    "producer.id.expiration.check.interval.ms": "100",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "100",
}
_SNAPSHOT_BYTES = "metadata.log.max.record.bytes.between.snapshots"


def folder_of(release: Release) -> Path:
    return FIXTURES / f"format-{release.format}"


def write(release: Release, context: Context) -> None:
    """Replaces the fixture, once the release has read the new one back under the real clock."""
    data = context.scratch / "written"
    contents = _fill(context, release, data)
    _expect_rich(data)
    _expect_portable(data)

    draft = context.scratch / "draft"
    shutil.copytree(data, draft / "data", ignore=shutil.ignore_patterns(*LEFT_OUT))
    empty = sorted(path for path in (draft / "data").iterdir() if _is_empty_folder(path))
    for path in empty:
        path.rmdir()
    manifest = {
        "format": release.format,
        "written_by": release.commit,
        "settings": SETTINGS,
        "empty_folders": [path.name for path in empty],
        "contents": contents,
    }
    (draft / "expected.json").write_text(_to_json(manifest) + "\n")
    size = sum(path.stat().st_size for path in _files(draft))
    expect(size < MAX_BYTES, f"the fixture has {size} bytes, and may have {MAX_BYTES}")
    _expect_readable(context, release.program(), draft)

    shutil.rmtree(folder_of(release), ignore_errors=True)
    shutil.copytree(draft, folder_of(release))
    print(f"     wrote {size} bytes to {folder_of(release).relative_to(REPOSITORY)}", flush=True)


def read(release: Release, context: Context) -> None:
    """The program under test serves all that the release's fixture holds."""
    _expect_readable(context, context.ottla, folder_of(release))


def unpack(fixture: Path, data: Path) -> Any:
    """Makes `data` a data directory with the fixture's contents, and returns the manifest."""
    manifest = json.loads((fixture / "expected.json").read_text())
    shutil.copytree(fixture / "data", data, dirs_exist_ok=True)
    for name in manifest["empty_folders"]:
        (data / name).mkdir()
    return manifest


class _InTheFuture(Ottla):
    def __init__(self, context: Context, program: Path, data: Path, settings: Settings) -> None:
        super().__init__(program, context.processes, data, settings)
        self._seconds_ahead = CLOCK_MS // 1000 - int(time.time())

    def _command(self) -> Command:
        clock = f"FAKETIME=+{self._seconds_ahead}", "FAKETIME_DONT_FAKE_MONOTONIC=1"
        return ["env", f"LD_PRELOAD={libfaketime()}", *clock, *super()._command()]


def libfaketime() -> Path:
    for library in Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"):
        return library
    raise Failure("libfaketime not found: install it (Debian: libfaketime)")


def _fill(context: Context, release: Release, data: Path) -> Any:
    """Has the release write `data`, and returns a survey taken just before its clean shutdown."""
    settings = {**SETTINGS, **_PROMPT_HOUSEKEEPING, _SNAPSHOT_BYTES: "500"}
    broker = _InTheFuture(context, release.program(), data, settings)
    broker.start()
    expect("2100-" in broker.process.stderr, "libfaketime needs a dynamically linked release")
    start_client(context, broker, "write-early").finish()

    # Restart without frequent snapshots, so that the late part stays in the metadata log, under a
    # new leader epoch.
    del broker.settings[_SNAPSHOT_BYTES]
    broker.restart()
    writer = start_client(context, broker, "write-late")
    wait_while_running([writer], lambda: bool(writer.lines()), "the fixture to be written")
    first_segment = data / "trimmed-0" / f"{0:020}.log"
    wait_until(lambda: not first_segment.exists(), "the trimmed segment to be deleted")
    contents = _survey(context, broker)
    broker.stop()
    writer.kill()
    return contents


def _expect_rich(data: Path) -> None:
    """Requires the files and on-disk features of a fixture that a client's survey cannot see."""
    for name in "ottla-metadata.snapshot", "ottla-metadata.log", "ottla-clean-stop":
        expect((data / name).is_file(), f"the release left no {name}")
    codecs = {batch.codec for batch in read_batches(data / "codecs-0")}
    expect_equal(codecs, set(CODECS), "the stored codecs")
    for partition in "orders-0", "compacted-0", "trimmed-0", "ledger-0":
        expect(len(list((data / partition).glob("*.log"))) > 1, f"{partition} has one segment")
    compacted = read_batches(data / "compacted-0")
    expect(any(batch.has_delete_horizon for batch in compacted), "no tombstone was compacted")


def _expect_portable(data: Path) -> None:
    for path in _files(data):
        if path.name not in LEFT_OUT:
            for local in os.fsencode(REPOSITORY), socket.gethostname().encode():
                # Ignore a very short name, which could occur by chance in a word or in random
                # bytes.
                found = len(local) > 3 and re.search(re.escape(local) + rb"\b", path.read_bytes())
                expect(not found, f"{path.name} holds {local!r}, which belongs to this machine")


def _expect_readable(context: Context, program: Path, fixture: Path) -> None:
    """Starts twice, so that the program also reads whatever it rewrote the first time."""
    data = context.scratch / "read"
    manifest = unpack(fixture, data)
    broker = Ottla(program, context.processes, data, manifest["settings"] | _PROMPT_HOUSEKEEPING)
    for start in "first", "second":
        broker.start()
        found = _survey(context, broker)
        for subject, expected in manifest["contents"].items():
            expect_equal(found[subject], expected, f"{subject} after the {start} start")
        broker.stop()


def _survey(context: Context, broker: Broker) -> Any:
    client = start_client(context, broker, "survey")
    client.finish()
    return json.loads(client.stdout)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _to_json(value: object, indent: str = "") -> str:
    """Formats JSON with short values on one line, so that a record takes one line and not five."""
    line = json.dumps(value)
    if len(indent + line) <= 90 or not isinstance(value, dict | list):
        return line
    inner = indent + "  "
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_to_json(item, inner)}" for key, item in value.items()]
    else:
        items = [_to_json(item, inner) for item in value]
    body = ",\n".join(inner + item for item in items)
    return f"{line[0]}\n{body}\n{indent}{line[-1]}"
