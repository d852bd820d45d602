"""The command line of compat-tests/costs/run."""

import argparse
import sys
from functools import partial

from harness.check import Check
from harness.command import parser_for, run_selected
from harness.suites.costs import NEEDS, growth, select


def main() -> int:
    parser = parser_for(
        "Checks that a request's cost is bounded.",
        "such as few-files, apis/Fetch, growth or growth/joins (default: all but growth)",
    )
    parser.add_argument(
        "--sizes",
        type=_sizes,
        default=[1000, 10_000],
        metavar="N,N",
        help="the topics, partitions and members for growth (default: 1000,10000)",
    )
    options = parser.parse_intermixed_args()
    return run_selected(options, partial(_select, sizes=options.sizes))


def _select(names: list[str], sizes: list[int]) -> list[Check]:
    """Selects the named checks. The growth benchmark runs only if it is named."""
    names = [name.removeprefix("costs/") for name in names]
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


sys.exit(main())
