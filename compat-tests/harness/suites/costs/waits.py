"""Clients that hold the memory budget and do nothing with it must not keep others waiting."""

import socket
import time

from harness.check import Context
from harness.expect import expect, wait_until
from harness.suites.costs import ordinary
from harness.suites.costs.bystanders import watched
from harness.suites.costs.messages import Repeated, Request, numbered
from harness.suites.costs.subject import running
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.server import report
from harness.suites.disks.wire import Api, frame
from harness.suites.overload.capped import MOST_RESIDENT
from harness.suites.overload.compressed import MIB
from harness.suites.overload.sender import Sender

TOPIC = "large-frames"
STALLED = 300
DEAF = 100
MOST_FRAME_SECONDS = 10


def behind_stalled_frames(context: Context) -> None:
    request = ordinary.produce(TOPIC, range(8), plain_batch(bytes(1_000_000)))
    beginning = (100 * MIB).to_bytes(4) + frame(Api.PRODUCE, 8, b"")[4:]
    zeros = bytes(MIB)
    with running(context, {"queued.max.request.bytes": str(256 * MIB)}) as subject:
        with watched(subject), subject.crowd(STALLED + 1) as (peers, threads):
            producer = peers.pop()
            ordinary.create_topics(producer, [TOPIC], 8)
            producer.call_patiently(request)
            for peer in peers:
                peer.send(beginning)
            senders = [Sender(peer, zeros, 48 * MIB) for peer in peers]
            _push_until_pressed(senders)

            began = time.monotonic()
            response = threads.submit(producer.call, request)

            def is_answered() -> bool:
                _push(senders)
                return response.done()

            what = f"a frame of 8 MB to be answered behind {STALLED} stalled ones"
            wait_until(is_answered, what, MOST_FRAME_SECONDS)
            response.result()
            report(f"the large frame was answered in {time.monotonic() - began:.1f} s")
        subject.expect_peak_below(MOST_RESIDENT + 64 * MIB)


def behind_deaf_clients(context: Context) -> None:
    # The names are invalid for topics, but the response echoes them, so it takes much memory.
    topics = Repeated({"Name": numbered("", 30_000)}, 30)
    request = Request("Metadata", 4, {"Topics": topics, "AllowAutoTopicCreation": False}).encode()
    with running(context, {"queued.max.request.bytes": str(32 * MIB)}) as subject:
        with (
            watched(subject, record_bytes=900_000) as bystanders,
            subject.crowd(DEAF) as (peers, _),
        ):
            for peer in peers:
                peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
            senders = [Sender(peer, request, 10 * len(request)) for peer in peers]
            _push_until_pressed(senders)
            for _ in range(10):
                _push(senders)
                bystanders.wait_for_rounds(1)
                expect(not bystanders.problems(), f"{DEAF} clients do not read")
        subject.expect_peak_below(MOST_RESIDENT)


def _push_until_pressed(senders: list[Sender]) -> None:
    """Sends until the broker stops reading from all the senders, or disconnects one."""
    quiet_looks = 0

    def is_pressed() -> bool:
        nonlocal quiet_looks
        quiet_looks = 0 if _push(senders) else quiet_looks + 1
        return quiet_looks == 10 or any(sender.closed for sender in senders)

    wait_until(is_pressed, "the broker to stop reading")


def _push(senders: list[Sender]) -> int:
    """Lets each sender write what its socket accepts, and returns the total bytes written."""
    before = sum(sender.sent for sender in senders)
    for sender in senders:
        sender.push()
    return sum(sender.sent for sender in senders) - before
