"""The command line of compat-tests/run."""

import random

from harness.command import add_broker_option, parser_for, run_selected
from harness.suites import select


def main() -> int:
    parser = parser_for(
        "Checks ottla with real clients and Apache Kafka.",
        "a suite, client or check, such as tools or clients/sarama (default: all)",
    )
    add_broker_option(parser)
    parser.add_argument(
        "--seed",
        type=int,
        default=random.getrandbits(32),
        help="chooses what exactly-once kills, and when (default: random)",
    )
    return run_selected(parser.parse_args(), select)
