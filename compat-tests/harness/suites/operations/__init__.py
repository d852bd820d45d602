"""Checks of running a cluster with ottla's own commands: topology, security, backups and health."""

from harness.check import Check
from harness.suites.operations import (
    audit,
    backup,
    dynamic,
    health,
    journey,
    recovery,
    rotation,
    securing,
    throttle,
    topology,
)


def checks() -> list[Check]:
    topology_modules = (topology, throttle)
    data_modules = (backup, recovery)
    security_modules = (securing, rotation, audit)
    modules = (journey, *topology_modules, *data_modules, *security_modules, dynamic, health)
    return [check for module in modules for check in module.checks()]
