"""Kills, pauses and network partitions on a cluster under load."""

from harness.check import Check
from harness.faults import examples, trial


def checks() -> list[Check]:
    return [Check("faults/checker", lambda _: examples.check_examples()), trial.short()]
