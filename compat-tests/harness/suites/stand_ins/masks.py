"""Removes from a tool's output what would also differ between two runs of Kafka's own tool.

That is stack traces, times, random ids, and the order in which Java walks a hash table.
"""

import re
from collections.abc import Callable

_STACK_TRACE = re.compile(r"^(?:Caused by: )?[\w.$]+(?:: .*)?\n(?:\t(?:at|\.\.\.) .*\n)+\n?", re.M)
_DIFFERS_BETWEEN_TWINS = re.compile(
    r"(?<=TopicId: )\S+|(?<=CreateTime:)\d+|(?<=directory.id=)[^,]+"
)


def masked(tool: str, output: str, has_twin: bool) -> str:
    """`has_twin` says that the output will be compared with that of another broker."""
    output = _STACK_TRACE.sub("", output)
    if has_twin:
        output = _DIFFERS_BETWEEN_TWINS.sub("*", output)
    return _MASKS[tool](output) if tool in _MASKS else output


def _topics(output: str) -> str:
    """Sorts the topics of a description, and the configs of each."""
    output = _sorted_within(r"(?<=Configs: ).*", r",(?=[\w.]+=)", ",", output)
    # A filter prints partitions without their topic's heading.
    first_line = r"^(?=Topic: )" if output.startswith("Topic: ") else r"^(?=\tTopic: )"
    return _sorted_blocks(first_line, output)


def _configs(output: str) -> str:
    """Sorts the entities, and the quotas or credentials of each."""
    output = _sorted_within(r"(?<= are ).*", ", ", ", ", output)
    return _sorted_blocks(r"^(?=\S)", output)


def _acls(output: str) -> str:
    """Sorts the resources, and the entries of each. Only the first entry may be indented more."""
    output = _sorted_within(r"\t\(principal.*(?:\n\t\(principal.*)*", "\n", "\n", output)
    return _sorted_blocks(r"^(?=Adding ACLs|Current ACLs|Acl )", output)


def _consumer_groups(output: str) -> str:
    """Sorts each run of rows, and leaves headings, messages and blank lines in their places."""
    output = _sorted_within(r"(?<=consumer groups \().*(?=\))", ", ", ", ", output)
    return _sorted_within(r"^[a-z].*(?:\n[a-z].*)*", "\n", "\n", output)


def _broker_api_versions(output: str) -> str:
    return _sorted_blocks(r"^(?=\S+ \(id: )", output)


def _metadata_quorum(output: str) -> str:
    return re.sub(r"\b\d{13}\b|\d+ ms ago *|(?<=MaxFollowerLagTimeMs:   )\d+", "TIME", output)


def _storage(output: str) -> str:
    """Masks a new random id, and sorts the directories that were formatted."""
    output = re.sub(r"\A\w[\w-]{21}$", "ID", output)
    return _sorted_within(r"^Formatting .*(?:\nFormatting .*)*", "\n", "\n", output)


def _sorted_within(pattern: str, separator: str, joiner: str, output: str) -> str:
    def in_order(match: re.Match[str]) -> str:
        return joiner.join(sorted(re.split(separator, match[0])))

    return re.sub(pattern, in_order, output, flags=re.M)


def _sorted_blocks(start: str, output: str) -> str:
    preamble, *blocks = re.split(start, output, flags=re.M)
    return preamble + "".join(sorted(blocks))


_MASKS: dict[str, Callable[[str], str]] = {
    "acls": _acls,
    "broker-api-versions": _broker_api_versions,
    "configs": _configs,
    "consumer-groups": _consumer_groups,
    "metadata-quorum": _metadata_quorum,
    "storage": _storage,
    "topics": _topics,
}
