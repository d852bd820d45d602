"""A confluent-kafka producer that sends one record, and stays until its input closes.

Usage: BOOTSTRAP CLIENT_ID TOPIC
"""

import sys

from confluent_kafka import Producer

if __name__ == "__main__":
    bootstrap, client_id, topic = sys.argv[1:]
    producer = Producer({"bootstrap.servers": bootstrap, "client.id": client_id})
    producer.produce(topic, "record", on_delivery=lambda error, _: error and sys.exit(str(error)))
    producer.flush()
    sys.stdin.read()
