"""kafka-consumer-groups, on groups that are empty and on groups of each protocol with a member.

A share group is beside them, which the tool leaves out.
"""

from harness.check import Context
from harness.process import Process, wait_while_running
from harness.suites.commands.program import Program
from harness.suites.stand_ins.comparison import Case, Comparison, Target, comparing
from harness.suites.stand_ins.twins import twin_brokers

_LONG_NAME = "group-whose-name-is-wider-than-its-column"
_TOPICS = "--create --topic t\n--create --topic wide --partitions 2"
_COMMITS = f"""
    --reset-offsets --group idle --topic t --to-offset 3 --execute
    --reset-offsets --group spare --topic t --to-offset 1 --execute
    --reset-offsets --group {_LONG_NAME} --topic t --topic wide --to-latest --execute
"""
_READS = """
    --list
    --list --state
    --list --state stable --type
    --list --state unknown => fails
    --describe --group idle
    --describe --group idle --state
    --describe --group idle --members
    --describe --group classic
    --describe --group classic --members
    --describe --group modern --members
    --describe --all-groups
    --describe --all-groups --state
    --describe --group missing
    --describe => fails
"""
_CHANGES = f"""
    --reset-offsets --group idle --topic t --to-earliest
    --reset-offsets --group idle --all-topics --to-latest --dry-run
    --reset-offsets --group idle --topic t:0 --shift-by -1 --execute
    --reset-offsets --group idle --topic t --to-offset 99 --dry-run
    --reset-offsets --group idle --topic t --to-datetime 2001-01-01T00:00:00.000 --dry-run
    --reset-offsets --group idle --topic t --by-duration PT1H --dry-run
    --reset-offsets --group new --topic wide --topic t --to-current --execute
    --reset-offsets --group {_LONG_NAME} --all-topics --to-earliest --execute
    --reset-offsets --group classic --topic t --to-earliest --execute
    --reset-offsets --group idle --topic t --dry-run => fails
    --reset-offsets --group idle --to-earliest --execute => fails
    --delete --group spare
    --delete --group classic
    --delete --group missing
"""


def consumer_groups(context: Context) -> None:
    twins = twin_brokers(context)
    with comparing(context) as comparison:
        comparison.prepare("topics", twins, _TOPICS)
        comparison.prepare("console-producer", twins, r"--topic t <<< 1\n2\n3\n4\n")
        comparison.prepare("consumer-groups", twins, _COMMITS)
        for twin in twins:
            share_group = ("workers", "--share", "--topic", "t", "--to", "beginning", "--execute")
            Program(context, "-b", twin["server"]).run("group", "reset", *share_group)
        members = [_join(comparison, twin, "classic", "classic") for twin in twins]
        modern = _join(comparison, twins[0], "modern", "consumer")
        comparison.reads("consumer-groups", twins[0], _READS)
        comparison.changes("consumer-groups", twins, _CHANGES)
        for member in [*members, modern]:
            member.terminate()
        comparison.prepare("consumer-groups", twins[:1], "--delete --group modern")
        comparison.same_state("consumer-groups", twins, "--describe --all-groups")


def _join(comparison: Comparison, broker: Target, group: str, protocol: str) -> Process:
    """Starts a Java consumer of both topics, and waits until it has committed the last record."""
    settings = f"group.protocol={protocol}", "auto.commit.interval.ms=100"
    options = " ".join(f"--command-property {setting}" for setting in settings)
    consume = Case(
        "console-consumer", f"--include 't|wide' --from-beginning --group {group} {options}"
    )
    member = comparison.start_kafkas(consume, broker)

    def has_committed() -> bool:
        describe = Case("consumer-groups", f"--describe --group {group}")
        process = comparison.start_ours(describe, broker)
        process.exit_status()
        return [group, "t", "0", "4"] in (line.split()[:4] for line in process.lines())

    wait_while_running([member], lambda: len(member.lines()) == 4, f"{group} to read")
    wait_while_running([member], has_committed, f"{group} to commit")
    return member
