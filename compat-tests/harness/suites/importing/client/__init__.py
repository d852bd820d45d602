"""A program whose clients start against Kafka and continue against ottla after the import.

It runs in the virtual environment that has the Python clients.
"""
