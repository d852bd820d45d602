"""compat-tests/franz-go/run: the tests of franz-go's kgo package, against one node and three."""

import argparse
import json
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from harness.broker import Broker, free_port
from harness.check import Check, Context
from harness.cluster import NodeSpec
from harness.expect import Failure, expect, wait_until
from harness.login import SCRAM_256, jaas
from harness.paths import CLIENTS
from harness.runner import run_checks
from harness.toolchain import call, ottla_binary

GO_TEST = ("go", "-C", CLIENTS, "test", "github.com/twmb/franz-go/pkg/kgo")
"""The command that runs franz-go's tests. clients/go.mod pins the version of franz-go."""
SECONDS = 900
USER, PASSWORD = "franz", "franz-password"
SETTINGS = {
    "listener.security.protocol.map": (
        "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
    ),
    "sasl.enabled.mechanisms": SCRAM_256,
    "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": jaas(
        SCRAM_256, **{f"user_{USER}": PASSWORD}
    ),
}
"""The SCRAM tests use a second, SASL listener. All other tests use the first, in plain text."""
LISTENERS = ("PLAINTEXT", "SASL_PLAINTEXT")
MESSAGE = re.compile(r" +\w+_test\.go:\d+: ")
"""Matches a test's own messages, as opposed to the log lines of its clients."""
CLEANING_UP = re.compile(r": deleting (topic|group) |: unable to delete | completed in ")


@dataclass
class Result:
    """The outcome of a test or a subtest."""

    verdict: str = "unfinished"
    """One of unfinished, pass, fail and skip."""
    message: str = "no message"
    """The last message that the test logged, other than those about cleaning up."""


def one_node(context: Context) -> list[Broker]:
    listeners = ",".join(f"{name}://127.0.0.1:{free_port()}" for name in LISTENERS)
    return [context.broker({**SETTINGS, "listeners": listeners})]


def three_nodes(context: Context) -> list[Broker]:
    return [*context.cluster([NodeSpec(listeners=LISTENERS)] * 3, SETTINGS).nodes]


LAYOUTS = {"one-node": one_node, "three-nodes": three_nodes}


@cache
def wanted_tests() -> list[str]:
    """Fetches and builds the tests, and names them."""
    listing = call([*GO_TEST, "-list=."]).splitlines()
    return [line for line in listing if line.startswith(("Test", "Fuzz", "Example"))]


def run_tests(layout: str, context: Context) -> None:
    brokers = LAYOUTS[layout](context)
    env = {
        "KGO_SEEDS": ",".join(broker.address for broker in brokers),
        "KGO_TEST_RF": str(len(brokers)),
        "KGO_TEST_SCRAM": f"{USER}:{PASSWORD}",
        "KGO_TEST_SCRAM_SEEDS": ",".join(map(_scram_address, brokers)),
    }
    flags = ["-json", "-count=1", f"-timeout={SECONDS}s"]
    go = context.processes.start("go-test", [*GO_TEST, *flags], env)
    processes = [go, *(broker.process for broker in brokers)]
    wait_until(lambda: not all(each.running for each in processes), "the tests", SECONDS + 60)
    go.kill()
    results = read_results(go.lines(), wanted_tests())
    print(report(layout, results), flush=True)
    for broker in brokers:
        broker.process.expect_running()
    verdicts = {result.verdict for result in results.values()}
    expect(verdicts <= {"pass", "skip"}, "some tests failed or did not finish")
    expect("pass" in verdicts, "no test ran")
    expect(go.exit_status() == 0, "go test failed outside any test")


def _scram_address(broker: Broker) -> str:
    listeners = dict(each.split("://") for each in broker.settings["listeners"].split(","))
    return listeners["SASL_PLAINTEXT"]


def read_results(events: Sequence[str], wanted: Sequence[str]) -> dict[str, Result]:
    """Reads the lines of `go test -json`. A panic or a timeout leaves tests unfinished."""
    results = defaultdict(Result, {name: Result() for name in wanted})
    for event in map(json.loads, events):
        if "Test" not in event:
            continue
        result, output = results[event["Test"]], event.get("Output", "")
        if event["Action"] in ("pass", "fail", "skip"):
            # After a stale commit, franz-go's group test passes without checking its records. Count
            # that as skipped.
            unchecked = event["Action"] == "pass" and "skipping validation" in result.message
            result.verdict = "skip" if unchecked else event["Action"]
        elif MESSAGE.match(output) and not CLEANING_UP.search(output):
            result.message = output.strip()[:240]
    return results


def report(layout: str, results: dict[str, Result]) -> str:
    def having(*verdicts: str) -> list[str]:
        return sorted(name for name, result in results.items() if result.verdict in verdicts)

    def count(names: list[str], what: str) -> str:
        subtests = sum("/" in name for name in names)
        return f"{len(names) - subtests} {what}" + (f" (and {subtests} subtests)" * bool(subtests))

    passed, failed, skipped = having("pass"), having("fail", "unfinished"), having("skip")
    counts = [count(passed, "passed"), count(failed, "failed"), count(skipped, "self-skipped")]
    return "\n".join(
        [
            f"{layout}: {', '.join(counts)}",
            *(f"  skipped {name}: {results[name].message}" for name in skipped),
            *(f"  failed {name}: {results[name].message}" for name in having("fail")),
            *(f"  failed {name}: did not finish" for name in having("unfinished")),
        ]
    )


def main() -> int:
    options = _parse_arguments()
    # Treat SIGTERM like Ctrl-C, so that brokers and tests are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    checks = [
        Check(f"franz-go/{layout}", partial(run_tests, layout), [wanted_tests], SECONDS + 300)
        for layout in LAYOUTS
        if options.layout in (None, layout)
    ]
    try:
        ottla = (options.ottla or ottla_binary()).resolve()
        expect(ottla.is_file(), f"no ottla binary at {ottla}")
        return 1 if run_checks(checks, ottla, seed=0) else 0
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compat-tests/franz-go/run",
        description="Runs franz-go's own tests against ottla.",
        epilog="franz-go's variables, such as KGO_TEST_RECORDS and KGO_LOG_LEVEL, are passed on.",
    )
    parser.add_argument("layout", nargs="?", choices=list(LAYOUTS), help="(default: both)")
    parser.add_argument(
        "--ottla", type=Path, metavar="PATH", help="the binary (default: a static release build)"
    )
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
