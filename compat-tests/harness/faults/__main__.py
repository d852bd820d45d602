"""The command line of compat-tests/faults/run, for the long runs and the failover benchmark."""

import argparse
import random
import signal
import sys
from pathlib import Path

from harness.expect import Failure, expect
from harness.faults import failover, false_alarms, trial
from harness.runner import run_checks
from harness.toolchain import ottla_binary

# A soak test is limited in length because the checker holds every record in memory.
MAX_MINUTES = 120


def main() -> int:
    options = _parse_arguments()
    # Treat SIGTERM like Ctrl-C, so that processes are stopped and network namespaces deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.command == "soak":
            expect(1 <= options.minutes <= MAX_MINUTES, f"--minutes takes 1 to {MAX_MINUTES}")
            check = trial.soak(options.minutes)
        elif options.command == "false-alarms":
            expect(options.minutes >= 1, "--minutes takes 1 or more")
            expect(options.broker == "ottla", "Kafka adds to its metadata log even when idle")
            check = false_alarms.check(options.minutes)
        else:
            expect(options.rounds >= 1, "--rounds takes 1 or more")
            chosen = [f for f in failover.FAULTS if not options.fault or f.name in options.fault]
            check = failover.benchmark(options.rounds, chosen)
        ottla: Path | None = None
        if options.broker == "ottla":
            ottla = (options.ottla or ottla_binary()).resolve()
            expect(ottla.is_file(), f"no ottla binary at {ottla}")
        print(f"seed {options.seed}", flush=True)
        return run_checks([check], ottla, options.seed)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--broker", choices=["ottla", "kafka"], default="ottla")
    common.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: cargo build --release)"
    )
    common.add_argument(
        "--seed", type=int, default=random.getrandbits(32), help="chooses faults and victims"
    )
    parser = argparse.ArgumentParser(prog="compat-tests/faults/run")
    commands = parser.add_subparsers(dest="command", required=True)
    soak = commands.add_parser("soak", parents=[common], help="a long run of faults/history")
    soak.add_argument("--minutes", type=int, default=30, help="of faults (default: 30)")
    timing = commands.add_parser("failover", parents=[common], help="time until writes resume")
    timing.add_argument("--rounds", type=int, default=5, help="of every case (default: 5)")
    names = [fault.name for fault in failover.FAULTS]
    timing.add_argument("--fault", choices=names, action="append", help="only this (repeatable)")
    busy = commands.add_parser("false-alarms", parents=[common], help="load on busy processors")
    busy.add_argument("--minutes", type=int, default=30, help="of load (default: 30)")
    return parser.parse_args()


sys.exit(main())
