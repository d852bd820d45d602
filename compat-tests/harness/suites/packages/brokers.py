"""What the modules for Python and for Node.js both promise of a test broker."""

import json
import signal
from collections.abc import Mapping

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.process import Process, wait_while_running
from harness.suites.packages import traffic
from harness.suites.packages.projects import Project, temporary
from harness.suites.packages.watched import broker_of
from harness.toolchain import call

MAX_KIB_WHEN_NEW = 100
MAX_KIB_AFTER_A_TEST = 2048
# Each of these would stop the broker's start, or change what the check sees.
AMBIENT_VARIABLES = {
    "KAFKA_LOG_RETENTION_MS": "never",
    "KAFKA_CFG_NODE_ID": "none",
    "OTTLA_CREATE_TOPICS": "ambient",
    "CLUSTER_ID": "AmbientAmbientAmbientA",
}


def stops_and_cleans_up(context: Context, project: Project) -> None:
    """Also shows that two brokers can run at once."""
    holders = [_hold(context, project), _hold(context, project)]
    expect_equal(len({_address(holder) for holder in holders}), 2, "the number of addresses")
    expect_equal(len(list(temporary(context).glob("ottla-*"))), 2, "the number of directories")
    for holder in holders:
        with broker_of(holder) as broker:
            holder.finish("stop")
            expect(broker.has_exited, "the broker still runs")
        expect_match("stopped, with everything synced", holder.stdout)
        expect_equal(holder.stderr, "", "the warnings of the test process")
    expect_no_directory(context)


def ends_with_the_test_process(context: Context, project: Project) -> None:
    holder = _hold(context, project)
    _address(holder)
    with broker_of(holder) as broker:
        holder.finish()
        wait_until(lambda: broker.has_exited, "the broker to exit", seconds=30)
    expect_no_directory(context)


def ends_with_a_killed_test_process(context: Context, project: Project) -> None:
    holder = _hold(context, project)
    _address(holder)
    with broker_of(holder) as broker:
        holder.send_signal(signal.SIGKILL)
        wait_until(lambda: broker.has_exited, "the broker to exit", seconds=30)
    [log] = temporary(context).glob("ottla-*/log")
    expect_match("stopped, with everything synced", log.read_text())


def reports_a_crash(context: Context, project: Project) -> None:
    holder = _hold(context, project)
    _address(holder)
    with broker_of(holder) as broker:
        broker.kill()
        holder.finish("stop", status=1)
    expect_match(r"ottla did not stop cleanly \((signal 9|SIGKILL)\):\n.* INFO ", holder.stderr)
    expect_no_directory(context)


def reports_a_bad_setting(context: Context, project: Project) -> None:
    program = context.processes.start(
        "check", [context.ottla, "config", "check", "--set=num.partitions=many"]
    )
    program.finish(status=2)
    expect_match("num.partitions", program.stderr)

    holder = _hold(context, project, {"num.partitions": "many"})
    holder.finish(status=1)
    message = f"ottla did not start (exit status 2):\n{program.stderr}"
    expect(message in holder.stderr, f"the error lacks {message!r}")
    expect_no_directory(context)


def takes_only_the_settings_of_the_test(context: Context, project: Project) -> None:
    """Settings of each type count and override the defaults, and the environment does not count."""
    data = context.scratch / "own-data"
    settings = {
        "log.dirs": str(data),
        "logging.format": "json",
        "num.partitions": 2,
        "logging.audit.enable": False,
    }
    holder = _hold(context, project, settings, AMBIENT_VARIABLES)
    call([context.ottla, "topic", "create", "own", "-b", _address(holder)])
    holder.finish("stop")
    partitions = sorted(path.name for path in data.glob("*-[0-9]"))
    expect_equal(partitions, ["own-0", "own-1"], "the partitions that were kept")
    expect("audit" not in holder.stdout, "the broker wrote an audit line")
    expect_no_directory(context)


def takes_little_disk(context: Context, project: Project) -> None:
    def kibibytes() -> int:
        return int(call(["du", "-sk", *temporary(context).glob("ottla-*")]).split()[0])

    holder = _hold(context, project)
    address = _address(holder)
    when_new = kibibytes()
    traffic.run(context, address)
    after_a_test = kibibytes()
    print(f"     {when_new} KiB when new, and {after_a_test} KiB after a test", flush=True)
    expect(when_new <= MAX_KIB_WHEN_NEW, f"a new broker takes {when_new} KiB")
    expect(after_a_test <= MAX_KIB_AFTER_A_TEST, f"the broker takes {after_a_test} KiB")
    holder.finish("stop")


def expect_no_directory(context: Context) -> None:
    expect_equal(list(temporary(context).glob("ottla-*")), [], "the directories left behind")


def _hold(
    context: Context,
    project: Project,
    settings: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
) -> Process:
    command = [*project.hold_broker, json.dumps(settings or {})]
    return project.start(context, "hold-broker", command, env)


def _address(holder: Process) -> str:
    """Waits until the broker is ready."""
    wait_while_running([holder], lambda: bool(holder.lines()), "the broker's address")
    return expect_match(r"^127\.0\.0\.1:\d+$", holder.lines()[0])[0]
