"""The suites. To add one, write a module with a `checks` function and name it in SUITES."""

from collections.abc import Callable, Sequence

from harness.check import Check
from harness.expect import expect
from harness.suites import (
    clients,
    cluster,
    commands,
    connect,
    container,
    costs,
    deploy,
    differential,
    disks,
    dump_log,
    faults,
    importing,
    integrity,
    log_dirs,
    monitoring,
    operations,
    overload,
    packages,
    queues,
    security,
    stand_ins,
    streams,
    tiering,
    tools,
    transactions,
)

Suite = Callable[[Sequence[str]], list[Check]]
"""Returns the checks that the given names select."""


def _fixed(*modules: Callable[[], list[Check]]) -> Suite:
    def selected(names: Sequence[str]) -> list[Check]:
        checks = [check for module in modules for check in module()]
        for name in names:
            expect(any(_selects(name, check) for check in checks), _unknown(name))
        return [check for check in checks if any(_selects(name, check) for name in names)]

    return selected


SUITES: dict[str, Suite] = {
    "clients": _fixed(clients.checks),
    "tools": _fixed(tools.checks, dump_log.checks),
    "exactly-once": _fixed(transactions.checks, streams.checks, connect.checks),
    "queues": _fixed(queues.checks),
    "cluster": _fixed(cluster.checks),
    "security": _fixed(security.checks),
    "commands": _fixed(commands.checks),
    "stand-ins": _fixed(stand_ins.checks),
    "importing": _fixed(importing.checks),
    "faults": _fixed(faults.checks),
    "disks": _fixed(disks.checks),
    "log-dirs": _fixed(log_dirs.checks),
    "integrity": _fixed(integrity.checks),
    "tiering": _fixed(tiering.checks),
    "overload": _fixed(overload.checks),
    "costs": costs.select_in_ci,
    "container": _fixed(container.checks),
    "deploy": _fixed(deploy.checks),
    "monitoring": _fixed(monitoring.checks),
    "operations": _fixed(operations.checks),
    "packages": _fixed(packages.checks),
    "differential": differential.select,
}


def select(names: Sequence[str]) -> list[Check]:
    """The checks that `names` select, or all of them if there are no names."""
    by_suite: dict[str, list[str]] = {}
    for name in names or list(SUITES):
        suite = name.partition("/")[0]
        expect(suite in SUITES, _unknown(name))
        by_suite.setdefault(suite, []).append(name)
    return [check for suite, wanted in by_suite.items() for check in SUITES[suite](wanted)]


def _selects(name: str, check: Check) -> bool:
    return f"{check.name}/".startswith(f"{name}/")


def _unknown(name: str) -> str:
    return f"no check is named {name}: see --list"
