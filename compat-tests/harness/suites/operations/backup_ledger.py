"""Runs the workload in compat-tests/backup/ledger.py, and audits a restored node against it."""

import json
from collections.abc import Mapping
from pathlib import Path

from harness.broker import Broker, Endpoint, Ottla, Settings
from harness.check import Context
from harness.expect import expect, expect_equal
from harness.faults.programs import build_python
from harness.paths import COMPAT
from harness.process import Process
from harness.suites.commands.program import Program

SETTINGS = {
    "log.cleaner.backoff.ms": "200",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "3",
}
WRITERS = ("ann", "bob", "cat")
_ABORT_ONE_IN = 5
_EAGER_COMPACTION = (
    "cleanup.policy=compact",
    "segment.ms=300",
    "delete.retention.ms=1000",
    "min.cleanable.dirty.ratio=0.01",
)


def start(context: Context, command: str, endpoint: Endpoint, *args: str) -> Process:
    script = COMPAT / "backup" / "ledger.py"
    return context.processes.start(
        f"ledger-{command}", [build_python(), script, command, endpoint.address, *args]
    )


def start_writing(context: Context, endpoint: Endpoint) -> Process:
    ottla = Program(context, "-b", endpoint.address)
    ottla.run("topic", "create", "ledger", "--partitions", "4")
    compaction = [word for setting in _EAGER_COMPACTION for word in ("--config", setting)]
    for topic in "balances", "table":
        ottla.run("topic", "create", topic, "--partitions", "1", *compaction)
    return start(context, "write", endpoint)


def acknowledged(writing: Process) -> dict[str, int]:
    """The last number that was acknowledged to each writer, and in `table`."""
    return {name: int(number) for name, number in map(str.split, writing.lines())}


def start_node(context: Context, data: Path, settings: Settings | None = None) -> Broker:
    """Starts a single node on an existing directory. The caller must stop it."""
    node = Ottla(context.ottla, context.processes, data, settings or {})
    node.start()
    return node


def audit(context: Context, node: Endpoint, promised: Mapping[str, int]) -> None:
    """Requires all that was `promised`, whole transactions, and the latest value of each key."""
    reading = start(context, "read", node)
    reading.finish()
    found = json.loads(reading.stdout)
    for name in WRITERS:
        first, *others = (
            [int(entry.split()[1]) for entry in entries if entry.startswith(name)]
            for entries in found["ledger"]
        )
        for numbers in others:
            expect_equal(numbers, first, f"{name}'s transactions in two partitions")
        expect(
            all(n % _ABORT_ONE_IN for n in first), f"an aborted transaction of {name} is visible"
        )
        expect(promised[name] in first, f"{name}'s transaction {promised[name]} is missing")
        expect_equal(found["balances"].get(name), str(first[-1]), f"{name}'s compacted balance")
        expect_equal(found["offsets"][name], first[-1], f"{name}'s committed offset")
    expect(found["table_end"] > promised["table"], f"table ends at {found['table_end']}")
    live, expected = (
        sorted((key, value) for key, value in found[table].items() if value is not None)
        for table in ("table", "expected_table")
    )
    expect_equal(live, expected, "the live keys of the compacted table")
