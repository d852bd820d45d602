"""Sets users, ACLs and quotas on Kafka, and checks that they are enforced after the import."""

from typing import Any

from confluent_kafka import KafkaError, Producer, ThrottleEvent
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialAlteration,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)

from harness.expect import expect_equal, wait_until
from harness.suites.importing.client import quotas
from harness.suites.importing.client.site import SECONDS, Options, Site, results

TOPICS = "app-open", "app-secret", "revoked"
SHA_256, SHA_512 = ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512
BOBS_RATE = 10_000

_TOPIC, _WRITE, _ALL = ResourceType.TOPIC, AclOperation.WRITE, AclOperation.ALL
_LITERAL, _PREFIXED = ResourcePatternType.LITERAL, ResourcePatternType.PREFIXED
_ALLOW, _DENY = AclPermissionType.ALLOW, AclPermissionType.DENY
_REVOKED = _TOPIC, "revoked", _LITERAL, "User:alice", "*", _WRITE, _ALLOW


def grant(site: Site) -> None:
    _change_user(site, _password("alice", SHA_256, "first"))
    _change_user(site, _password("alice", SHA_512, "alice-512"))
    _change_user(site, _password("carol", SHA_256, "carol"))
    acls = [
        AclBinding(_TOPIC, "app-", _PREFIXED, "User:alice", "*", _WRITE, _ALLOW),
        AclBinding(_TOPIC, "app-secret", _LITERAL, "User:alice", "*", _WRITE, _DENY),
        AclBinding(ResourceType.GROUP, "*", _LITERAL, "User:*", "192.0.2.1", _ALL, _ALLOW),
        AclBinding(ResourceType.TRANSACTIONAL_ID, "t-", _PREFIXED, "User:bob", "*", _ALL, _ALLOW),
        AclBinding(ResourceType.BROKER, "kafka-cluster", _LITERAL, "User:ops", "*", _ALL, _ALLOW),
        AclBinding(*_REVOKED),
    ]
    admin = site.admin()
    results(admin.create_acls(acls))
    quotas.alter(site, {"user": "alice"}, "producer_byte_rate", 1)
    quotas.alter(site, {"user": "alice", "client-id": "batch"}, "request_percentage", 12.5)
    quotas.alter(site, {"user": None, "client-id": "slow"}, "consumer_byte_rate", 50_000)
    quotas.alter(site, {"client-id": None}, "consumer_byte_rate", 1e9)
    quotas.alter(site, {"ip": "192.0.2.1"}, "connection_creation_rate", 5)


def amend(site: Site) -> None:
    """Adds and removes a user, an ACL and a quota, and changes a password."""
    _change_user(site, _password("alice", SHA_256, "alice-256"))
    _change_user(site, UserScramCredentialDeletion("carol", SHA_256))
    _change_user(site, _password("bob", SHA_512, "bob"))
    admin = site.admin()
    results(admin.delete_acls([AclBindingFilter(*_REVOKED)]))
    bobs = AclBinding(_TOPIC, "app-open", _LITERAL, "User:bob", "*", _WRITE, _ALLOW)
    results(admin.create_acls([bobs]))
    quotas.alter(site, {"user": "alice"}, "producer_byte_rate", None)
    quotas.alter(site, {"user": "bob"}, "producer_byte_rate", BOBS_RATE)


def check(site: Site) -> None:
    denied, refused = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._AUTHENTICATION
    for user, mechanism, password, topic, outcome in (
        ("alice", SHA_256, "alice-256", "app-open", KafkaError.NO_ERROR),
        ("alice", SHA_512, "alice-512", "app-secret", denied),
        ("alice", SHA_256, "alice-256", "revoked", denied),
        ("alice", SHA_256, "first", "app-open", refused),
        ("carol", SHA_256, "carol", "app-open", refused),
    ):
        found = _try_to_write(site, _login(site, user, mechanism, password), topic)
        expect_equal(found, outcome, f"the error when {user}/{password} writes to {topic}")
    _expect_bob_throttled(site)


def _try_to_write(site: Site, login: Options, topic: str) -> int:
    codes: list[int] = []

    def connection_failed(error: KafkaError) -> None:
        if error.code() == KafkaError._AUTHENTICATION:
            codes.append(error.code())

    producer = Producer(site.settings({**login, "error_cb": connection_failed}))
    producer.produce(topic, "x", on_delivery=lambda e, _: codes.append(e.code() if e else 0))
    wait_until(lambda: producer.poll(0) >= 0 and bool(codes), f"an answer from {topic}", SECONDS)
    producer.purge()
    return codes[0]


def _expect_bob_throttled(site: Site) -> None:
    events: list[ThrottleEvent] = []
    login = _login(site, "bob", SHA_512, "bob")
    producer = Producer(site.settings({**login, "throttle_cb": events.append}))
    producer.produce("app-open", bytes(30 * BOBS_RATE))
    wait_until(lambda: producer.poll(0) >= 0 and bool(events), "bob to be throttled", SECONDS)


def _login(site: Site, user: str, mechanism: ScramMechanism, password: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": site.sasl_address,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism.name.replace("_", "-"),
        "sasl.username": user,
        "sasl.password": password,
    }


def _password(user: str, mechanism: ScramMechanism, text: str) -> UserScramCredentialAlteration:
    return UserScramCredentialUpsertion(user, ScramCredentialInfo(mechanism, 4100), text.encode())


def _change_user(site: Site, change: UserScramCredentialAlteration) -> None:
    admin = site.admin()
    results(admin.alter_user_scram_credentials([change]))
