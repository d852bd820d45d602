"""Rewrites the output of Kafka's tools where the stand-ins differ on purpose.

docs/kafka-tools.md lists these differences. Those of a single command are marked in its table.
"""

import re

_REWRITES = (
    # Kafka prints these warnings to standard output, where they mix with the results.
    (r"^(Warning:|Option) --\S+ (is|has been) deprecated .*\n", ""),
    (r"^WARNING: Due to limitations in metric names, .*\n", ""),
    # kafka-broker-api-versions leaves out what the broker lacks.
    (r",\n\t\w+\(\d+\): UNSUPPORTED", ""),
    # Kafka's tool prints the broker's message here, and the stand-in the one that Kafka would send.
    (r"(?<=GroupIdNotFoundException: )GroupIdNotFound$", "Group missing not found."),
    # ottla has no metadata.version of Kafka's to name.
    (r"^Bootstrap metadata: .*\n", ""),
    (
        r"^Formatting .* directory (\S+) with metadata\.version \S+$",
        r"Formatting metadata directory \1 for ottla.",
    ),
)


def as_ottla_prints(tool: str, output: str) -> str:
    for pattern, replacement in _REWRITES:
        output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    if tool == "get-offsets":
        # Kafka sorts partitions as text, so that 10 comes before 2.
        return "".join(sorted(output.splitlines(keepends=True), key=_topic_and_partition))
    return output


def _topic_and_partition(line: str) -> tuple[str, int]:
    topic, partition, _ = line.split(":")
    return topic, int(partition)
