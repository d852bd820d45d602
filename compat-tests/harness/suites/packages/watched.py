"""Watches a broker that a package has started, and that is thus not a child of the harness."""

import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.process import Process


@dataclass(frozen=True)
class Watched:
    pidfd: int

    @property
    def has_exited(self) -> bool:
        readable, _, _ = select.select([self.pidfd], [], [], 0)
        return bool(readable)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)


@contextmanager
def broker_of(process: Process) -> Iterator[Watched]:
    """Watches the child of `process`, or the process itself if it has none. Kills it afterwards."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    [pid] = children or [str(process.pid)]
    broker = Watched(os.pidfd_open(int(pid)))
    try:
        yield broker
    finally:
        broker.kill()
        os.close(broker.pidfd)
