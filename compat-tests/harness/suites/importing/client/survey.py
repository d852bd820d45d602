"""Collects all that clients can learn of a cluster's contents, to compare Kafka with ottla."""

from contextlib import closing
from functools import partial
from typing import Any

import kafka
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicCollection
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
from confluent_kafka.cimpl import TopicPartition

from harness.suites.importing.client import quotas, records
from harness.suites.importing.client.load import TOPIC as LOADED
from harness.suites.importing.client.site import SECONDS, Site, answered, results

Partitions = list[tuple[str, int]]

_GROUPS = [
    *(f"{state}-{kind}" for state in ("resting", "live") for kind in ("classic", "regex")),
    *("continued", "abandoned", "java"),
]
_TRANSACTIONAL_IDS = ["compacting", "continued", "abandoned", "java"]
_LEFT_BEHIND = "log.cleaner.threads"
_DYNAMIC = {source.value for source in ConfigSource if source.name.startswith(("DYNAMIC", "GROUP"))}


def take(site: Site) -> dict[str, object]:
    admin = site.admin()
    listing = admin.list_topics(timeout=SECONDS)
    names = sorted(listing.topics)
    partitions = _partitions_at_rest(admin)
    everything = records.read(site, partitions, committed=False)
    # Request each group by name first, which waits for its coordinator to load. ListGroups may omit
    # the groups of a coordinator that is still loading.
    offsets = [(name, *each) for name in _GROUPS for each in group_offsets(admin, name)]
    groups = answered(partial(_group_names, admin))
    return {
        "cluster id": listing.cluster_id,
        "topics": answered(partial(_topics, admin, names)),
        "settings": answered(partial(_settings, site, admin, names)),
        "records": everything,
        "committed records": records.read(site, partitions, committed=True),
        "log bounds": answered(partial(_bounds, admin, partitions)),
        "offsets by time": answered(partial(_by_time, admin, everything)),
        "group offsets": offsets,
        "group members": answered(partial(_members, admin, groups)),
        "producers": [(name, producers(site, name)) for name in ("events", "ledger", "java")],
        "transactions": transactions(site),
        "ACLs": answered(partial(_acls, admin)),
        "users": answered(partial(_users, admin)),
        "quotas": quotas.describe(site),
    }


def all_records(site: Site) -> list[records.Record]:
    return records.read(site, _partitions_at_rest(site.admin()), committed=False)


def group_offsets(admin: AdminClient, group: str) -> list[tuple[str, int, int, str | None]]:
    request = [ConsumerGroupTopicPartitions(group)]
    (found,) = answered(lambda: results(admin.list_consumer_group_offsets(request)))
    return sorted((p.topic, p.partition, p.offset, p.metadata) for p in found.topic_partitions)


def producers(site: Site, topic: str) -> list[tuple[int, int, int, int]]:
    """Returns the id, epoch, last sequence and transaction start of partition 0's producers."""

    def ask() -> list[tuple[int, int, int, int]]:
        with closing(kafka.KafkaAdminClient(bootstrap_servers=site.address)) as admin:
            (state,) = admin.describe_producers([kafka.TopicPartition(topic, 0)]).values()
        return sorted(
            (p.producer_id, p.producer_epoch, p.last_sequence, p.current_transaction_start_offset)
            for p in state.active_producers
        )

    return answered(ask)


def transactions(site: Site) -> list[tuple[str, int, str]]:
    """Each transactional id, its producer id, and the rest of its state."""

    def ask() -> list[tuple[str, int, str]]:
        with closing(kafka.KafkaAdminClient(bootstrap_servers=site.address)) as admin:
            described = admin.describe_transactions(_TRANSACTIONAL_IDS)
        return sorted(
            (
                name,
                each.producer_id,
                f"{each.state.value} epoch {each.producer_epoch} {sorted(each.topic_partitions)}"
                f" from {each.transaction_start_time_ms} for {each.transaction_timeout_ms} ms",
            )
            for name, each in described.items()
        )

    return answered(ask)


def _partitions_at_rest(admin: AdminClient) -> Partitions:
    return sorted(
        (name, index)
        for name, topic in admin.list_topics(timeout=SECONDS).topics.items()
        if not name.startswith("__") and name != LOADED
        for index in topic.partitions
    )


def _topics(admin: AdminClient, names: list[str]) -> list[object]:
    return [
        (topic.name, str(topic.topic_id), [[n.id for n in p.replicas] for p in topic.partitions])
        for topic in results(admin.describe_topics(TopicCollection(names)))
    ]


def _settings(site: Site, admin: AdminClient, names: list[str]) -> list[str]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    resources.append(ConfigResource(ResourceType.BROKER, "1"))
    if site.consumer_protocol:
        resources.append(ConfigResource(ResourceType.GROUP, "resting-regex"))
    return sorted(
        f"{resource.name}: {entry.name}={entry.value} from source {entry.source}"
        for resource, future in admin.describe_configs(resources).items()
        for entry in future.result(SECONDS).values()
        if entry.source in _DYNAMIC and entry.name != _LEFT_BEHIND
    )


def _bounds(admin: AdminClient, partitions: Partitions) -> list[object]:
    specs = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
    return [_look_up(admin, dict.fromkeys(partitions, spec)) for spec in specs]


def _by_time(admin: AdminClient, everything: list[records.Record]) -> list[object]:
    """Looks up offsets by the timestamps of sample records, to exercise the time indexes."""
    return [
        _look_up(admin, {r[:2]: OffsetSpec.for_timestamp(r.timestamp[1]) for r in sample})
        for sample in (everything[::-1], everything[::37], everything)
    ]


def _look_up(admin: AdminClient, specs: dict[tuple[str, int], OffsetSpec]) -> list[object]:
    futures = admin.list_offsets({TopicPartition(*name): spec for name, spec in specs.items()})
    return [(name, futures[TopicPartition(*name)].result(SECONDS).offset) for name in sorted(specs)]


def _group_names(admin: AdminClient) -> list[str]:
    listing = admin.list_consumer_groups().result(SECONDS)
    if listing.errors:
        raise KafkaException(listing.errors[0])
    return sorted(group.group_id for group in listing.valid)


def _members(admin: AdminClient, groups: list[str]) -> list[object]:
    return [
        (
            group.group_id,
            group.type.name,
            [
                (m.member_id, [(p.topic, p.partition) for p in m.assignment.topic_partitions])
                for m in group.members
            ],
        )
        for group in results(admin.describe_consumer_groups(groups))
    ]


def _acls(admin: AdminClient) -> list[str]:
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
    return sorted(map(repr, admin.describe_acls(anything).result(SECONDS)))


def _users(admin: AdminClient) -> list[str]:
    future = admin.describe_user_scram_credentials()
    assert not isinstance(future, dict)
    users = future.result(SECONDS)
    return sorted(
        f"{name} {info.mechanism.name} {info.iterations}"
        for name, user in users.items()
        for info in user.scram_credential_infos
    )
