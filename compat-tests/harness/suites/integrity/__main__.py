"""The command line of compat-tests/integrity/run, which also has the slow checks."""

import sys

from harness.check import Check
from harness.command import add_broker_option, parser_for, run_selected
from harness.expect import expect
from harness.suites.integrity import checks, slow_checks


def main() -> int:
    parser = parser_for(
        "Checks that nothing wrong is stored, served or let in.", "such as absence (default: all)"
    )
    add_broker_option(parser)
    return run_selected(parser.parse_args(), _select)


def _select(names: list[str]) -> list[Check]:
    known = [*checks(), *slow_checks()]
    selected = []
    for name in names:
        found = [check for check in known if f"{check.name}/".startswith(f"integrity/{name}/")]
        expect(bool(found), f"no check is named integrity/{name}")
        selected += found
    return selected or known


sys.exit(main())
