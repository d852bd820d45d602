"""More connections, and more unfinished requests, than the broker can afford."""

import resource
import time
from contextlib import ExitStack

from harness.check import Context
from harness.expect import expect, expect_equal, wait_until
from harness.suites.disks.client import is_served
from harness.suites.disks.server import Server, report, serving, wait_for_log
from harness.suites.disks.wire import Api, Connection, frame
from harness.suites.overload.bystander import Bystander
from harness.suites.overload.compressed import MIB
from harness.suites.overload.sender import Sender

CONNECTIONS, STALLED = 5000, 200
FRAME_BYTES, SENT_BYTES = 100 * MIB, 48 * MIB
BUDGET = 256 * MIB
ALLOWANCE = 64 * MIB
"""What the broker may grow by beyond the budget: the connections, and the allocator's slack."""
PUSH_SECONDS = 3
"""The least time for which stalled clients send. They go on until the broker disconnects one."""


def stalled_frames(context: Context) -> None:
    _raise_own_file_limit()
    with serving(context, {"queued.max.request.bytes": str(BUDGET)}) as server, ExitStack() as held:
        bystander = Bystander(held.enter_context(server.client()))
        idle = server.peak_memory()
        crowd = []
        for _ in range(CONNECTIONS):
            crowd.append(held.enter_context(server.client()))
            crowd[-1].ask(Api.API_VERSIONS, 0, b"")
        connected = server.peak_memory()

        beginning = FRAME_BYTES.to_bytes(4) + frame(Api.PRODUCE, 8, b"")[4:]
        for each in crowd[:STALLED]:
            each.socket.sendall(beginning)
        zeros = bytes(MIB)
        senders = [Sender(each, zeros, SENT_BYTES) for each in crowd[:STALLED]]
        deadline = time.monotonic() + PUSH_SECONDS
        while time.monotonic() < deadline or not any(each.closed for each in senders):
            for sender in senders:
                sender.push()
            bystander.round_trip()
            expect(time.monotonic() < deadline + 60, "no stalled connection was closed")
        expect(is_served(server.port), "a new connection was not served")
        for each in crowd[STALLED:]:
            each.ask(Api.API_VERSIONS, 0, b"")

        peak = server.peak_memory()
        report(
            f"{idle // MIB} MiB idle, {connected // MIB} MiB with {CONNECTIONS} connections,"
            f" peak {peak // MIB} MiB with a budget of {BUDGET // MIB} MiB"
        )
        report(
            f"{STALLED} stalled clients sent {sum(each.sent for each in senders) // MIB} MiB, and"
            f" {sum(each.closed for each in senders)} were closed; {bystander.summary()}"
        )
        expect(peak <= idle + BUDGET + ALLOWANCE, "the broker outgrew its budget and the allowance")
        _wait_for_refusal(server, "queued.max.request.bytes")


def connection_limits(context: Context) -> None:
    """Checks both connection limits, with clients on different loopback addresses."""
    settings = {"max.connections": "6", "max.connections.per.ip": "4"}
    first, second, third = (f"127.0.0.{number}" for number in (2, 3, 4))
    with serving(context, settings) as server, ExitStack() as held:
        server.wait_for_metric("ottla_connections", 0)
        admitted: list[Connection] = []
        for source, count, refused, limit in (
            (first, 4, first, "max.connections.per.ip"),
            (second, 2, third, "max.connections"),
        ):
            for _ in range(count):
                admitted.append(held.enter_context(Connection(server.port, source)))
                admitted[-1].ask(Api.API_VERSIONS, 0, b"")
            expect(not is_served(server.port, refused), f"a connection past {limit} was served")
            expect_equal(_wait_for_refusal(server, limit), 1, f"the refusals by {limit}")
        for each in admitted:
            each.ask(Api.API_VERSIONS, 0, b"")
        admitted[0].socket.close()
        wait_until(lambda: is_served(server.port, first), "a freed place to be given out")


def _wait_for_refusal(server: Server, setting: str) -> float:
    series = f'ottla_limit_refusals_total{{limit="{setting}"}}'
    wait_until(lambda: server.metric(series) > 0, f"{series} to count")
    wait_for_log(server, rf"{setting}(?!\.\w)")
    return server.metric(series)


def _raise_own_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Ask for twice the connections: the broker inherits this limit, and reserves part of it for
    # files.
    needed = 2 * CONNECTIONS
    expect(hard >= needed, f"this check needs a hard limit of {needed} open files, not {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
