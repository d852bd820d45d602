"""The one way in which a record may be stored twice. docs/delivery.md states it as a limit.

When a batch of the Java producer gets an error after its `delivery.timeout.ms`, the producer raises
its epoch, and numbers that partition's other unanswered batches anew from sequence 0. To a broker
that has appended them already, they are new. Like the checker, this module does no I/O.
"""

from collections import Counter, defaultdict

from harness.faults.history import History, Stored

Resends = dict[str, list[int]]
"""For each value that the producer itself doubled, the offsets of its copies, in rising order."""


def resends(history: History) -> Resends:
    """A value is left out if any of its copies has another cause, or none that the log shows."""
    copies: defaultdict[str, list[Stored]] = defaultdict(list)
    unexplained = set()
    resent_in_epoch: Counter[tuple[str, int, int]] = Counter()
    for copy in sorted(history.repeated, key=lambda each: each.offset):
        earlier = copies[copy.value]
        if earlier:
            epoch = copy.partition, copy.producer_id, copy.epoch
            # What is sent again comes before anything else in the new epoch.
            if _is_resend(history, earlier, copy) and copy.sequence == resent_in_epoch[epoch]:
                resent_in_epoch[epoch] += 1
            else:
                unexplained.add(copy.value)
        earlier.append(copy)
    return {
        value: [copy.offset for copy in stored]
        for value, stored in copies.items()
        if len(stored) > 1 and value not in unexplained
    }


def _is_resend(history: History, earlier: list[Stored], copy: Stored) -> bool:
    write = history.writes.get(copy.value)
    previous = earlier[-1]
    return (
        write is not None
        and write.transaction is None
        and write.expiries_ahead >= len(earlier)
        and write.partition == previous.partition == copy.partition
        and previous.producer_id == copy.producer_id
        and previous.epoch < copy.epoch
    )
