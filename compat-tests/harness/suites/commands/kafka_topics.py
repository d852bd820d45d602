"""ottla, when run under the name kafka-topics.sh, is compared with Kafka's own tool."""

import re

from harness.expect import expect, expect_equal, wait_until
from harness.suites.commands.site import Site


def prints_as_kafka_does(site: Site) -> None:
    context, topic = site.context, site.name
    link = context.scratch / "kafka-topics.sh"
    link.symlink_to(context.ottla)

    def ours(*args: str, status: int = 0) -> str:
        command = [str(link), "--bootstrap-server", site.node.address, *args]
        process = context.processes.start("kafka-topics", command)
        process.finish(status=status)
        return process.stdout

    create = ["--create", "--topic", topic, "--partitions", "2", "--replication-factor", "1"]
    create += ["--config", "retention.ms=86400000", "--config", "cleanup.policy=compact"]
    expect_equal(ours(*create), f"Created topic {topic}.\n", "the creation")
    site.wait_for_topic(topic)
    expect_equal(ours(*create, "--if-not-exists"), "", "a creation if it does not exist")
    exists = f"Error while executing topic command : Topic '{topic}' already exists.\n"
    expect_equal(ours(*create, status=1), exists, "the words that set-up scripts search for")

    for args in (["--list"], ["--describe", "--topic", topic]):
        theirs = context.tool(site.node, "topics", *args)
        expect_equal(_ordered(ours(*args)), _ordered(theirs), f"the output of {args}")
    expect("__" not in ours("--list", "--exclude-internal"), "internal topics are listed")

    expect_equal(ours("--delete", "--topic", topic), "", "the deletion")
    wait_until(lambda: topic not in ours("--list").split(), "the topic to go")
    ours("--describe", "--topic", topic, status=1)
    ours("--delete", "--topic", topic, status=1)
    ours("--delete", "--topic", topic, "--if-exists")


def _ordered(output: str) -> str:
    """Sorts each topic's configs, which Kafka's tool prints in hash table order."""
    return re.sub("(?<=Configs: ).*", lambda match: ",".join(sorted(match[0].split(","))), output)
