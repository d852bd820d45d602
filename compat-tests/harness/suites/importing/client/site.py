"""Makes clients for the addresses at which Kafka, and later ottla, listens."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from kafka.errors import KafkaError

from harness.expect import wait_until

T = TypeVar("T")
Options = Mapping[str, Any]

SECONDS = 60
LONGER_THAN_A_CHECK_MS = 900_000


@dataclass(frozen=True)
class Site:
    address: str
    sasl_address: str
    consumer_protocol: bool

    def settings(self, options: Options | None = None) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.address,
            "reconnect.backoff.max.ms": 200,
            "retry.backoff.ms": 20,
            "retry.backoff.max.ms": 200,
            **(options or {}),
        }

    def admin(self) -> AdminClient:
        return AdminClient(self.settings())

    def producer(self, options: Options | None = None) -> Producer:
        return Producer(self.settings({"enable.idempotence": True, **(options or {})}))

    def transactor(self, name: str) -> Producer:
        timeout = {"transaction.timeout.ms": LONGER_THAN_A_CHECK_MS}
        producer = self.producer({"transactional.id": name, **timeout})
        producer.init_transactions(SECONDS)
        return producer

    def consumer(self, group: str, options: Options | None = None) -> Consumer:
        defaults = {
            "group.id": group,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            "fetch.wait.max.ms": 20,
            "fetch.error.backoff.ms": 20,
        }
        return Consumer(self.settings({**defaults, **(options or {})}))


def results(futures: Mapping[Any, Future[T]]) -> list[T]:
    return [future.result(SECONDS) for future in futures.values()]


def answered(ask: Callable[[], T]) -> T:
    """Repeats `ask` until it raises no Kafka error. Errors are normal while a coordinator loads."""
    answers: list[T] = []

    def attempt() -> bool:
        try:
            answers.append(ask())
        except (KafkaException, KafkaError) as error:
            print(f"asking again after {error!r}", file=sys.stderr)
        return bool(answers)

    wait_until(attempt, "an answer without an error", SECONDS)
    return answers[0]
