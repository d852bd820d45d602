"""Kills, pauses and network partitions on a cluster under load."""

from harness.check import Check


def checks() -> list[Check]:
    return []
