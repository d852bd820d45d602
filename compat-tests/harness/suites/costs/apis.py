"""Sends each API its costliest requests, and reports every one that hurts the broker."""

import shutil
import time
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.broker import free_port
from harness.check import Context
from harness.expect import Failure, expect, wait_until
from harness.suites.costs import state, tokens
from harness.suites.costs.bystanders import Bystanders
from harness.suites.costs.catalogue import APIS, CASES
from harness.suites.costs.catalogue.case import Case, Turn
from harness.suites.costs.messages import Request, api_name
from harness.suites.costs.peer import Peer
from harness.suites.costs.refusals import MOST_REFUSAL_SECONDS, Outcome, named_settings
from harness.suites.costs.subject import Subject, cpu_seconds, limits, wait_until_idle
from harness.suites.disks.server import report
from harness.suites.disks.wire import Closed
from harness.suites.overload.capped import MOST_RESIDENT, megabytes
from harness.toolchain import call

MOST_RESPONSE_SECONDS = 45


@dataclass
class Result:
    """The measurements of one case at one size."""

    case: Case
    size: int
    peak: int = 0
    cpu_seconds: float = 0
    longest_wait: float = 0
    cpu_in_wait: float = 0
    refusal: str | None = None
    """How the request was refused.

    It is set only if the request was refused on every connection.
    """
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        size = f", N = {self.size:,}" if self.case.size > 1 else ""
        figures = (
            f"peak {megabytes(self.peak)}, {self.cpu_seconds:.1f} s of CPU, longest wait"
            f" {self.longest_wait:.2f} s with {self.cpu_in_wait:.2f} s of CPU in it"
        )
        request = (
            f"{self.case.api}: {self.case.shape}{size}, on {self.case.connections} connections"
        )
        return "; ".join([f"{request}: {figures}", *self.problems])


def costliest_requests(apis: Sequence[str], context: Context) -> None:
    # Use memory, because copying the state's thousands of directories on a disk would take longer
    # than each case does.
    with TemporaryDirectory(prefix="ottla-costs-", dir="/dev/shm") as folder:
        try:
            _run_all(Testbed(context, Path(folder)), apis)
        finally:
            context.processes.kill_all()


def _run_all(testbed: "Testbed", apis: Sequence[str]) -> None:
    failures = [f"{api} is advertised, and has no entry" for api in testbed.apis if api not in APIS]
    for case in CASES:
        if case.api not in apis:
            continue
        try:
            failures += [str(result) for result in _run(testbed, case) if result.problems]
        except Failure as failure:
            failures.append(f"{case.api}: {case.shape}: {failure}")
            report(f"FAIL {failures[-1]}")
    expect(not failures, "\n".join([f"{len(failures)} failed:", *failures]))


def _run(testbed: "Testbed", case: Case) -> list[Result]:
    """Runs a case.

    A refused request is halved until it is served, so that a request near the broker's limit is
    measured too.
    """
    subject = testbed.fresh_broker(case)
    results = [_measure(testbed, subject, case, case.size)]
    while (last := results[-1]).refusal and last.size > 1 and subject.started:
        results.append(_measure(testbed, subject, case, last.size // 2))
    if last.refusal and case.size > 1 and last.size == 1 and subject.started:
        # Retry on a fresh broker: the accepted parts of larger requests may have used up a limit.
        subject.stop()
        subject = testbed.fresh_broker(case)
        results.append(last := _measure(testbed, subject, case, 1))
    if last.refusal and case.size > 1 and last.size == 1:
        last.problems.append(f"even the smallest got {last.refusal}")
    if subject.started:
        try:
            subject.stop()
        except Failure as failure:
            last.problems.append(str(failure))
    # A problem tends to recur at each size, so show only the first failing size and the last size.
    shown = [result for result in results[:-1] if result.problems][:1]
    shown.append(last)
    for result in shown:
        report(f"{'FAIL' if result.problems else 'ok  '} {result}")
    return shown


def _measure(testbed: "Testbed", subject: Subject, case: Case, size: int) -> Result:
    """Sends the case's request at one size. If the broker dies or stalls, it is left stopped."""
    result = Result(case, size)
    turns = [Turn(size, each, testbed.state) for each in range(case.connections)]
    requests = [case.build(turn) for turn in turns]
    frames = _encode(requests)
    subject.forget_peak_memory()
    cpu_before = cpu_seconds(subject.pid)
    since = time.time()
    with Bystanders(subject) as bystanders, ExitStack() as held:
        port = testbed.sasl_port if case.before_login or case.logs_in else subject.port
        peers, threads = held.enter_context(subject.crowd(case.connections, port))
        pending = [
            threads.submit(_exchange, peer, case, turn, request, frame)
            for peer, turn, request, frame in zip(peers, turns, requests, frames, strict=True)
        ]
        deadline = time.monotonic() + MOST_RESPONSE_SECONDS
        is_answered = False
        while not is_answered and not bystanders.errors and time.monotonic() < deadline:
            is_answered = not wait(pending, timeout=0.05).not_done
            _sample(subject, result, cpu_before)
        bystanders.wait_for_rounds(2)
        _sample(subject, result, cpu_before)
    result.longest_wait = bystanders.longest_wait
    result.cpu_in_wait = bystanders.cpu_meanwhile

    if result.peak >= MOST_RESIDENT:
        result.problems.append(f"over {megabytes(MOST_RESIDENT)}")
    if _has_died(subject, was_cut_off=bool(bystanders.errors)):
        result.problems.append(f"the broker died with status {subject.process.exit_status()}")
        subject.abandon()
        return result
    result.problems += bystanders.problems()
    if bystanders.errors:
        subject.abandon()
    elif not is_answered:
        result.problems.append(f"no response in {MOST_RESPONSE_SECONDS} s")
    else:
        _judge_refusals(testbed, subject, result, [each.result() for each in pending], since)
    return result


def _encode(requests: Sequence[Request]) -> list[bytes]:
    first = requests[0].encode()
    return [first if request == requests[0] else request.encode() for request in requests]


def _exchange(peer: Peer, case: Case, turn: Turn, request: Request, frame: bytes) -> Outcome:
    """Sends one request.

    The time is measured from its last byte, because the broker may not read a large frame until it
    has memory for it.
    """
    began = time.monotonic()
    try:
        if case.before_login:
            peer.call(case.before_login)
        if case.logs_in:
            tokens.log_in(peer, state.TOKEN_OWNER)
        if case.opening:
            peer.call(case.opening(turn))
        peer.send(frame)
        began = time.monotonic()
        errors = peer.errors(request)
    except Closed:
        errors = None
    return Outcome(errors, time.monotonic() - began)


def _sample(subject: Subject, result: Result, cpu_before: float) -> None:
    """Updates the peak memory and CPU time. If the broker has died, the last values remain."""
    with suppress(Failure, OSError):
        result.peak = subject.peak_memory()
        result.cpu_seconds = cpu_seconds(subject.pid) - cpu_before


def _has_died(subject: Subject, was_cut_off: bool) -> bool:
    """Whether the broker has exited.

    After a lost connection it waits up to a second, because a dying process closes its sockets
    before its exit can be seen.
    """
    if was_cut_off:
        with suppress(Failure):
            wait_until(lambda: not subject.process.running, "the broker to exit", seconds=1)
    return not subject.process.running


def _judge_refusals(
    testbed: "Testbed", subject: Subject, result: Result, outcomes: list[Outcome], since: float
) -> None:
    refused = [each for each in outcomes if each.refusal(result.case.ordinary_codes)]
    if not refused:
        return
    first = min(refused, key=lambda outcome: outcome.seconds)
    refusal = first.refusal(result.case.ordinary_codes)
    if not named_settings(subject, testbed.setting_names, first, since):
        result.problems.append(f"no setting is named for {refusal}")
    # Time a refusal only if all were refused. Otherwise it may have queued behind a served request.
    if len(refused) == len(outcomes):
        result.refusal = refusal
        if first.seconds > MOST_REFUSAL_SECONDS:
            result.problems.append(f"the first refusal took {first.seconds:.1f} s")


class Testbed:
    """Builds the state once, and gives each case a broker on its own copy."""

    def __init__(self, context: Context, folder: Path) -> None:
        self._context = context
        self._original = folder / "original"
        self.sasl_port = free_port()
        listeners = (
            f"PLAINTEXT://127.0.0.1:{free_port()},SASL_PLAINTEXT://127.0.0.1:{self.sasl_port}"
        )
        self._settings = {
            **state.SETTINGS,
            "listeners": listeners,
            "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        }
        builder = Subject(context, self._original, self._settings, limits())
        builder.start()
        with builder.client() as peer:
            self.state = state.build(peer, self.sasl_port)
            # The telemetry APIs are advertised only once the state has its subscription.
            self.apis = [api_name(key) for key in peer.api_versions()]
        self.setting_names = builder.setting_names()
        report(f"the state is built, and takes {megabytes(builder.resident_memory())}")
        builder.stop()

    def fresh_broker(self, case: Case) -> Subject:
        data = self._original.with_name("copy")
        self._context.processes.kill_all()
        shutil.rmtree(data, ignore_errors=True)
        call(["cp", "-a", self._original, data])
        subject = Subject(self._context, data, self._settings, limits())
        subject.start()
        with subject.client() as peer:
            state.wait_until_loaded(peer)
            if case.preparation:
                case.preparation(peer)
        wait_until_idle(subject.pid)
        return subject
