"""The command line of compat-tests/costs/run."""

import argparse
import signal
import sys
from functools import partial
from pathlib import Path

from harness.check import Check
from harness.expect import Failure, expect
from harness.runner import run_checks
from harness.suites.costs import NEEDS, growth, select
from harness.toolchain import ottla_binary


def main() -> int:
    options = _parse_arguments()
    # Unwind as on Ctrl-C, so that brokers and clients are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        checks = _select([name.removeprefix("costs/") for name in options.names], options.sizes)
        if options.list:
            print("\n".join(name for check in checks for name in check.parts or [check.name]))
            return 0
        ottla = (options.ottla or ottla_binary()).resolve()
        expect(ottla.is_file(), f"no ottla binary at {ottla}")
        failed = run_checks(checks, ottla, seed=0)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


def _select(names: list[str], sizes: list[int]) -> list[Check]:
    """The benchmark runs only if it is named."""
    parts = [part for part in growth.PARTS if "growth" in names or f"growth/{part}" in names]
    others = [name for name in names if name not in ("growth", *(f"growth/{it}" for it in parts))]
    checks = select(others) if others or not parts else []
    if parts:
        run = partial(growth.benchmark, parts, sizes)
        listed = [f"costs/growth/{part}" for part in parts]
        checks.append(Check("costs/growth", run, NEEDS, 7200, listed, ottla_only=True))
    return checks


def _sizes(text: str) -> list[int]:
    sizes = [int(size) for size in text.split(",")]
    if len(sizes) < 2 or sizes[0] < 3 or sizes != sorted(set(sizes)):
        raise argparse.ArgumentTypeError("give two or more rising sizes, from 3 up")
    return sizes


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compat-tests/costs/run", description="Checks that a request's cost is bounded."
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="such as few-files, apis/Fetch, growth or growth/joins (default: all but growth)",
    )
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    parser.add_argument(
        "--sizes",
        type=_sizes,
        default=[1000, 10_000],
        metavar="N,N",
        help="the topics, partitions and members for growth (default: 1000,10000)",
    )
    return parser.parse_intermixed_args()


sys.exit(main())
