"""A cluster on Docker Swarm, where a container's name resolves only while it is healthy."""

from harness.check import Context
from harness.expect import expect_equal
from harness.suites.container.engine import Service, new_engine

NAMES = {1: "kafka-1", 2: "kafka-2", 3: "kafka-3"}


def forms(context: Context) -> None:
    """Each node must be healthy before it can find a voter, also when all start again."""
    services = [_node(node_id, name) for node_id, name in NAMES.items()]
    records = []
    with new_engine(context) as engine:
        for start in ("first", "second"):
            engine.hide(NAMES.values())
            nodes = engine.run(*services)
            for node in nodes:
                node.wait_until_healthy()
                node.shell("ottla health", status=1)
            engine.hide([])
            for node in nodes:
                node.wait_for_shell("ottla health")
                node.wait_until_healthy()
            client = engine.client(engine.bridge.join("sibling"), "kafka-1:9092")
            addresses = [f"{name}:9092" for name in NAMES.values()]
            expect_equal(client.brokers(), addresses, "the brokers")
            records.append(start)
            client.produce(start)
            expect_equal(client.consume(), records, f"the records after the {start} start")
            for node in nodes:
                node.stop()


def _node(node_id: int, name: str) -> Service:
    voters = ",".join(f"{each}@{host}:9093" for each, host in NAMES.items())
    environment = {
        "CLUSTER_ID": "Xq3vR0m8TfKc1bYw7LhZ2g",
        "KAFKA_NODE_ID": str(node_id),
        "KAFKA_PROCESS_ROLES": "broker,controller",
        "KAFKA_LISTENERS": "PLAINTEXT://:9092,CONTROLLER://:9093",
        "KAFKA_ADVERTISED_LISTENERS": f"PLAINTEXT://{name}:9092",
        "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "KAFKA_CONTROLLER_QUORUM_VOTERS": voters,
    }
    return Service(name, environment=environment)
