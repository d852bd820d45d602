"""The command line of compat-tests/integrity/run, which adds the checks that CI leaves out."""

import argparse
import signal
import sys
from pathlib import Path

from harness.check import Check
from harness.expect import Failure, expect
from harness.runner import run_checks
from harness.suites.integrity import checks, slow_checks
from harness.toolchain import ottla_binary


def main() -> int:
    options = _parse_arguments()
    # Unwind as on Ctrl-C, so that brokers and clients are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        selected = _select(options.names)
        ottla: Path | None = None
        if options.broker == "kafka":
            selected = [check for check in selected if not check.ottla_only]
            expect(bool(selected), "none of these checks can run against Kafka")
        else:
            ottla = (options.ottla or ottla_binary()).resolve()
            expect(ottla.is_file(), f"no ottla binary at {ottla}")
        failed = run_checks(selected, ottla, seed=0)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(f"{len(selected) - failed} passed, {failed} failed")
    return 1 if failed else 0


def _select(names: list[str]) -> list[Check]:
    known = [*checks(), *slow_checks()]
    selected = []
    for name in names:
        found = [check for check in known if f"{check.name}/".startswith(f"integrity/{name}/")]
        expect(bool(found), f"no check is named integrity/{name}")
        selected += found
    return selected or known


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compat-tests/integrity/run")
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as absence (default: all)")
    parser.add_argument(
        "--broker",
        choices=["ottla", "kafka"],
        default="ottla",
        help="kafka leaves out the checks that apply only to ottla",
    )
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    return parser.parse_args()


sys.exit(main())
