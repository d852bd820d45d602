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
    # ottla has no metadata.version of Kafka's to name.
    (r"^Bootstrap metadata: .*\n", ""),
    (
        r"^Formatting .* directory (\S+) with metadata\.version \S+$",
        r"Formatting metadata directory \1 for ottla.",
    ),
)


def as_ottla_prints(output: str) -> str:
    for pattern, replacement in _REWRITES:
        output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    return output
