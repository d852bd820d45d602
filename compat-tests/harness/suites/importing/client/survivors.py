"""Producers and group members that stay open from before Kafka stops until after ottla starts."""

from confluent_kafka import Consumer, Producer, TopicPartition

from harness.expect import expect_equal, wait_until
from harness.suites.importing.client import records, survey, topics
from harness.suites.importing.client.records import numbered, send
from harness.suites.importing.client.site import LONGER_THAN_A_CHECK_MS, SECONDS, Site, answered

_PATIENT = {"max.poll.interval.ms": LONGER_THAN_A_CHECK_MS}


class Survivors:
    _idempotent: Producer
    _transactor: Producer
    _abandoned: Producer

    def __init__(self, site: Site) -> None:
        self._site = site
        self._members: dict[str, Consumer] = {}

    def start(self) -> None:
        site = self._site
        topics.create(site, {name: (1, {}) for name in ("events", "ledger", "audit", "java")})
        self._idempotent = site.producer()
        send(self._idempotent, "events", numbered("before", 10))
        classic = {"session.timeout.ms": LONGER_THAN_A_CHECK_MS, "heartbeat.interval.ms": 500}
        self._members["live-classic"] = site.consumer("live-classic", _PATIENT | classic)
        self._members["live-classic"].subscribe(["events"])
        if site.consumer_protocol:
            protocol = {"group.protocol": "consumer"}
            self._members["live-regex"] = site.consumer("live-regex", _PATIENT | protocol)
            self._members["live-regex"].subscribe(["^events.*"])

        self._transactor = site.transactor("continued")
        self._begin(self._transactor, "committed", "continued", 1)
        self._transactor.commit_transaction(SECONDS)
        self._begin(self._transactor, "aborted", "continued", 2)
        self._transactor.abort_transaction(SECONDS)
        self._begin(self._transactor, "open", "continued", 3)
        self._abandoned = site.transactor("abandoned")
        self._begin(self._abandoned, "abandoned", "abandoned", 4)
        self._expect_members_read("before")

    def finish(self) -> None:
        self._continue_idempotent()
        self._expect_members_read("after")
        if self._site.consumer_protocol:
            self._expect_regex_to_hold()
        self._end_transactions()
        for member in self._members.values():
            member.close()

    def _begin(self, producer: Producer, label: str, group: str, offset: int) -> None:
        producer.begin_transaction()
        for topic in "ledger", "audit":
            send(producer, topic, numbered(label, 2))
        consumer = self._site.consumer(group)
        offsets = [TopicPartition("events", 0, offset)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), SECONDS)
        consumer.close()

    def _expect_members_read(self, label: str) -> None:
        for group, member in self._members.items():
            found = [record.value for record in records.take(member, 10)]
            expect_equal(found, [value for _, value in numbered(label, 10)], f"what {group} read")

    def _expect_regex_to_hold(self) -> None:
        topics.create(self._site, {"events-2": (1, {})})
        send(self._idempotent, "events-2", numbered("matched", 1))
        (found,) = records.take(self._members["live-regex"], 1)
        expect_equal(found.value, "matched-0", "what live-regex read from a new topic")

    def _continue_idempotent(self) -> None:
        """Requires that the producer keeps its id and epoch, which shows its state survived."""
        ((producer_id, epoch, sequence, _),) = survey.producers(self._site, "events")
        send(self._idempotent, "events", numbered("after", 10))
        expected = [(producer_id, epoch, sequence + 10, -1)]
        expect_equal(survey.producers(self._site, "events"), expected, "the producer of events")

    def _end_transactions(self) -> None:
        site = self._site
        send(self._transactor, "ledger", numbered("continued", 2))
        self._transactor.commit_transaction(SECONDS)
        successor = site.transactor("abandoned")
        successor.begin_transaction()
        for topic in "ledger", "audit":
            send(successor, topic, numbered("successor", 2))
        successor.commit_transaction(SECONDS)
        self._expect_committed("ledger", "committed", "open", "continued", "successor")
        self._expect_committed("audit", "committed", "open", "successor")
        for group, expected in ("continued", [3]), ("abandoned", []):
            expect_equal(self._stable_offsets(group), expected, f"the offsets of {group}")

    def _expect_committed(self, topic: str, *labels: str) -> None:
        expected: list[str | None] = [value for label in labels for _, value in numbered(label, 2)]
        wait_until(lambda: expected[-1] in records.values(self._site, topic), f"{topic}'s markers")
        expect_equal(records.values(self._site, topic), expected, f"what is committed in {topic}")

    def _stable_offsets(self, group: str) -> list[int]:
        consumer = self._site.consumer(group, {"isolation.level": "read_committed"})
        found = answered(lambda: consumer.committed([TopicPartition("events", 0)], SECONDS))
        consumer.close()
        return [each.offset for each in found if each.offset >= 0]
