"""Fetches the producer id, epoch and sequence number of each copy of a duplicated value.

The consumer APIs do not expose them.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from harness.cluster import Cluster
from harness.faults import wire
from harness.faults.history import parse_reads


def describe_repeats(cluster: Cluster, journal: Callable[[], Iterable[str]]) -> list[str]:
    """Returns a `stored` journal line for each copy of a value that was read more than once.

    `journal` returns a consumer's journal lines, and is called twice.
    """
    counts = Counter(read.value for read in parse_reads(journal()))
    partitions = {each.name: each for each in wire.partitions(cluster.nodes[0])}
    lines = []
    for read in parse_reads(journal()):
        if counts[read.value] > 1:
            partition = partitions[read.partition]
            if partition.leader < 0:
                raise wire.NoAnswer(f"{partition.name} has no leader")
            numbering = wire.numbering(cluster.node(partition.leader), partition, read.offset)
            lines.append(" ".join(map(str, ["stored", *read, *numbering])))
    return lines
