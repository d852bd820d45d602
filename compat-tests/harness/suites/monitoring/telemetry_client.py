"""A confluent-kafka producer that sends one record, and stays until its input closes.

Usage: BOOTSTRAP CLIENT_ID TOPIC
"""

import sys

from confluent_kafka import KafkaError, Producer

if __name__ == "__main__":
    bootstrap, client_id, topic = sys.argv[1:]
    producer = Producer({"bootstrap.servers": bootstrap, "client.id": client_id})
    errors: list[KafkaError | None] = []
    producer.produce(topic, "record", on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if errors != [None]:
        sys.exit(f"the record was not delivered: {errors}")
    sys.stdin.read()
