"""The stages of a move from Kafka to ottla and back, which every variant goes through."""

from pathlib import Path
from typing import Any

from harness.check import Context
from harness.cluster import Cluster
from harness.expect import expect_equal, expect_match
from harness.suites.importing import importer, source
from harness.suites.importing.clients import expect_same, settled


class Migration:
    def __init__(self, context: Context, kafka: Cluster, release: str = source.NEWEST) -> None:
        """Starts Kafka, writes to it, and notes what it holds."""
        self.kafka = kafka
        self.ottla = importer.successor(context, kafka)
        self._context = context
        kafka.start()
        self.clients = source.populate(context, kafka, release)
        self._survey = self.clients.survey()
        self._files: list[tuple[str, int, str]] = []

    def note_source(self) -> None:
        """Fingerprints Kafka's files once it has stopped.

        `go_back` requires them to be unchanged.
        """
        self._files = importer.fingerprint(self.kafka.data)

    def import_nodes(self, ottla: Cluster, *flags: str | Path) -> list[dict[str, Any]]:
        reports = []
        for old, new in zip(self.kafka.nodes, ottla.nodes, strict=True):
            report = importer.run(self._context, old.data, new.data, *flags)
            identity = report["cluster_id"], report["node_id"]
            expect_equal(identity, (self._survey["cluster id"], old.id), "the ids in the report")
            expect_match("log.cleaner.threads", "\n".join(report["left_behind"]))
            reports.append(report)
        return reports

    def carry_on(self) -> None:
        """Starts ottla, where the clients must find everything and finish what they began."""
        self.ottla.start()
        expect_same(self.clients.survey(), self._survey, "after the import")
        self.clients.java("send java continued", "commit")
        for step in "finish-survivors", "resume-groups", "add-producers", "check-access":
            self.clients.step(step)

    def finish(self) -> None:
        self.restart_and_stop()
        self.go_back()
        self.kafka.kill()

    def restart_and_stop(self) -> None:
        before = self.clients.survey()
        self.ottla.restart()
        expect_same(self.clients.survey(), settled(before), "after ottla's restart")
        self.ottla.stop()

    def go_back(self) -> None:
        """Requires that Kafka's files are unchanged, and that it serves them.

        Leaves Kafka running.
        """
        expect_equal(importer.fingerprint(self.kafka.data), self._files, "Kafka's files")
        self.kafka.start()
        expect_same(self.clients.survey(), settled(self._survey), "back on Kafka")
