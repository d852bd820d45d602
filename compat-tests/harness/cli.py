"""The command line of compat-tests/run."""

import argparse
import random
import signal
import sys
from pathlib import Path

from harness.check import Check
from harness.expect import Failure, expect
from harness.runner import run_checks
from harness.suites import select
from harness.toolchain import ottla_binary


def main() -> int:
    options = _parse_arguments()
    # Unwind as on Ctrl-C, so that brokers and clients are ended.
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


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Checks ottla with real clients and Apache Kafka.")
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a suite, client or check, such as tools or clients/sarama (default: all)",
    )
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.add_argument(
        "--broker",
        choices=["ottla", "kafka"],
        default="ottla",
        help="the broker to test; kafka shows that the checks themselves are right",
    )
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=random.getrandbits(32),
        help="chooses what exactly-once kills, and when (default: random)",
    )
    return parser.parse_args()
