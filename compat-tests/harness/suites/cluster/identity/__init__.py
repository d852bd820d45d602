"""Nodes that are copied, started twice, restored from a snapshot or moved to other addresses."""

from collections.abc import Callable, Mapping
from functools import partial

from harness.check import Check, Context
from harness.cluster import Quorum, Roles
from harness.suites.cluster.identity import doubles, drills, moves, restores

_Runs = Mapping[str, Callable[[Context], None]]

_QUICK: _Runs = {
    "copied/beside-production": drills.beside_production,
    "doubled/copied-at-a-stop": doubles.copied_at_a_stop,
    "doubled/copied-while-running": doubles.copied_while_running,
    "doubled/blank-broker": partial(doubles.blank, Roles.BROKER),
    "doubled/blank-voter": partial(doubles.blank, Roles.BOTH),
    "doubled/blank-controller": partial(doubles.blank, Roles.CONTROLLER),
    "restored/taken-while-running": restores.taken_while_running,
    "restored/taken-at-a-stop": restores.taken_at_a_stop,
    "restored/only-candidate": partial(restores.only_candidate, 2),
    "restored/only-candidate-min-isr-1": partial(restores.only_candidate, 1),
    "moved/all-at-once": partial(moves.all_at_once, after_a_crash=False),
}
_SLOW: _Runs = {
    "copied/before-production": drills.before_production,
    "copied/around-production": drills.around_production,
    "restored/deciding-vote": restores.deciding_vote,
    "moved/all-after-a-crash": partial(moves.all_at_once, after_a_crash=True),
    "moved/one-at-a-time": partial(moves.one_at_a_time, Quorum.VOTERS),
    "moved/one-at-a-time-bootstrap-servers": partial(moves.one_at_a_time, Quorum.BOOTSTRAP_SERVERS),
}


def checks() -> list[Check]:
    """The checks that are quick enough for compat-tests/run."""
    return _as_checks(_QUICK)


def all_checks() -> list[Check]:
    return _as_checks({**_QUICK, **_SLOW})


def _as_checks(runs: _Runs) -> list[Check]:
    return [
        Check(f"cluster/{name}", run, seconds=120, ottla_only=True) for name, run in runs.items()
    ]
