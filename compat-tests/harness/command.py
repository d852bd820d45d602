"""What the commands that run checks have in common."""

import argparse
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from harness.check import Check
from harness.expect import Failure, expect
from harness.runner import run_checks
from harness.toolchain import ottla_binary


def parser_for(description: str, examples: str) -> argparse.ArgumentParser:
    """Returns a parser for names of checks, `--list` and `--ottla`.

    A command may add `--broker` and `--seed`.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=examples)
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    parser.set_defaults(broker="ottla", seed=0)
    return parser


def add_broker_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--broker",
        choices=["ottla", "kafka"],
        default="ottla",
        help="the broker to test; kafka shows that the checks themselves are right",
    )


def run_selected(options: argparse.Namespace, select: Callable[[list[str]], list[Check]]) -> int:
    """Runs or lists the checks that the command line selects, and returns the exit status."""
    # Treat SIGTERM like Ctrl-C, so that brokers and clients are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        checks = select([name.rstrip("/") for name in options.names])
        if options.broker == "kafka":
            checks = _for_kafka(checks)
        if options.list:
            print("\n".join(name for check in checks for name in check.parts or [check.name]))
            return 0
        ottla: Path | None = None
        if options.broker == "ottla":
            ottla = (options.ottla or ottla_binary()).resolve()
            expect(ottla.is_file(), f"no ottla binary at {ottla}")
        print(f"seed {options.seed}", flush=True)
        failed = run_checks(checks, ottla, options.seed)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(f"{len(checks) - failed} passed, {failed} failed")
    return 1 if failed else 0


def _for_kafka(checks: list[Check]) -> list[Check]:
    for check in checks:
        if check.ottla_only:
            print(f"left out: {check.name} applies only to ottla", file=sys.stderr)
    kept = [check for check in checks if not check.ottla_only]
    expect(bool(kept), "none of these checks can run against Kafka")
    return kept
