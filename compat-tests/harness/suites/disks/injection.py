"""Makes a running broker's system calls fail, with strace."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.broker import Broker
from harness.check import Context
from harness.expect import expect
from harness.process import wait_while_running

SYNCS = "fsync,fdatasync"
WRITES = "write,writev,pwrite64,pwritev,pwritev2"


@contextmanager
def failing(context: Context, broker: Broker, calls: str, path: Path) -> Iterator[None]:
    """During the block, each of `calls` on `path` fails with EIO. At least one must be made."""
    rules = ["-e", f"trace={calls}", "-e", f"inject={calls}:error=EIO", "-P", str(path.resolve())]
    pid = broker.pid
    strace = context.processes.start("strace", ["strace", "-f", "-qq", *rules, "-p", str(pid)])
    wait_while_running([strace], lambda: _traces_all(strace.pid, pid), "strace to attach")
    yield
    strace.terminate()
    expect("(INJECTED)" in strace.stderr, f"{broker.name} made none of {calls} on {path}")


def _traces_all(tracer: int, pid: int) -> bool:
    """Whether strace has attached to every thread.

    It seizes and interrupts a thread in two steps, so it is ready only once it sleeps again.
    """
    with suppress(FileNotFoundError, ProcessLookupError):
        threads = Path(f"/proc/{pid}/task").glob("*/status")
        seized = all(f"TracerPid:\t{tracer}\n" in thread.read_text() for thread in threads)
        return seized and "State:\tS" in Path(f"/proc/{tracer}/status").read_text()
    return False


def first_segment(broker: Broker, partition: object) -> Path:
    return broker.data / str(partition) / f"{0:020}.log"
