"""One run of the history test: load, faults, recovery, and the verdict."""

import random
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from harness.check import Check, Context
from harness.expect import expect
from harness.faults import programs
from harness.faults.checker import anomalies
from harness.faults.history import History
from harness.faults.nemesis import Nemesis, Step, long_plan, short_plan
from harness.faults.resends import resends
from harness.faults.testbed import testbed
from harness.faults.workload import Workload

NEEDS = (programs.build_java, programs.build_python)
SLACK_SECONDS = 900
SHOWN_OF_EACH_KIND = 5

# The least activity that a run must show per fault. With less, finding no anomaly proves little.
MIN_CONFIRMED_IN_FAULTS = 20
MIN_CONFIRMED_BY_EACH_WRITER = 2
MIN_ABORTED = 1


def short() -> Check:
    return Check("faults/history", partial(_run, short_plan), NEEDS, SLACK_SECONDS)


def soak(minutes: int) -> Check:
    plan = partial(long_plan, seconds=minutes * 60)
    return Check("faults/soak", partial(_run, plan), NEEDS, minutes * 60 + SLACK_SECONDS)


def _run(plan: Callable[[random.Random], Iterable[Step]], context: Context) -> None:
    choose = random.Random(context.seed)
    with testbed(context) as bed:
        workload = Workload(context, bed, choose)
        workload.wait_for_progress()
        bed.wait_until_healthy()
        nemesis = Nemesis(bed, workload, choose, context.logs / "nemesis.log")
        before = workload.confirmed()
        nemesis.run(plan(choose))
        confirmed = workload.confirmed()
        confirmed.subtract(before)
        bed.wait_until_healthy()
        workload.finish()

        history = workload.history()
        found, report = _judge(history, context.logs / "anomalies.txt")
        print(_summary(nemesis, history, workload.count_reads(), found), flush=True)
        expect(not found, report)
        _expect_enough(nemesis, confirmed, history)
        expect(bed.network.dropped_packets > 0, "the network partitions dropped no packet")


def _judge(history: History, path: Path) -> tuple[int, str]:
    """Writes all anomalies to `path`. Returns their number, and a report on the first ones."""
    counts: Counter[str] = Counter()
    shown = []
    with path.open("w") as file:
        for kind, detail in anomalies(history):
            counts[kind] += 1
            print(f"{kind}: {detail}", file=file)
            if counts[kind] <= SHOWN_OF_EACH_KIND:
                shown.append(f"{kind}: {detail}")
    totals = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return counts.total(), "\n".join([f"{totals}; all are in {path}", *shown])


def _expect_enough(nemesis: Nemesis, confirmed: Counter[str], history: History) -> None:
    aborted = sum(each.outcome == "aborted" for each in history.transactions)
    for what, count, each_fault in (
        ("successes while a fault lasted", nemesis.confirmed_in_faults, MIN_CONFIRMED_IN_FAULTS),
        ("aborted transactions", aborted, MIN_ABORTED),
        *(
            (f"successes of {name}", n, MIN_CONFIRMED_BY_EACH_WRITER)
            for name, n in confirmed.items()
        ),
    ):
        least = each_fault * nemesis.faults
        expect(count >= least, f"the run shows too little: {count} {what}, and not {least}")


def _summary(nemesis: Nemesis, history: History, reads: int, found: int) -> str:
    sends = Counter(write.outcome for write in history.writes.values())
    ends = Counter(transaction.outcome for transaction in history.transactions)
    return (
        f"{nemesis.faults} faults ({nemesis.faults_on_controller} on the controller, "
        f"{nemesis.confirmed_in_faults} successes meanwhile); "
        f"records: {sends['acknowledged']} acknowledged, {sends['failed']} failed, "
        f"{sends['unknown']} unknown, {len(resends(history))} doubled after an expiry; "
        f"transactions: {ends['committed']} committed, {ends['aborted']} aborted, "
        f"{ends['unknown']} unknown; {reads} reads; {found} anomalies"
    )
