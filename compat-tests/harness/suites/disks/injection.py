"""Makes system calls fail or take long, or kills a command at one, with strace."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.broker import Broker
from harness.check import Context
from harness.expect import expect
from harness.process import Command, Process, wait_while_running

SYNCS = "fsync,fdatasync,syncfs"
WRITES = "write,writev,pwrite64,pwritev,pwritev2"
HELD_OFFLINE = {"log.reopen.backoff.ms": "3600000"}
"""With these settings, a replica that has failed stays offline until a restart."""
SOON_REOPENED = {"log.reopen.backoff.ms": "100"}
NO_JOURNAL = {"log.journal.bytes": "0"}
"""With these settings, each partition syncs its own files, also at its first write."""
NO_CHECKPOINTS = {"log.flush.offset.checkpoint.interval.ms": "3600000"}
_JOURNAL = "ottla-journal"
_FILE_SYSTEM_STEPS = (
    *("mkdir", "mkdirat", "pwrite64", "pwritev", "ftruncate", *SYNCS.split(",")),
    *("rename", "renameat", "renameat2", "unlink", "unlinkat"),
)


class Fault:
    """The calls that strace has made fail so far."""

    def __init__(self, strace: Process) -> None:
        self._strace = strace

    def has_fired(self, on: str = "") -> bool:
        """Whether a call has failed on a file whose path contains `on`."""
        # When threads overlap, a call's arguments and its result are on separate lines. Only the
        # calls that fail are traced, so the two need not be matched up.
        trace = self._strace.stderr
        return "(INJECTED)" in trace and on in trace

    def has_hit_the_journal(self) -> bool:
        return self.has_fired(f"/{_JOURNAL}")


@contextmanager
def failing(
    context: Context, broker: Broker, calls: str, *paths: Path, error: str = "EIO"
) -> Iterator[Fault]:
    """During the block, each of `calls` fails on each of `paths`, or without them on any file.

    At least one must be made, and that on the first path.
    """
    names = [str(path.resolve()) for path in paths]
    rules = [f"--inject={calls}:error={error}", *(f"--trace-path={name}" for name in names)]
    with traced(context, broker, calls, rules) as strace:
        fault = Fault(strace)
        yield fault
    first = f"<{names[0]}>" if names else ""
    expect(fault.has_fired(first), f"{broker.name} made none of {calls} on {first or 'any file'}")


@contextmanager
def failing_with_the_journal(
    context: Context, broker: Broker, calls: str, path: Path, error: str = "EIO"
) -> Iterator[Fault]:
    """Like `failing`, but the journal fails too, so it cannot stand in for a sync of `path`."""
    with failing(context, broker, calls, path, *journal_paths(broker), error=error) as fault:
        yield fault


@contextmanager
def delayed(context: Context, broker: Broker, calls: str, seconds: float) -> Iterator[None]:
    """During the block, each of `calls` takes this much longer."""
    with traced(context, broker, calls, [f"--inject={calls}:delay_enter={round(seconds * 1e6)}"]):
        yield


@contextmanager
def traced(
    context: Context, broker: Broker, calls: str, rules: Sequence[str] = ()
) -> Iterator[Process]:
    """During the block, strace lists each of `calls` on its standard error, with its file."""
    pid = broker.pid
    command = ["strace", "-f", "-qq", "-y", f"--trace={calls}", *rules, "-p", str(pid)]
    strace = context.processes.start("strace", command)
    wait_while_running([strace], lambda: _traces_all(strace.pid, pid), "strace to attach")
    yield strace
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
            strace = context.processes.start("strace", ["strace", "-f", "-qq", *rules, *command])
            status = strace.exit_status()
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


def journal_files(broker: Broker) -> list[Path]:
    """The journal's files that are not retired, oldest first."""
    return sorted((broker.data / _JOURNAL).glob("[0-9]*"))


def journal_paths(broker: Broker) -> list[Path]:
    """The paths on which syncs must fail for the journal to be of no use.

    A later file has a random name, but is not used before a sync of the directory.
    """
    return [*journal_files(broker), broker.data / _JOURNAL]
