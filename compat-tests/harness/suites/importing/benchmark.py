"""Times an import against `cp -r` and `sync` of the same directory, and measures its memory."""

import os
import re
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from harness.check import Check, Context
from harness.cluster import Cluster
from harness.expect import expect, expect_equal, wait_until
from harness.jvm import tool_options
from harness.suites.importing import bulk, importer
from harness.toolchain import call, require

MOST_TIMES_A_COPY = 2
MOST_MEGABYTES = 100


def check(gigabytes: float, rounds: int) -> Check:
    run = partial(_benchmark, int(gigabytes * 1e9), rounds)
    needs = tool_options, partial(require, "kcat")
    return Check("importing/benchmark", run, needs, seconds=3600, ottla_only=True)


def _benchmark(size: int, rounds: int, context: Context) -> None:
    try:
        kafka, end = bulk.stopped_kafka(context, size)
        ottla = importer.successor(context, kafka)
        source, target = kafka.node(1).data, ottla.node(1).data
        results = [_compare(context, source, target, rounds, cached) for cached in (False, True)]
        _expect_ends(context, ottla, end)
    finally:
        # Always delete the files. A failed check's are normally kept, but these are too large.
        shutil.rmtree(context.scratch)
        context.scratch.mkdir()
    for ratio, megabytes in results:
        expect(ratio <= MOST_TIMES_A_COPY, f"the import took {ratio:.2f} times as long as a copy")
        expect(megabytes < MOST_MEGABYTES, f"the import took {megabytes:.0f} MB")


def _compare(
    context: Context, source: Path, target: Path, rounds: int, cached: bool
) -> tuple[float, float]:
    """Times copies and imports.

    Returns the ratio of their medians, and the import's peak memory. The last import is left in
    `target`.
    """
    copies, imports, megabytes = [], [], 0.0
    for _ in range(rounds):
        started = _prepare(source, target, cached)
        call(["cp", "-r", source, target])
        os.sync()
        copies.append(time.monotonic() - started)
        started = _prepare(source, target, cached)
        megabytes = max(megabytes, _import(context, source, target))
        os.sync()
        imports.append(time.monotonic() - started)
    ratio = median(imports) / median(copies)
    print(
        f"source {'in' if cached else 'not in'} the page cache: copy {_summary(copies)},"
        f" import {_summary(imports)}, ratio {ratio:.2f}, peak memory {megabytes:.1f} MB",
        flush=True,
    )
    return ratio, megabytes


def _prepare(source: Path, target: Path, cached: bool) -> float:
    """Empties `target`, loads or evicts `source` in the page cache, and returns the start time."""
    if target.exists():
        shutil.rmtree(target)
    os.sync()
    for path in source.rglob("*.log"):
        with path.open("rb") as file:
            if not cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cached and file.read(1 << 20):
                pass
    return time.monotonic()


def _import(context: Context, source: Path, target: Path) -> float:
    """Runs an import, and returns its peak resident megabytes.

    The peak is read from /proc, because the figure from `wait4` would include this process's
    memory.
    """
    process = importer.start(context, source, target)
    peaks = [0]

    def ended() -> bool:
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.extend(map(int, re.findall(r"VmHWM:\s*(\d+) kB", status)))
        return not process.running

    wait_until(ended, "the import", seconds=1200)
    process.finish()
    return max(peaks) * 1024 / 1e6


def _expect_ends(context: Context, ottla: Cluster, end: int) -> None:
    ottla.start()
    found = context.tool(ottla, "get-offsets", "--topic", bulk.TOPIC).split()
    expected = [f"{bulk.TOPIC}:{index}:{end}" for index in range(bulk.PARTITIONS)]
    expect_equal(found, expected, "the ends of the imported partitions")
    ottla.stop()


def _summary(seconds: list[float]) -> str:
    return f"{median(seconds):.1f} s ({min(seconds):.1f}-{max(seconds):.1f})"
