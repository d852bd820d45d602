"""Clients that do not read their responses, or that send a byte at a time."""

import socket
from contextlib import ExitStack, suppress

from harness.check import Context
from harness.expect import expect
from harness.suites.disks.client import Place, fetch_request
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import report, serving
from harness.suites.disks.wire import Api, Closed, Connection, array, frame, string
from harness.suites.overload.bystander import Bystander
from harness.suites.overload.compressed import MIB
from harness.suites.overload.sender import Sender

EACH_KIND = 16
"""How many clients of each kind.

They outnumber the broker's worker threads, so it would stall if each client blocked a thread.
"""
BUDGET = 32 * MIB
ALLOWANCE = 64 * MIB
BACKLOG = Place("backlog")


def slow_clients(context: Context) -> None:
    with serving(context, {"queued.max.request.bytes": str(BUDGET)}) as server, ExitStack() as held:
        client, ledger = held.enter_context(server.client()), Ledger()
        bystander = Bystander(client)
        client.create_topic(BACKLOG.topic)
        ledger.begin(client, BACKLOG)
        for _ in range(4):
            ledger.write(client, BACKLOG, 1_000_000)
        idle = server.peak_memory()

        from_files = frame(Api.FETCH, 6, fetch_request(BACKLOG, 0, 50 * MIB))
        # The names are invalid for topics, but the response echoes them, so it takes much memory.
        names = [string(f"{number:030000}") for number in range(40)]
        from_memory = frame(Api.METADATA, 4, array(names) + b"\0")
        deaf = [
            Sender(held.enter_context(server.client()), request, most=1000 * len(request))
            for request in (from_files, from_memory) * EACH_KIND
        ]
        dribblers = [held.enter_context(server.client()) for _ in range(EACH_KIND)]
        for each in dribblers:
            each.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in frame(Api.FETCH, 6, fetch_request(BACKLOG, 0, 1)):
            for sender in deaf:
                sender.push()
            for each in dribblers:
                with suppress(ConnectionError):
                    each.socket.sendall(bytes([byte]))
            bystander.round_trip()

        peak = server.peak_memory()
        report(
            f"{sum(each.closed for each in deaf)} of {len(deaf)} that do not read were closed,"
            f" and {sum(map(_gets_its_answer, dribblers))} of {len(dribblers)} that send a byte"
            " at a time were answered"
        )
        report(f"{idle // MIB} MiB idle, peak {peak // MIB} MiB; {bystander.summary()}")
        expect(peak <= idle + BUDGET + ALLOWANCE, "the broker outgrew its budget and the allowance")


def _gets_its_answer(dribbler: Connection) -> bool:
    """Whether the slow client got its response.

    A broker that is short of memory may disconnect it instead, but a timeout is a failure.
    """
    try:
        dribbler.receive("a fetch that came a byte at a time")
    except Closed:
        return False
    return True
