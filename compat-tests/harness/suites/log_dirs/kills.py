"""A node is killed during a move, which must resume after the restart and lose nothing."""

import signal
from contextlib import suppress

from harness.check import Context
from harness.cluster import THREE_NODES
from harness.expect import Failure, expect, expect_equal, wait_until
from harness.faults.wire import NoAnswer
from harness.suites.disks.client import Place
from harness.suites.disks.injection import SYNCS, traced
from harness.suites.disks.server import report
from harness.suites.log_dirs import view
from harness.suites.log_dirs.backlog import FAST, SLOW, create_backlog, wait_until_partly_copied
from harness.suites.log_dirs.load import audited_load
from harness.suites.log_dirs.site import (
    MOVE_RATE,
    Site,
    request_moves,
    set_dynamically,
    unfinished_moves,
)

STEPS = {
    "mkdir": "?mkdir,mkdirat",
    "sync": SYNCS,
    "rename": "?rename,?renameat,renameat2",
    "removal": "?unlink,unlinkat,?rmdir",
}
"""The calls of each kind of step. A question mark allows for architectures that lack the call."""
MOST_STEPS = 60


def while_copying(context: Context) -> None:
    site = Site(context)
    _kill_while_copying(site, create_backlog(site))
    site.expect_whole()


def under_load(context: Context) -> None:
    """Node 1 moves all its replicas, and is killed during the copy, at its start and at its end."""
    site = Site(context, THREE_NODES)
    node = site.node
    backlog = create_backlog(site)
    with audited_load(site) as workload:
        _kill_while_copying(site, backlog)
        for waits_for_the_end in False, True:
            site.wait_until_healthy()
            workload.wait_for_progress()
            targets = site.next_dirs(node, view.layout(node))
            request_moves(node, targets)
            if waits_for_the_end:
                site.wait_for_moves(node, targets)
            node.kill()
            node.start()
            site.wait_for_moves(node, targets)


def _kill_while_copying(site: Site, backlog: Place) -> None:
    node = site.node
    set_dynamically(site, node, MOVE_RATE, SLOW)
    targets = site.next_dirs(node, view.layout(node))
    request_moves(node, targets)
    wait_until_partly_copied(site, node, backlog)
    site.write([backlog])
    node.kill()
    node.start()
    site.write([backlog])
    set_dynamically(site, node, MOVE_RATE, FAST)
    site.wait_for_moves(node, targets)


def at_each_step(context: Context) -> None:
    """Repeats a move, with a kill before the first, the second and each later call of a kind.

    strace counts each thread's calls apart, so it can miss a step of a move on several threads.
    """
    site = Site(context)
    (place,) = site.create("moving")
    site.write([place] * 3)
    kills = {}
    for step, calls in STEPS.items():
        count = 1
        while _is_killed_in_a_move(site, place, calls, count):
            count += 1
            expect(count <= MOST_STEPS, f"a move has not finished within {count} {step} calls")
        kills[step] = count - 1
    expect(all(kills.values()), f"a kind of step was never reached: {kills}")
    report(f"kills at each kind of step: {kills}")


def _is_killed_in_a_move(site: Site, place: Place, calls: str, count: int) -> bool:
    node = site.node
    process = node.process
    source = view.layout(node)[place]
    targets = site.next_dirs(node, [place])
    is_acknowledged = False

    def is_over() -> bool:
        with suppress(NoAnswer):
            return not unfinished_moves(node, targets) and place not in view.places_on_disk(source)
        return not process.running

    with traced(site.context, node, calls, [f"--inject={calls}:signal=KILL:when={count}"]):
        with suppress(NoAnswer):
            request_moves(node, targets)
            is_acknowledged = True
        wait_until(is_over, "the move to finish, or the kill")
    try:
        view.log_dirs(node)
    except NoAnswer:
        expect_equal(process.exit_status(), -signal.SIGKILL, f"{node.name}'s exit status")
        # `release` forgets the process, and then complains that it has exited.
        with suppress(Failure):
            node.release()
        node.start()
        site.expect_served([place])
        if not is_acknowledged:
            request_moves(node, targets)
        site.wait_for_moves(node, targets)
    site.expect_whole()
    return not process.running
