"""Times a first backup against `cp -r` and `sync` of the same records, and measures its memory.

This is the command line of compat-tests/backup/run.
"""

import os
import re
import shutil
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from harness.check import Check, Context
from harness.command import parser_for, run_selected
from harness.expect import expect
from harness.faults.programs import build_python
from harness.process import Command
from harness.suites.commands.program import Program
from harness.suites.operations import backup_ledger as ledger

LEAST_SHARE_OF_A_COPY = 0.7
MOST_MEGABYTES = 100


def main() -> int:
    parser = parser_for("Times a backup against cp -r and sync.", "unused: there is one check")
    parser.add_argument("--gigabytes", type=float, default=2, help="of records (default: 2)")
    parser.add_argument("--partitions", type=int, default=8, help="that hold them (default: 8)")
    parser.add_argument("--rounds", type=int, default=3, help="of each case (default: 3)")
    options = parser.parse_args()
    run = partial(_benchmark, options.gigabytes, options.partitions, options.rounds)
    check = Check("operations/backup/speed", run, [build_python], seconds=3600, ottla_only=True)
    return run_selected(options, lambda _: [check])


def _benchmark(gigabytes: float, partitions: int, rounds: int, context: Context) -> None:
    broker = context.broker()
    ottla = Program(context, "-b", broker.address)
    target = context.scratch / "target"
    try:
        ottla.run("topic", "create", "bulk", "--partitions", str(partitions), "--timeout", "10m")
        ledger.start(context, "fill", broker, "bulk", str(gigabytes * 1000)).finish()
        copy: Command = ["cp", "-r", "--reflink=never", *broker.data.glob("bulk-*"), target]
        back_up = ottla.command("backup", "--to", target)
        results = []
        for is_cached in True, False:
            measure = partial(_measure, context, broker.data, target, is_cached)
            pairs = [(measure(copy), measure(back_up)) for _ in range(rounds)]
            copy_seconds = median(copied[0] for copied, _ in pairs)
            backup_seconds = median(backed_up[0] for _, backed_up in pairs)
            megabytes = max(backed_up[1] for _, backed_up in pairs)
            share = copy_seconds / backup_seconds
            print(
                f"source {'in' if is_cached else 'not in'} the page cache:"
                f" copy {copy_seconds:.2f} s, backup {backup_seconds:.2f} s,"
                f" {share:.0%} of the copy's speed, peak memory {megabytes:.1f} MB",
                flush=True,
            )
            results.append((share, megabytes))
        Program(context).run("backup", "--verify", target)
    finally:
        # A failed check's files are normally kept, but these are too large.
        shutil.rmtree(target, ignore_errors=True)
        ottla.succeeds("topic", "delete", "bulk")
    for share, megabytes in results:
        expect(share >= LEAST_SHARE_OF_A_COPY, f"the backup had {share:.0%} of a copy's speed")
        expect(megabytes < MOST_MEGABYTES, f"the backup took {megabytes:.0f} MB")


def _measure(
    context: Context, source: Path, target: Path, is_cached: bool, command: Command
) -> tuple[float, float]:
    """Returns the seconds until the command's output is on the disk, and its peak megabytes."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    os.sync()
    for path in source.rglob("*.log"):
        with path.open("rb") as file:
            if not is_cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while is_cached and file.read(1 << 20):
                pass
    started = time.monotonic()
    process = context.processes.start(Path(command[0]).name, command)
    peak_kib = 0
    while process.running:
        # The peak from `wait4` would include this process's memory.
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s*(\d+) kB", status))])
        time.sleep(0.01)
    process.finish()
    os.sync()
    return time.monotonic() - started, peak_kib * 1024 / 1e6


if __name__ == "__main__":
    sys.exit(main())
