"""Kafka's command-line tools, run as an operator would, with their output checked."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from harness.broker import Broker
from harness.check import Check, Context
from harness.driver import Driver, Record, make_records, wait_for
from harness.expect import expect, expect_equal, expect_match
from harness.jvm import tool_options
from harness.matrix import JAVA


def checks() -> list[Check]:
    def check(run: Callable[[Context], None]) -> Check:
        return Check(f"tools/{run.__name__.replace('_', '-')}", run, [tool_options, JAVA.build])

    runs = (console, topics, configs, consumer_groups, offsets, log_dirs, features, transactions)
    return [check(run) for run in (*runs, perf_test)]


def console(context: Context) -> None:
    broker, topic = context.any_broker(), context.label
    text = "".join(f"line {number}\n" for number in range(100))
    context.tool(broker, "console-producer", "--topic", topic, stdin=text)
    flags = ("--topic", topic, "--from-beginning", "--max-messages", "100")
    lines = context.tool(broker, "console-consumer", *flags).splitlines()
    # The consumer also prints a notice about the group protocol.
    received = [line for line in lines if "KIP-848" not in line]
    expect_equal(received, text.splitlines(), "lines consumed")


def topics(context: Context) -> None:
    broker, topic = context.any_broker(), context.label
    tool = partial(context.tool, broker, "topics", "--topic", topic)
    created = tool("--create", "--partitions", "2", "--config", "retention.ms=86400000")
    expect_match(f"^Created topic {topic}", created)

    again = context.start_tool(
        "topics", "--bootstrap-server", broker.address, "--create", "--topic", topic
    )
    again.finish(status=1)
    expect_match("TopicExistsException", again.stderr)

    tool("--alter", "--partitions", "3")
    described = tool("--describe")
    summary = r"TopicId: \S{22}\s+PartitionCount: 3\s+ReplicationFactor: 1"
    expect_match(rf"^Topic: {topic}\s+{summary}\s+Configs: .*retention.ms=86400000", described)
    led = re.findall(r"Partition: (\d+)\s+Leader: 1\s+Replicas: 1\s+Isr: 1\b", described)
    expect_equal(led, ["0", "1", "2"], "partitions led by the broker")

    listed = partial(context.tool, broker, "topics", "--list")
    expect(topic in listed().split(), "the topic is not listed")
    tool("--delete")
    expect(topic not in listed().split(), "the deleted topic is still listed")


def configs(context: Context) -> None:
    broker, topic = context.any_broker(), context.label
    Driver(context, broker, JAVA).create(topic, 1)
    tool = partial(context.tool, broker, "configs", "--topic", topic)

    def overrides() -> dict[str, str]:
        return dict(re.findall(r"^ +(\S+)=(\S*) sensitive=", tool("--describe"), re.MULTILINE))

    tool("--alter", "--add-config", "retention.ms=7200000,cleanup.policy=[compact,delete]")
    wanted = {"retention.ms": "7200000", "cleanup.policy": "compact,delete"}
    expect_equal(overrides(), wanted, "settings of the topic")

    tool("--alter", "--delete-config", "retention.ms")
    everything = tool("--describe", "--all")
    expect_match(r"^ +retention\.ms=604800000 ", everything)
    expect_match(r"^ +cleanup\.policy=compact,delete .*DYNAMIC_TOPIC_CONFIG:", everything)

    of_broker = context.tool(broker, "configs", "--broker", "1", "--describe", "--all")
    expect_match(r"^ +num\.partitions=1 ", of_broker)


def consumer_groups(context: Context) -> None:
    broker, topic, group = context.any_broker(), context.label, f"{context.label}-group"
    driver, records = _fill(context, broker)
    tool = partial(context.tool, broker, "consumer-groups", "--group", group)
    listed = partial(context.tool, broker, "consumer-groups", "--list", "--state")

    def columns(output: str, count: int) -> list[list[str]]:
        """Returns the partition and the next `count` columns of each row about the topic."""
        rows = map(str.split, output.splitlines())
        return sorted(row[2 : 3 + count] for row in rows if row[:2] == [group, topic])

    member = driver.join(topic, group)
    wait_for([member], lambda: len(member.records()) == len(records), "every record")
    expect_match(rf"^{group} +Stable\b", listed())
    members = tool("--describe", "--members", "--verbose")
    expect_match(rf"^{group} +consumer-\S+ +/127\.0\.0\.1 +consumer-\S+ +2 .*{topic}:0,1", members)
    member.leave()

    when = datetime.fromtimestamp(records[4].timestamp / 1000, UTC)
    resets = (
        (["--to-earliest"], "0"),
        (["--to-datetime", when.strftime("%Y-%m-%dT%H:%M:%S.000Z")], "4"),
        (["--shift-by", "3"], "7"),
    )
    for flags, offset in resets:
        output = tool("--reset-offsets", "--topic", topic, "--execute", *flags)
        expect_equal(columns(output, 1), [["0", offset], ["1", offset]], f"offsets after {flags}")

    tool("--delete-offsets", "--topic", f"{topic}:1")
    expect_equal(columns(tool("--describe"), 3), [["0", "7", "10", "3"]], "offset, end and lag")

    expect_match("was successful", tool("--delete"))
    expect(group not in listed().split(), "the deleted group is still listed")


def offsets(context: Context) -> None:
    """Checks the get-offsets and delete-records tools."""
    broker, topic = context.any_broker(), context.label
    driver, records = _fill(context, broker)

    def expect_offsets(time: str, first: int, second: int) -> None:
        output = context.tool(broker, "get-offsets", "--topic", topic, "--time", time)
        expect_equal(output.split(), [f"{topic}:0:{first}", f"{topic}:1:{second}"], f"at {time}")

    expect_offsets("latest", 10, 10)
    expect_offsets("max-timestamp", 9, 9)
    expect_offsets(str(records[3].timestamp + 1), 4, 3)

    plan = context.logs / "delete.json"
    partitions = [{"topic": topic, "partition": 0, "offset": 6}]
    plan.write_text(json.dumps({"version": 1, "partitions": partitions}))
    deleted = context.tool(broker, "delete-records", "--offset-json-file", plan)
    expect_match(rf"^partition: {topic}-0\s+low_watermark: 6$", deleted)
    expect_offsets("earliest", 6, 0)
    left = driver.consume(topic, f"{topic}-group", len(records) - 6)
    expect_equal(sorted(left), records[6:], "records left")


def log_dirs(context: Context) -> None:
    broker, topic = context.any_broker(), context.label
    _fill(context, broker)
    output = context.tool(broker, "log-dirs", "--describe", "--topic-list", topic)
    (described,) = json.loads(output.splitlines()[-1])["brokers"]
    (folder,) = described["logDirs"]
    found = described["broker"], folder["logDir"], folder["error"]
    expect_equal(found, (1, str(broker.data), None), "broker, folder and error")
    on_disk = {
        name: sum(segment.stat().st_size for segment in (broker.data / name).glob("*.log"))
        for name in (f"{topic}-0", f"{topic}-1")
    }
    expect(all(on_disk.values()), f"a partition is empty on disk: {on_disk}")
    sizes = {each["partition"]: each["size"] for each in folder["partitions"]}
    expect_equal(sizes, on_disk, "partition sizes")


def features(context: Context) -> None:
    tool = partial(context.tool, context.any_broker(), "features")
    described = tool("describe")
    levels = {"metadata.version": r"4\.\d+-IV\d+", "transaction.version": "2", "group.version": "1"}
    for feature, level in levels.items():
        expect_match(rf"^Feature: {feature}\s.*FinalizedVersionLevel: {level}\s", described)
    dry_run = tool("downgrade", "--feature", "transaction.version=1", "--dry-run")
    expect_match("^transaction.version can be downgraded to 1", dry_run)


def transactions(context: Context) -> None:
    broker, source = context.any_broker(), context.label
    target, name = f"{source}-target", f"{source}-copier"
    driver, _ = _fill(context, broker, partitions=1)
    driver.create(target, 1)
    driver.copy(source, target, name, "abort", "commit")
    tool = partial(context.tool, broker, "transactions")

    producer_id = expect_match(rf"^{name}\s+1\s+(\d+)\s+CompleteCommit\b", tool("list"))[1]
    described = tool("describe", "--transactional-id", name)
    expect_match(rf"^1\s+{name}\s+{producer_id}\s+\d+\s+CompleteCommit\s+60000\s", described)
    producers = tool("describe-producers", "--topic", target, "--partition", "0")
    expect_match(rf"^{producer_id}\s.*\sNone\s*$", producers)


def perf_test(context: Context) -> None:
    broker, topic, count = context.any_broker(), context.label, "50000"
    load = ("--num-records", count, "--record-size", "200", "--throughput", "-1")
    produced = context.tool(broker, "producer-perf-test", "--topic", topic, *load)
    expect_match(f"^{count} records sent, .* 99.9th", produced)
    consumed = context.tool(broker, "consumer-perf-test", "--topic", topic, "--num-records", count)
    names, values = (line.split(", ") for line in consumed.splitlines()[-2:])
    result = dict(zip(names, values, strict=True))
    found = result["data.consumed.in.nMsg"], result["data.consumed.in.MB"]
    expect_equal(found, (count, f"{int(count) * 200 / 2**20:.4f}"), "records and MB consumed")


def _fill(context: Context, broker: Broker, partitions: int = 2) -> tuple[Driver, list[Record]]:
    """Creates a topic named after the check, with ten records in each partition."""
    driver, records = Driver(context, broker, JAVA), make_records(partitions, range(10))
    driver.create(context.label, partitions)
    driver.produce(context.label, records)
    return driver, records
