"""The one way in which a record may be stored twice. docs/delivery.md states it as a limit.

When a batch of the Java producer gets an error after its `delivery.timeout.ms`, the producer bumps
its epoch, and renumbers that partition's other in-flight batches from sequence 0. A broker that has
already appended those batches takes them for new ones. Like the checker, this module does no I/O.
"""

from collections import Counter, defaultdict

from harness.faults.history import History, Stored

Resends = dict[str, list[int]]
"""For each value that the producer itself doubled, the offsets of its copies, in rising order."""


def resends(history: History) -> Resends:
    """Finds the values that were stored more than once because an earlier batch expired.

    A value is left out unless that cause explains every one of its extra copies.
    """
    copies: defaultdict[str, list[Stored]] = defaultdict(list)
    unexplained = set()
    resent_in_epoch: Counter[tuple[str, int, int]] = Counter()
    for copy in sorted(history.repeated, key=lambda each: each.offset):
        earlier = copies[copy.value]
        if earlier:
            epoch = copy.partition, copy.producer_id, copy.epoch
            # Resent records take the first sequence numbers of the new epoch, before any new
            # record.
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
