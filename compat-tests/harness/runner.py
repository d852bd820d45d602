"""Runs checks one after another, each under its time limit, and reports on them."""

import shutil
import textwrap
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from harness.check import Check, Context
from harness.expect import Failure, time_limit
from harness.paths import LOGS
from harness.shared import Shared
from harness.toolchain import kafka_classpath

FETCH_SECONDS = 1200


def run_checks(checks: Sequence[Check], ottla: Path | None, seed: int) -> int:
    """Tests `ottla`, or Apache Kafka if that is None. Returns how many checks failed."""
    failed = 0
    with closing(Shared(ottla)) as shared, _fetch_ahead(checks, ottla) as fetches:
        for check, fetch in zip(checks, fetches, strict=True):
            started = time.monotonic()
            problem = _run(check, fetch, ottla, shared, seed)
            verdict = "ok  " if problem is None else "FAIL"
            print(f"{verdict} {check.name} ({time.monotonic() - started:.1f} s)", flush=True)
            if problem is not None:
                failed += 1
                print(textwrap.indent(problem, "     "), flush=True)
    return failed


@contextmanager
def _fetch_ahead(checks: Sequence[Check], ottla: Path | None) -> Iterator[list[Future[None]]]:
    """Meets the checks' needs in order, on one thread, while earlier checks run."""

    def fetch(check: Check) -> None:
        if ottla is None:
            kafka_classpath()
        for need in check.needs:
            need()

    fetcher = ThreadPoolExecutor(max_workers=1)
    try:
        yield [fetcher.submit(fetch, check) for check in checks]
    finally:
        fetcher.shutdown(wait=False, cancel_futures=True)


def _run(
    check: Check, fetch: Future[None], ottla: Path | None, shared: Shared, seed: int
) -> str | None:
    """Returns the report of a failure."""
    logs = LOGS / ("kafka" if ottla is None else "ottla") / check.name
    shutil.rmtree(logs, ignore_errors=True)
    context = Context(check.name, logs, ottla, shared, seed)
    try:
        with time_limit(FETCH_SECONDS):
            fetch.result()
        with time_limit(check.seconds):
            check.run(context)
            context.finish()
    except Exception as error:
        problem = str(error) if isinstance(error, Failure) else traceback.format_exc()
        (logs / "failure.txt").write_text(traceback.format_exc())
        shared.give_up_cluster(logs)
        return f"{problem}\n{context.processes.tails()}logs and data: {logs}"
    finally:
        context.processes.kill_all()
    return None
