"""The command line of compat-tests/cluster/run, which also has the slow checks."""

import argparse
import signal
import sys
from pathlib import Path

from harness.check import Check
from harness.expect import Failure, expect
from harness.runner import run_checks
from harness.suites.cluster.identity import all_checks
from harness.toolchain import ottla_binary


def main() -> int:
    options = _parse_arguments()
    # Unwind as on Ctrl-C, so that brokers and clients are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        checks = [check for name in options.names for check in _named(name)] or all_checks()
        if options.list:
            print("\n".join(check.name for check in checks))
            return 0
        ottla = (options.ottla or ottla_binary()).resolve()
        expect(ottla.is_file(), f"no ottla binary at {ottla}")
        return 1 if run_checks(checks, ottla, seed=0) else 0
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _named(name: str) -> list[Check]:
    prefix = f"cluster/{name.removeprefix('cluster/').rstrip('/')}/"
    checks = [check for check in all_checks() if f"{check.name}/".startswith(prefix)]
    expect(bool(checks), f"no check is named {name}: see --list")
    return checks


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compat-tests/cluster/run", description="Checks copied, restored and moved nodes."
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="copied, doubled, restored or moved (default: all)"
    )
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    return parser.parse_args()


sys.exit(main())
