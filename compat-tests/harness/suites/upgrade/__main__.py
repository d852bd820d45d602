"""The command line of compat-tests/upgrade/run."""

import argparse
import signal
import sys
from functools import partial
from pathlib import Path

from harness.check import Check
from harness.expect import Failure, expect
from harness.matrix import JAVA, LIBRDKAFKA
from harness.runner import run_checks
from harness.suites.costs.messages import schemas
from harness.suites.upgrade import features, fixture, levels
from harness.suites.upgrade.releases import Release, releases
from harness.suites.upgrade.roll import roll
from harness.suites.upgrade.traffic import build_transactor
from harness.toolchain import ottla_binary, require

ROLL_SECONDS = 1800


def main() -> int:
    options = _parse_arguments()
    # Treat SIGTERM like Ctrl-C, so that brokers and clients are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        released = releases(dict(options.released))
        if options.write_fixture:
            return _write_fixture(released[-1])
        checks = _select(_checks(released), options.names)
        ottla = (options.ottla or ottla_binary()).resolve()
        expect(ottla.is_file(), f"no ottla binary at {ottla}")
        # Build the releases now, because a build can exceed the runner's time limit for `needs`.
        for release in released:
            if any(check.name.endswith(f"/{release.commit}") for check in checks):
                expect(release.program() != ottla, f"{ottla} is the release itself")
        return 1 if run_checks(checks, ottla, seed=0) else 0
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _checks(released: list[Release]) -> list[Check]:
    checks = [Check("upgrade/new-cluster", levels.new_cluster)]
    for number, release in {each.format: each for each in released}.items():
        read = partial(fixture.read, release)
        checks.append(Check(f"upgrade/fixture/format-{number}", read, [LIBRDKAFKA.build]))
    needs = partial(require, "kcat"), LIBRDKAFKA.build, JAVA.build, build_transactor
    for release in released:
        name = f"upgrade/roll/{release.commit}"
        checks.append(Check(name, partial(roll, release), needs, ROLL_SECONDS))
        if release.format < features.LEVEL:
            run = partial(features.held_back_until_the_upgrade, release)
            checks.append(Check(f"upgrade/features/{release.commit}", run, [schemas], 400))
    return checks


def _select(checks: list[Check], names: list[str]) -> list[Check]:
    selected = [] if names else checks
    for name in names:
        found = [check for check in checks if f"{check.name}/".startswith(f"upgrade/{name}/")]
        expect(bool(found), f"no check is named upgrade/{name}")
        selected += found
    return selected


def _write_fixture(release: Release) -> int:
    needs = fixture.libfaketime, LIBRDKAFKA.build
    check = Check("upgrade/write-fixture", partial(fixture.write, release), needs)
    return run_checks([check], release.program(), seed=0)


def _prebuilt(argument: str) -> tuple[str, Path]:
    commit, _, path = argument.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"{argument} is not COMMIT=PATH")
    return commit, Path(path).resolve()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compat-tests/upgrade/run", description="Checks the upgrade from each release."
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="new-cluster, fixture, roll or features (default: all)",
    )
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    parser.add_argument(
        "--released",
        type=_prebuilt,
        action="append",
        default=[],
        metavar="COMMIT=PATH",
        help="a release's binary; may be repeated (default: built from the commit)",
    )
    parser.add_argument(
        "--write-fixture",
        action="store_true",
        help="have the last release write its fixture into tests/fixtures, and check nothing else",
    )
    return parser.parse_args()


sys.exit(main())
