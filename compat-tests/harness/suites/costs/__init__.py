"""Checks the memory, files and time that one request may cost the broker and other clients."""

from collections.abc import Sequence
from functools import partial

from harness.check import Check
from harness.expect import expect
from harness.suites.costs import (
    apis,
    groups,
    reads,
    share,
    small,
    streams,
    telemetry,
    tokens,
    waits,
)
from harness.suites.costs.catalogue import APIS
from harness.suites.costs.messages import schemas
from harness.toolchain import require

IN_CI = ("many-captures", "slow-pattern", "patterns-after-a-change", "large-static-rejoin")
"""The checks that compat-tests/run includes. Each must take under 10 s on a debug build."""

NEEDS = (partial(require, "prlimit"), schemas)
_CASES = {
    "many-captures": groups.many_captures,
    "slow-pattern": groups.slow_pattern,
    "patterns-after-a-change": groups.patterns_after_a_change,
    "large-joins": groups.large_joins,
    "large-static-rejoin": groups.large_static_rejoin,
    "share-members": share.full_group,
    "share-sessions": share.all_sessions,
    "share-partitions": share.all_memory,
    "records-in-flight": share.full_windows,
    "streams-members": streams.full_group,
    "streams-tasks": streams.all_memory,
    "streams-long-ids": streams.long_ids_in_assignments,
    "streams-task-offsets": streams.long_ids_in_offsets,
    "telemetry-series": telemetry.all_series,
    "many-subscriptions": telemetry.many_patterns,
    "many-tokens": tokens.all_tokens,
    "few-files": reads.more_partitions_than_files,
    "searches-by-time": reads.searches_in_a_large_batch,
    "steady-consumers": reads.steady_consumers,
    "waiting-consumers": reads.waiting_consumers,
    "small-container": small.small_container,
    "behind-stalled-frames": waits.behind_stalled_frames,
    "behind-deaf-clients": waits.behind_deaf_clients,
}


def select(names: Sequence[str]) -> list[Check]:
    """The checks with these names, or all. `apis/Fetch` narrows `apis` to one API."""
    parts = [f"apis/{api}" for api in APIS]
    for name in names:
        expect(name in (*_CASES, "apis", *parts), f"no check is named {name}: see --list")
    selected = [_check(name) for name in _CASES if not names or name in names]
    wanted = [api for api in APIS if not names or "apis" in names or f"apis/{api}" in names]
    if wanted:
        run = partial(apis.costliest_requests, wanted)
        listed = [f"costs/apis/{api}" for api in wanted]
        selected.append(Check("costs/apis", run, NEEDS, 7200, listed, ottla_only=True))
    return selected


def select_in_ci(names: Sequence[str]) -> list[Check]:
    """Selects checks for compat-tests/run, where the name `costs` means those in IN_CI."""
    wanted = [name.removeprefix("costs/") for name in names if name != "costs"]
    if "costs" in names:
        wanted += IN_CI
    return select(wanted) if wanted else []


def _check(name: str) -> Check:
    return Check(f"costs/{name}", _CASES[name], NEEDS, ottla_only=True)
