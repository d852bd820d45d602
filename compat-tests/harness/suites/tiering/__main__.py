"""The command line of compat-tests/tiering/run, which also has the slow checks."""

import random
import sys

from harness.check import Check
from harness.command import parser_for, run_selected
from harness.expect import expect
from harness.suites.tiering import checks, slow_checks


def main() -> int:
    parser = parser_for(
        "Checks tiered storage against SeaweedFS.", "such as faults or readers/times (default: all)"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=random.getrandbits(32),
        help="chooses the transactions, and the requests that the proxy spoils (default: random)",
    )
    return run_selected(parser.parse_args(), _select)


def _select(names: list[str]) -> list[Check]:
    known = [*checks(), *slow_checks()]
    selected = []
    for name in names:
        prefix = f"tiering/{name.removeprefix('tiering/')}/"
        found = [check for check in known if f"{check.name}/".startswith(prefix)]
        expect(bool(found), f"no check is named {name}: see --list")
        selected += found
    return selected or known


sys.exit(main())
