"""The command line of compat-tests/importing/run, for what is too long for the default run."""

import argparse
import signal
import sys
from pathlib import Path

from harness.expect import Failure, expect
from harness.runner import run_checks
from harness.suites.importing import benchmark, variants
from harness.toolchain import ottla_binary


def main() -> int:
    options = _parse_arguments()
    # Treat SIGTERM like Ctrl-C, so that brokers and clients are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.command == "variants":
            wanted = f"importing/{options.name}"
            checks = [check for check in variants() if not options.name or check.name == wanted]
        else:
            expect(options.gigabytes > 0 and options.rounds > 0, "sizes and counts are above 0")
            checks = [benchmark.check(options.gigabytes, options.rounds)]
        ottla = (options.ottla or ottla_binary()).resolve()
        expect(ottla.is_file(), f"no ottla binary at {ottla}")
        return 1 if run_checks(checks, ottla, seed=0) else 0
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    parser = argparse.ArgumentParser(prog="compat-tests/importing/run")
    commands = parser.add_subparsers(dest="command", required=True)
    others = commands.add_parser("variants", parents=[common], help="other releases and layouts")
    names = [check.name.partition("/")[2] for check in variants()]
    others.add_argument("name", nargs="?", choices=names, help="one of them (default: all)")
    timing = commands.add_parser("benchmark", parents=[common], help="against cp -r and sync")
    timing.add_argument("--gigabytes", type=float, default=5, help="of records (default: 5)")
    timing.add_argument("--rounds", type=int, default=3, help="of all four cases (default: 3)")
    return parser.parse_args()


sys.exit(main())
