"""Makes system calls fail or take long, or kills a command at one, with strace."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.broker import Broker
from harness.check import Context
from harness.expect import expect
from harness.process import Command, wait_while_running

SYNCS = "fsync,fdatasync"
WRITES = "write,writev,pwrite64,pwritev,pwritev2"
HELD_OFFLINE = {"log.reopen.backoff.ms": "3600000"}
"""With these settings, a replica that has failed stays offline until a restart."""
SOON_REOPENED = {"log.reopen.backoff.ms": "100"}
_FILE_SYSTEM_STEPS = (
    *("mkdir", "mkdirat", "pwrite64", "pwritev", "ftruncate", "fsync", "fdatasync"),
    *("rename", "renameat", "renameat2", "unlink", "unlinkat"),
)


@contextmanager
def failing(
    context: Context, broker: Broker, calls: str, path: Path, error: str = "EIO"
) -> Iterator[None]:
    """During the block, each of `calls` on `path` fails. At least one must be made."""
    rules = [f"--trace={calls}", f"--inject={calls}:error={error}", "-P", str(path.resolve())]
    pid = broker.pid
    strace = context.processes.start("strace", ["strace", "-f", "-qq", *rules, "-p", str(pid)])
    wait_while_running([strace], lambda: _traces_all(strace.pid, pid), "strace to attach")
    yield
    strace.terminate()
    expect("(INJECTED)" in strace.stderr, f"{broker.name} made none of {calls} on {path}")


@contextmanager
def delayed(context: Context, broker: Broker, calls: str, seconds: float) -> Iterator[None]:
    """During the block, each of `calls` takes this much longer."""
    rules = [f"--trace={calls}", f"--inject={calls}:delay_enter={round(seconds * 1e6)}"]
    pid = broker.pid
    strace = context.processes.start("strace", ["strace", "-f", "-qq", *rules, "-p", str(pid)])
    wait_while_running([strace], lambda: _traces_all(strace.pid, pid), "strace to attach")
    yield
    strace.terminate()


def kills_at_each_step(context: Context, command: Command) -> Iterator[str]:
    """Runs `command` again and again, and kills it before a later file system call each time.

    After each run it yields a description of the step, and the caller must put the files back. The
    last run for each kind of call has not been killed. strace counts each thread's calls apart.
    """
    for call in _FILE_SYSTEM_STEPS:
        for count in itertools.count(1):
            # The question mark allows for architectures that lack the call.
            rules = [f"--trace=?{call}", f"--inject=?{call}:signal=KILL:when={count}"]
            traced = context.processes.start("strace", ["strace", "-f", "-qq", *rules, *command])
            status = traced.exit_status()
            expect(status <= 0, f"the command failed before {call} number {count}")
            yield f"a kill at {call} number {count}"
            if status == 0:
                break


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
