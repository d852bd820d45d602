"""ottla, when run under the name of one of Kafka's scripts, is compared with that script."""

from harness.check import Check
from harness.jvm import tool_options
from harness.suites.stand_ins import administration, connecting, groups, health, records, server

_CHECKS = {
    "topics": administration.topics,
    "configs": administration.configs,
    "acls": administration.acls,
    "console-producer": records.console_producer,
    "console-consumer": records.console_consumer,
    "get-offsets": records.get_offsets,
    "consumer-groups": groups.consumer_groups,
    "broker-api-versions": health.broker_api_versions,
    "cluster": health.cluster_id,
    "metadata-quorum": health.metadata_quorum,
    "topic-filters": health.topic_filters,
    "storage": server.storage,
    "server-start": server.server_start,
    "login": connecting.login,
    "late-broker": connecting.late_broker,
    "lacking-options": connecting.lacking_options,
}


def checks() -> list[Check]:
    return [
        Check(f"stand-ins/{name}", run, needs=[tool_options], seconds=480, ottla_only=True)
        for name, run in _CHECKS.items()
    ]
