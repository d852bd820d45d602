"""A confluent-kafka share consumer that prints `OFFSET DELIVERY_COUNT KEY` for each delivery.

Usage: confluent_worker.py BOOTSTRAP GROUP TOPIC implicit|explicit DELIVERIES

In explicit mode, it rejects the record with the key `reject`, always releases the one with the key
`release`, and accepts the others. It fails if the broker refuses an acknowledgement.
"""

import sys

from confluent_kafka import AcknowledgeType, ShareConsumer

VERDICTS = {b"reject": AcknowledgeType.REJECT, b"release": AcknowledgeType.RELEASE}


def main(bootstrap: str, group: str, topic: str, mode: str, deliveries: str) -> None:
    consumer = ShareConsumer(
        {"bootstrap.servers": bootstrap, "group.id": group, "share.acknowledgement.mode": mode}
    )
    consumer.subscribe([topic])
    remaining = int(deliveries)
    while remaining > 0:
        for message in consumer.poll(0.2):
            key = message.key()
            if message.error() is not None or key is None:
                sys.exit(f"not a record of the check: {message.error()}")
            print(message.offset(), message.delivery_count(), key.decode(), flush=True)
            remaining -= 1
            if mode == "explicit":
                consumer.acknowledge(message, VERDICTS.get(key, AcknowledgeType.ACCEPT))
        errors = [error for error in consumer.commit_sync().values() if error is not None]
        if errors:
            sys.exit(f"acknowledgements were refused: {errors}")
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
