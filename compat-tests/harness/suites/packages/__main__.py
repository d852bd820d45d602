"""The command line of release/check, which tests the files of a real release."""

import argparse
import platform
import sys
from functools import partial
from pathlib import Path

from harness.check import Check
from harness.command import run_selected
from harness.expect import Failure, expect
from harness.suites.packages import checks_of, release
from harness.suites.packages.files import Dist


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="release/check", description="Installs and tests the files that release/build wrote."
    )
    parser.add_argument("dist", type=Path, metavar="DIST", help="the directory with the files")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="such as python or aarch64/tls (default: all)"
    )
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.set_defaults(broker="ottla", seed=0)
    options = parser.parse_args()
    dist = Dist(options.dist.resolve())
    try:
        options.ottla = dist.program(platform.machine())
    except Failure as failure:
        parser.error(str(failure))
    return run_selected(options, partial(_select, dist))


def _select(dist: Dist, names: list[str]) -> list[Check]:
    known = [*checks_of(lambda _: dist), *release.checks(dist)]
    selected = []
    for name in names:
        found = [check for check in known if f"{check.name}/".startswith(f"packages/{name}/")]
        expect(bool(found), f"no check is named packages/{name}")
        selected += found
    return selected or known


sys.exit(main())
