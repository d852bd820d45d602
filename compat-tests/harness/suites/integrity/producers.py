"""Idempotent producers whose topic is re-created, or whose batch follows a refused one."""

from functools import partial

from harness import matrix
from harness.check import Context
from harness.cluster import Node, NodeSpec, Roles
from harness.driver import Driver
from harness.expect import expect_equal, wait_until
from harness.faults import wire
from harness.relay import Relay, relaying
from harness.suites.disks.client import (
    NOT_ENOUGH_REPLICAS,
    UNKNOWN_TOPIC_OR_PARTITION,
    Client,
    Place,
    error_code,
    expect_refusal,
    retrying,
)
from harness.suites.integrity.requests import Admin, idempotent_batch

OUT_OF_ORDER_SEQUENCE_NUMBER = 45
NO_AUTO_CREATION = {"auto.create.topics.enable": "false"}
ORDERS, AUDIT = Place("orders"), Place("audit")


def outlive_their_topic(library: matrix.Client, context: Context) -> None:
    """A producer keeps writing after its topic is re-created.

    Its sequence numbers do not restart at 0, although the new partition has never seen it.
    """
    broker = context.broker(NO_AUTO_CREATION)
    with Admin(broker.port) as admin:
        _create(admin, ORDERS)
        sender = Driver(context, broker, library).sender()
        sender.deliver(ORDERS.topic, "old-1", "old-2")
        admin.delete_topic(ORDERS.topic)
        is_gone = partial(error_code, partial(admin.fetch, ORDERS, 0))
        wait_until(lambda: is_gone() == UNKNOWN_TOPIC_OR_PARTITION, "the topic to go")
        _create(admin, ORDERS)
        sender.deliver(ORDERS.topic, "new-1", "new-2")
        sender.process.finish()
        expect_equal(_values(admin, ORDERS), ["new-1", "new-2"], "the new topic's records")


def behind_a_refused_first_batch(context: Context) -> None:
    """A batch that is pipelined behind a producer's refused first batch must be refused too.

    Kafka stores it, and so ends up with the two in the wrong order (KAFKA-15591).
    """
    broker = context.broker(NO_AUTO_CREATION)
    with Admin(broker.port) as admin, Client(broker.port) as client:
        send = partial(_send, client, retrying(admin.init_idempotent_producer))
        expect_refusal(partial(send, 0), UNKNOWN_TOPIC_OR_PARTITION, "the first batch")
        _create(admin, ORDERS)
        expect_refusal(partial(send, 1), UNKNOWN_TOPIC_OR_PARTITION, "the batch behind it")
        expect_equal([send(0), send(1)], [0, 1], "the offsets of the retries")


def behind_a_refused_later_batch(context: Context) -> None:
    """Batches that are pipelined behind a refused one must get the same retriable error.

    Kafka returns OUT_OF_ORDER_SEQUENCE_NUMBER, which makes clients bump their producer epoch.
    """
    leader = _leader_left_alone(context)
    with Admin(leader.port) as admin, Client(leader.port) as client:
        send = partial(_send, client, retrying(admin.init_idempotent_producer))
        send(0)
        _require_replicas(admin, 2)
        expect_refusal(partial(send, 1), NOT_ENOUGH_REPLICAS, "a batch with too few replicas")
        _require_replicas(admin, 1)
        for sequence in (2, 3):
            expect_refusal(partial(send, sequence), NOT_ENOUGH_REPLICAS, "a batch behind it")
        expect_equal([send(1), send(2), send(3)], [1, 2, 3], "the offsets of the retries")
        expect_refusal(partial(send, 5), OUT_OF_ORDER_SEQUENCE_NUMBER, "a batch after a real gap")
        expect_equal(_values(admin, ORDERS), ["0", "1", "2", "3"], "the records")


def librdkafka_doubles_nothing(context: Context) -> None:
    """A refused batch in one topic must not cause a duplicate in another.

    If librdkafka bumped its epoch, it would do so for all topics, and a record retried in the new
    epoch would be stored twice.
    """
    with relaying() as relay:
        leader = _leader_left_alone(context, relay)
        with Admin(leader.port) as admin:
            admin.create_topic(AUDIT.topic, replicas=[1])
            sender = Driver(context, relay, matrix.LIBRDKAFKA).sender()
            sender.deliver(ORDERS.topic, "first")
            sender.deliver(AUDIT.topic, "earlier")

            relay.holding = True
            sender.send(ORDERS.topic, "refused")
            refused = relay.take()
            sender.send(ORDERS.topic, "behind")
            behind = relay.take()
            sender.send(AUDIT.topic, "unanswered")
            unanswered = relay.take()

            _require_replicas(admin, 2)
            responses = refused.forward()
            _require_replicas(admin, 1)
            responses += behind.forward()
            unanswered.forward()
            relay.holding = False
            refused.link.client.sendall(responses)
            refused.link.cut()

            sender.wait_for("refused", "behind", "unanswered")
            sender.process.finish()
            expect_equal(_values(admin, AUDIT), ["earlier", "unanswered"], "the other topic")
            expect_equal(_values(admin, ORDERS), ["first", "refused", "behind"], "the records")


def _leader_left_alone(context: Context, relay: Relay | None = None) -> Node:
    """Returns the leader of ORDERS, with its one follower stopped.

    A check can then make writes fail or succeed by changing `min.insync.replicas`.
    """
    first = NodeSpec(settings=relay.settings if relay else {})
    cluster = context.cluster([first, NodeSpec(Roles.BROKER)])
    leader = cluster.node(1)
    if relay:
        relay.broker_port = leader.port
    with Admin(leader.port) as admin:
        admin.create_topic(ORDERS.topic, settings={"min.insync.replicas": "1"}, replicas=[1, 2])
    cluster.node(2).stop()
    wait_until(
        lambda: [each.in_sync for each in wire.partitions(leader)] == [[1]], "the ISR to shrink"
    )
    return leader


def _require_replicas(admin: Admin, count: int) -> None:
    admin.set_topic_setting(ORDERS.topic, "min.insync.replicas", str(count))


def _send(client: Client, producer_id: int, sequence: int) -> int:
    return client.produce(ORDERS, idempotent_batch(producer_id, sequence))


def _create(client: Client, place: Place) -> None:
    client.create_topic(place.topic)
    retrying(partial(client.fetch, place, 0))


def _values(client: Client, place: Place) -> list[str]:
    return [batch.value.decode() for batch in client.fetch(place, 0)]
