"""The cluster that a check of queues runs on, with the Java clients connected to it."""

from dataclasses import dataclass

from harness.broker import Settings
from harness.check import Context
from harness.cluster import Cluster
from harness.suites.commands.program import Program
from harness.suites.commands.site import PATIENCE
from harness.suites.queues.remote import Queue, Remote

SHARE_SETTINGS = {
    "group.share.min.heartbeat.interval.ms": "500",
    "group.share.heartbeat.interval.ms": "500",
    "group.share.min.record.lock.duration.ms": "1000",
}
"""Shortens the waits for an assignment, and lets a group choose a short lock."""
SETTINGS = {
    **SHARE_SETTINGS,
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "log.cleaner.backoff.ms": "200",
    "log.retention.check.interval.ms": "500",
}


@dataclass(frozen=True)
class Site:
    context: Context
    cluster: Cluster
    remote: Remote

    @property
    def ottla(self) -> Program:
        """ottla's commands, for a check that is `ottla_only`."""
        return Program(self.context, "-b", self.cluster.address, *PATIENCE)

    def queue(
        self, partitions: int = 1, group: Settings | None = None, topic: Settings | None = None
    ) -> Queue:
        """Creates a queue that is named after the check, because checks share their cluster."""
        return Queue(self.remote, self.context.label).create(partitions, group, topic)
