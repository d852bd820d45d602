"""Starts a Kafka-compatible broker for a test. `start_broker` is the place to begin."""

from ottla._broker import Broker, BrokerError, start_broker

__all__ = ["Broker", "BrokerError", "start_broker"]
