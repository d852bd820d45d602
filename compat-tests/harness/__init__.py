"""Starts brokers, fetches clients and runs the compatibility checks."""
