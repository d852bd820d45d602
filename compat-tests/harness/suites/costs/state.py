"""Builds the topics, groups, transactions, ACLs, quotas and tokens that costly requests work on."""

from dataclasses import dataclass
from functools import partial

from harness.suites.costs import bystanders, ordinary, telemetry, tokens
from harness.suites.costs.messages import Fields, Repeated, Request, nth, numbered
from harness.suites.costs.peer import Peer
from harness.suites.disks.batches import Producer, plain_batch
from harness.suites.disks.client import Place, retrying

TOPICS = 3000
TOPIC = numbered("company.department.events-")
WIDE = "wide"
"""A topic with many partitions. Each has a batch large enough to be sent straight from its file."""
WIDE_PARTITIONS = 2000
PACKED = "packed"
"""A topic in which each partition has a small batch that decompresses to 250 MiB."""
PACKED_PARTITIONS = 2
CONFIGURED = "configured"
"""A topic with a config value of 30 kB."""

GROUPS = 2000
GROUP = numbered("group-")
ANNOTATED_GROUPS = 2
ANNOTATED_GROUP = numbered("annotated-")
"""Groups that have committed an offset, with the longest metadata, for every partition of WIDE."""
HEAVY_GROUPS = 10
HEAVY_GROUP = numbered("heavy-")
"""Groups with one classic member each, which has large metadata and a large assignment."""
CONSUMER_GROUPS = 5
CONSUMER_GROUP = numbered("consumers-")
"""Groups with one KIP-848 member each, which owns every TOPIC."""

TRANSACTIONAL_IDS = 1000
TRANSACTIONAL_ID = numbered("transactional-", 200)
ACLS = 5000
GUARDED = "guarded."
"""Half of the ACLs are for topics with this prefix, and the others name one TOPIC each."""
USERS = 2000
USER = numbered("user-")
TOKENS = 1000
TOKEN_OWNER = nth(USER, 0)
TELEMETRY_CLIENTS = 32

SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    **ordinary.LONG_SESSIONS,
    **ordinary.PROMPT_ASSIGNMENTS,
    **tokens.SETTINGS,
    "transaction.max.timeout.ms": str(ordinary.HOUR_MS),
    "log.scrub.initial.delay.ms": str(ordinary.HOUR_MS),
}

ANY, ALL, LITERAL, PREFIXED, ALLOW = 1, 2, 3, 4, 3
"""The protocol's codes for the fields of ACLs and ACL filters."""


@dataclass(frozen=True)
class State:
    """The ids and epochs that the broker assigned while the state was built."""

    member: Fields
    """The JoinGroup response of the first HEAVY_GROUP's member."""
    consumer_epoch: int
    """The member epoch of the first CONSUMER_GROUP's member."""
    wide_id: bytes
    producer: Producer
    """A producer whose open transaction includes every partition of WIDE, and the first GROUP."""
    token_hmac: bytes
    subscription_ids: list[int]
    """What each of the TELEMETRY_CLIENTS must name in its pushes."""


def build(peer: Peer, sasl_port: int) -> State:
    _create_topics(peer)
    _create_rules(peer)
    _commit_offsets(peer)
    members = [_join_heavily(peer, name) for name in names(HEAVY_GROUP, HEAVY_GROUPS)]
    epochs = [_subscribe(peer, name) for name in names(CONSUMER_GROUP, CONSUMER_GROUPS)]
    wide = peer.call(Request("Metadata", 12, {"Topics": [{"Name": WIDE}]}))["Topics"][0]
    producer = _begin_transactions(peer)
    with Peer(sasl_port) as owner:
        tokens.log_in(owner, TOKEN_OWNER)
        hmacs = [owner.call(tokens.create())["Hmac"] for _ in range(TOKENS)]
    peer.call(telemetry.subscribe("everything"))
    ids = [peer.call(telemetry.query(each))["SubscriptionId"] for each in range(TELEMETRY_CLIENTS)]
    return State(members[0], epochs[0], wide["TopicId"], producer, hmacs[0], ids)


def wait_until_loaded(peer: Peer) -> None:
    """Waits for the coordinators, which are still loading their logs when the broker is ready."""
    peer.call_patiently(Request("ListGroups", 4, {"StatesFilter": ["Dead"]}))
    peer.call_patiently(Request("ListTransactions", 0, {"StateFilters": ["Dead"]}))


def names(name: str, count: int) -> list[str]:
    return [nth(name, number) for number in range(count)]


def acl(resource: str, principal: str, pattern: int = LITERAL) -> Fields:
    return {
        "ResourceType": ordinary.TOPIC_RESOURCE,
        "ResourceName": resource,
        "ResourcePatternType": pattern,
        "Principal": principal,
        "Host": "*",
        "Operation": ALL,
        "PermissionType": ALLOW,
    }


def quota(user: str) -> Fields:
    entity = [{"EntityType": "user", "EntityName": user}]
    return {"Entity": entity, "Ops": [{"Key": "producer_byte_rate", "Value": 1e9}]}


def credential(user: str, salt_bytes: int = 32) -> Fields:
    secret = {"Salt": b"s" * salt_bytes, "SaltedPassword": tokens.SALTED_PASSWORD}
    return {"Name": user, "Mechanism": 1, "Iterations": 4096, **secret}


def _create_topics(peer: Peer) -> None:
    ordinary.create_topics(peer, [bystanders.PLACE.topic, *names(TOPIC, TOPICS)])
    ordinary.create_topics(peer, [WIDE], WIDE_PARTITIONS)
    ordinary.fill(peer, WIDE, WIDE_PARTITIONS, plain_batch(bytes(20_000)))
    ordinary.create_topics(peer, [PACKED], PACKED_PARTITIONS)
    ordinary.fill(peer, PACKED, PACKED_PARTITIONS, ordinary.gzip_batch(250))
    replicas = ",".join(f"{index}:1" for index in range(4500))
    peer.create_topic(CONFIGURED, settings={"leader.replication.throttled.replicas": replicas})


def _create_rules(peer: Peer) -> None:
    for creations in (
        [acl("*", "User:ANONYMOUS")],
        Repeated(acl(TOPIC, "User:reader"), ACLS // 2),
        Repeated(acl(GUARDED, f"User:{USER}", PREFIXED), ACLS // 2),
    ):
        peer.call(Request("CreateAcls", 2, {"Creations": creations}))
    peer.call(Request("AlterClientQuotas", 1, {"Entries": Repeated(quota(USER), USERS)}))
    upsertions = Repeated(credential(USER), USERS)
    peer.call(Request("AlterUserScramCredentials", 0, {"Upsertions": upsertions}))


def _commit_offsets(peer: Peer) -> None:
    retrying(lambda: peer.find_coordinator(GROUP))
    for group in names(GROUP, GROUPS):
        retrying(partial(peer.commit, group, Place(WIDE), 1))
    for group in names(ANNOTATED_GROUP, ANNOTATED_GROUPS):
        for start in range(0, WIDE_PARTITIONS, 100):
            partitions = [
                {"PartitionIndex": index, "CommittedMetadata": "m" * 4096}
                for index in range(start, start + 100)
            ]
            topics = [{"Name": WIDE, "Partitions": partitions}]
            peer.call(Request("OffsetCommit", 8, {"GroupId": group, "Topics": topics}))


def _join_heavily(peer: Peer, group: str) -> Fields:
    joined = peer.call(ordinary.join(group, bytes(250_000)))
    peer.call(ordinary.sync(group, joined, bytes(250_000)))
    return joined


def _subscribe(peer: Peer, group: str) -> int:
    request = ordinary.subscribe(group, "member", SubscribedTopicNames=Repeated(TOPIC, TOPICS))
    return int(peer.call(request)["MemberEpoch"])


def _begin_transactions(peer: Peer) -> Producer:
    retrying(lambda: peer.find_coordinator("open", transactional=True))
    for name in [*names(TRANSACTIONAL_ID, TRANSACTIONAL_IDS), "open"]:
        fields = {"TransactionalId": name, "TransactionTimeoutMs": ordinary.HOUR_MS}
        response = peer.call_patiently(Request("InitProducerId", 2, fields))
    producer = Producer("open", response["ProducerId"], response["ProducerEpoch"])
    topics = [{"Name": WIDE, "Partitions": range(WIDE_PARTITIONS)}]
    peer.call_patiently(add_partitions(producer, topics))
    offsets = {**identity(producer), "GroupId": nth(GROUP, 0)}
    peer.call_patiently(Request("AddOffsetsToTxn", 3, offsets))
    return producer


def identity(producer: Producer) -> Fields:
    return {
        "TransactionalId": producer.transactional_id,
        "ProducerId": producer.id,
        "ProducerEpoch": producer.epoch,
    }


def add_partitions(producer: Producer, topics: object) -> Request:
    fields = {**identity(producer), "Topics": topics}
    return Request("AddPartitionsToTxn", 3, {f"V3AndBelow{key}": it for key, it in fields.items()})
