"""Shows that the checker of journals finds violations, and does not take a mishap for one."""

from dataclasses import replace

from harness.check import Context
from harness.expect import expect_equal
from harness.suites.queues.history import (
    HELD_TWICE,
    LOST,
    RETURNED,
    Delivery,
    History,
    LeaderChange,
)
from harness.suites.queues.remote import ACCEPT, REJECT, RELEASE

PLACE = 0, 0


def small_histories(_: Context) -> None:
    """Judges histories of one record, in which a lock lasts from a time T to T + 100."""
    accepted = _delivery("ann", ACCEPT, 0)
    in_doubt = replace(accepted, confirmed=False)
    released = _delivery("ann", RELEASE, 0)
    rejected = _delivery("ann", REJECT, 0)
    slow = replace(in_doubt, sent=500, answered=510)
    meanwhile = _delivery("bob", ACCEPT, 5)
    later = _delivery("bob", ACCEPT, 200)
    stale = replace(later, asked=5, confirmed=False)

    _expect([], "an accept", accepted)
    _expect([], "a release and an accept", released, later)
    _expect([], "an accept that may have counted", in_doubt)
    _expect([], "an accept that did not count", in_doubt, later)
    _expect([], "a dead letter", rejected, is_dead=True)
    _expect([], "a delivery that was on its way during the accept", accepted, stale)
    _expect([], "a lock that expired", slow, later)
    _expect([], "a new leader", in_doubt, meanwhile, change=LeaderChange(0, 11, 12))

    _expect([LOST], "no delivery")
    _expect([LOST], "a release without a sequel", released)
    _expect([LOST], "a reject without a dead letter", rejected)
    _expect([RETURNED], "a delivery after an accept", accepted, replace(later, confirmed=False))
    _expect([RETURNED], "two confirmed accepts", accepted, replace(stale, confirmed=True))
    _expect([RETURNED], "a dead letter after an accept", accepted, is_dead=True)
    _expect([RETURNED], "a forgetful new leader", accepted, later, change=LeaderChange(0, 90, 99))
    _expect([HELD_TWICE], "two holders", in_doubt, meanwhile)
    for change in LeaderChange(1, 11, 12), LeaderChange(0, 20, 25), LeaderChange(0, -9, -1):
        _expect([HELD_TWICE], f"two holders and {change}", in_doubt, meanwhile, change=change)


def _delivery(worker: str, verdict: str, asked: int) -> Delivery:
    return Delivery(worker, PLACE, verdict, True, asked, asked + 10, asked + 30, asked + 40)


def _expect(
    kinds: list[str],
    story: str,
    *deliveries: Delivery,
    is_dead: bool = False,
    change: LeaderChange | None = None,
) -> None:
    dead_letters = frozenset([PLACE] if is_dead else [])
    history = History(frozenset([PLACE]), deliveries, dead_letters, [change] if change else [], 100)
    expect_equal([each.kind for each in history.violations()], kinds, f"the verdict on {story}")


def expect_caught_in(history: History) -> None:
    """Plants each kind of violation in the history of a real run, which has none of its own."""
    victim = next(
        each
        for each in history.deliveries
        if each.is_confirmed_accept
        and each.received < each.asked + history.lock
        and history.had_one_leader(each.place[0], each.asked, each.received)
    )
    twin = replace(victim, worker="planted", confirmed=False)
    after = victim.answered + 1
    revenant = replace(twin, asked=after, received=after, sent=after, answered=after)
    plants = {
        LOST: [each for each in history.deliveries if each.place != victim.place],
        RETURNED: [*history.deliveries, revenant],
        HELD_TWICE: [*history.deliveries, twin],
    }
    for kind, deliveries in plants.items():
        found = {(v.kind, v.place) for v in replace(history, deliveries=deliveries).violations()}
        expect_equal(found, {(kind, victim.place)}, "the verdict on a planted violation")
