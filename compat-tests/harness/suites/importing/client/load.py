"""An idempotent producer that is writing when Kafka is killed, and retries until ottla is up."""

import threading

from confluent_kafka import KafkaError, Message

from harness.expect import expect_equal, wait_until
from harness.suites.importing.client import records
from harness.suites.importing.client.site import SECONDS, Site

Placed = tuple[int | None, str | None]
"""An offset and a value."""

TOPIC = "load"
_MOST_UNANSWERED = 500


class Load:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._answers: list[Placed] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._produce, daemon=True)
        self._sent = 0

    def start(self) -> None:
        self._thread.start()
        self._wait_for_more(20_000)

    def finish(self) -> None:
        """Every record is there once and in order, at the offset that was acknowledged."""
        self._wait_for_more(2 * _MOST_UNANSWERED)
        self._stop.set()
        self._thread.join()
        expected: list[Placed] = [(index, _value(index)) for index in range(self._sent)]
        expect_equal(self._answers, expected, "what was acknowledged")
        stored = records.read(self._site, [(TOPIC, 0)], committed=True)
        expect_equal([(each.offset, each.value) for each in stored], expected, "what is stored")

    def _wait_for_more(self, count: int) -> None:
        goal = len(self._answers) + count
        wait_until(lambda: len(self._answers) >= goal, f"{count} more acknowledgements", SECONDS)

    def _produce(self) -> None:
        producer = self._site.producer({"message.timeout.ms": 0, "batch.num.messages": 100})
        while not self._stop.is_set():
            while self._sent - len(self._answers) < _MOST_UNANSWERED:
                producer.produce(TOPIC, _value(self._sent), on_delivery=self._note)
                self._sent += 1
            producer.poll(0.05)
        producer.flush(SECONDS)

    def _note(self, error: KafkaError | None, message: Message) -> None:
        value = str(error) if error else (message.value() or b"").decode()
        self._answers.append((message.offset(), value))


def _value(index: int) -> str:
    return f"{index:060}"
