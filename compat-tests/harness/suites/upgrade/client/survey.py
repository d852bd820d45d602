"""All that a client can find in a fixture. compat-tests/upgrade/README.md describes the fields."""

import json
import struct
from contextlib import closing
from functools import partial
from typing import Any

import kafka
from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ConfigResource,
    ConfigSource,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from harness.suites.disks.wire import Connection, array
from harness.suites.importing.client import records
from harness.suites.importing.client.site import SECONDS, Site, answered, results
from harness.suites.importing.client.survey import group_offsets
from harness.suites.upgrade.client import contents

Json = dict[str, Any]
Place = tuple[str, int]

_DESCRIBE_CLIENT_QUOTAS = 48


def take(site: Site) -> Json:
    admin = site.admin()
    listing = admin.list_topics(timeout=SECONDS)
    names = sorted(name for name in listing.topics if not name.startswith("__"))
    places = [(name, index) for name in names for index in sorted(listing.topics[name].partitions)]
    with closing(kafka.KafkaAdminClient(bootstrap_servers=site.address)) as second_admin:
        return {
            "cluster_id": listing.cluster_id,
            "topics": _topics(admin, names),
            "partitions": answered(partial(_partitions, site, admin, second_admin, places)),
            "broker_settings": _settings(admin, ResourceType.BROKER, "1"),
            "groups": answered(partial(_groups, admin)),
            "transactions": answered(partial(_transactions, second_admin)),
            "acls": _acls(admin),
            "users": _users(admin),
            "quotas": _quotas(site),
        }


def _topics(admin: AdminClient, names: list[str]) -> list[Json]:
    return [
        {
            "name": topic.name,
            "id": str(topic.topic_id).replace("+", "-").replace("/", "_"),
            "partitions": len(topic.partitions),
            "settings": _settings(admin, ResourceType.TOPIC, topic.name),
        }
        for topic in results(admin.describe_topics(TopicCollection(names)))
    ]


def _settings(admin: AdminClient, kind: ResourceType, name: str) -> dict[str, str]:
    """Returns the configs that were set on this resource itself, without inherited ones."""
    source = {
        ResourceType.TOPIC: ConfigSource.DYNAMIC_TOPIC_CONFIG,
        ResourceType.BROKER: ConfigSource.DYNAMIC_BROKER_CONFIG,
        ResourceType.GROUP: ConfigSource.GROUP_CONFIG,
    }[kind]
    (entries,) = results(admin.describe_configs([ConfigResource(kind, name)]))
    return {key: each.value for key, each in sorted(entries.items()) if each.source == source.value}


def _partitions(
    site: Site, admin: AdminClient, second_admin: Any, places: list[Place]
) -> list[Json]:
    committed = records.read(site, places, committed=True)
    uncommitted = records.read(site, places, committed=False)
    earliest, latest = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
    return [
        {
            "topic": place[0],
            "partition": place[1],
            "start": _offset(admin, place, earliest, IsolationLevel.READ_UNCOMMITTED),
            "last_stable": _offset(admin, place, latest, IsolationLevel.READ_COMMITTED),
            "end": _offset(admin, place, latest, IsolationLevel.READ_UNCOMMITTED),
            "read_committed": _records_of(place, committed),
            "read_uncommitted": _records_of(place, uncommitted),
            "producers": _producers(second_admin, place),
        }
        for place in places
    ]


def _offset(admin: AdminClient, place: Place, spec: OffsetSpec, level: IsolationLevel) -> int:
    (found,) = results(admin.list_offsets({TopicPartition(*place): spec}, isolation_level=level))
    return int(found.offset)


def _records_of(place: Place, found: list[records.Record]) -> list[Json]:
    return [
        {"offset": record.offset, "key": record.key, "value": record.value}
        for record in found
        if (record.topic, record.partition) == place
    ]


def _producers(second_admin: Any, place: Place) -> list[Json]:
    (state,) = second_admin.describe_producers([kafka.TopicPartition(*place)]).values()
    return [
        {
            "id": producer.producer_id,
            "epoch": producer.producer_epoch,
            "last_sequence": producer.last_sequence,
            "transaction_start": producer.current_transaction_start_offset,
        }
        for producer in sorted(state.active_producers, key=lambda each: each.producer_id)
    ]


def _groups(admin: AdminClient) -> list[Json]:
    names = sorted([*contents.GROUPS, contents.TRANSACTIONAL_GROUP])
    return [
        {
            "name": group.group_id,
            "type": group.type.name.lower(),
            "members": sorted(member.member_id for member in group.members),
            "settings": _settings(admin, ResourceType.GROUP, group.group_id),
            "offsets": [
                {"topic": topic, "partition": index, "offset": offset, "metadata": metadata or ""}
                for topic, index, offset, metadata in group_offsets(admin, group.group_id)
            ],
        }
        for group in results(admin.describe_consumer_groups(names))
    ]


def _transactions(second_admin: Any) -> list[Json]:
    described = second_admin.describe_transactions(list(contents.TRANSACTIONAL_IDS))
    return [
        {
            "transactional_id": name,
            "state": each.state.value,
            "producer_id": each.producer_id,
            "producer_epoch": each.producer_epoch,
            "partitions": sorted(f"{topic}-{index}" for topic, index in each.topic_partitions),
        }
        for name, each in sorted(described.items())
    ]


def _acls(admin: AdminClient) -> list[Json]:
    unset: Any = None  # The type hints do not say that a filter accepts None.
    anything = AclBindingFilter(
        ResourceType.ANY,
        unset,
        ResourcePatternType.ANY,
        unset,
        unset,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )
    return [
        {
            "principal": acl.principal,
            "host": acl.host,
            "permission": acl.permission_type.name,
            "operation": acl.operation.name,
            "resource_type": acl.restype.name,
            "pattern": acl.resource_pattern_type.name,
            "name": acl.name,
        }
        for acl in sorted(admin.describe_acls(anything).result(SECONDS), key=repr)
    ]


def _users(admin: AdminClient) -> list[Json]:
    """Returns the SCRAM users.

    Their passwords come from contents.py, as no request reveals them.
    """
    future = admin.describe_user_scram_credentials()
    assert not isinstance(future, dict)
    return [
        {
            "name": name,
            "password": contents.PASSWORDS.get(name),
            "iterations": {
                info.mechanism.name.replace("_", "-"): info.iterations
                for info in user.scram_credential_infos
            },
        }
        for name, user in sorted(future.result(SECONDS).items())
    ]


def _quotas(site: Site) -> list[Json]:
    port = int(site.address.rpartition(":")[2])
    with Connection(port) as connection:
        reply = connection.ask(_DESCRIBE_CLIENT_QUOTAS, 0, array([]) + b"\0")
    reply.take(4)  # throttle time
    reply.expect_no_error(reply.integer(2), reply.string())
    found = [
        {
            "entity": {reply.string(): reply.string() or None for _ in reply.elements()},
            "limits": {
                reply.string(): struct.unpack(">d", reply.take(8))[0] for _ in reply.elements()
            },
        }
        for _ in reply.elements()
    ]
    return sorted(found, key=lambda quota: json.dumps(quota, sort_keys=True))
