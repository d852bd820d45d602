"""Large records through a broker that has as little memory as a small container."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.check import Context
from harness.process import wait_while_running
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.subject import limits, running
from harness.suites.disks.server import report
from harness.suites.overload.compressed import MIB

TOPIC = "large-records"
MEMORY = 128 * MIB
BUDGET = MEMORY // 4
ALLOWANCE = 16 * MIB
"""How far memory may grow beyond the budget.

The broker must stay well below the container's limit, because near it an OOM kill is a matter of
chance.
"""
CLIENTS = 20
RECORDS = 50
"""How many records each producer writes and each consumer reads."""
IMPLIED_SETTINGS = {
    "queued.max.request.bytes": str(BUDGET),
    "log.cleaner.dedupe.buffer.size": str(MEMORY // 8),
}


def small_container(context: Context) -> None:
    with _control_group() as group:
        if group is None:
            report("no memory cgroup can be made here, so the settings stand in for its limit")
            broker = running(context, IMPLIED_SETTINGS)
        else:
            enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
            broker = running(context, prefix=[*enter, *limits()])
        with broker as subject, subject.client() as peer:
            ordinary.create_topics(peer, [TOPIC], CLIENTS)
            record = context.scratch / "record"
            record.write_bytes(bytes(900_000))
            kcat = ["kcat", "-b", subject.address, "-t", TOPIC]
            consume = [*kcat, "-C", "-q", "-o", "beginning", "-c", str(RECORDS), "-f", r"%S\n"]
            produce = [*kcat, "-P", "-X", "acks=all", *[str(record)] * RECORDS]
            with watched(subject):
                idle = subject.peak_memory()
                clients = [
                    context.processes.start("kcat", command)
                    for command in (consume, produce)
                    for _ in range(CLIENTS)
                ]
                wait_while_running(
                    [subject.process],
                    lambda: not any(client.running for client in clients),
                    "the clients to finish",
                )
                for client in clients:
                    client.finish()
            subject.expect_peak_below(idle + BUDGET + ALLOWANCE)


@contextmanager
def _control_group() -> Iterator[Path | None]:
    """Yields a new memory cgroup, or None if that is not possible.

    It is nested in this process's own cgroup, whose limits therefore still apply.
    """
    memberships = Path("/proc/self/cgroup").read_text()
    if match := re.search(r"(?m)^\d+:memory:/(.*)$", memberships):
        parent = Path("/sys/fs/cgroup/memory", match[1])
        limit = "memory.limit_in_bytes"
    else:
        parent = Path("/sys/fs/cgroup", memberships.rpartition("::/")[2].strip())
        limit = "memory.max"
    group = parent / f"ottla-costs-{os.getpid()}"
    try:
        group.mkdir()
    except OSError:
        yield None
        return
    try:
        # With cgroup v2 the limit file exists only if the parent delegates the memory controller.
        is_limited = (group / limit).exists()
        if is_limited:
            (group / limit).write_text(str(MEMORY))
        yield group if is_limited else None
    finally:
        group.rmdir()
