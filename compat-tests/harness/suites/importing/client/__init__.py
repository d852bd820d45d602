"""A program whose clients outlive Kafka and go on with ottla. It runs in the clients' Python."""
