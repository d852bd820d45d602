"""Kills, pauses and network partitions on a cluster under load."""

from harness.check import Check
from harness.faults import examples, expiry, programs, trial


def checks() -> list[Check]:
    return [
        Check("faults/checker", lambda _: examples.check_examples()),
        Check("faults/expired-batch", expiry.doubles_the_next_batch, [programs.build_java]),
        trial.short(),
    ]
