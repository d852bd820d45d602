"""Creates, changes and deletes topics and settings."""

from collections.abc import Mapping

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from harness.expect import wait_until
from harness.suites.importing.client.site import SECONDS, Site, results


def create(site: Site, topics: Mapping[str, tuple[int, dict[str, str]]]) -> None:
    """Takes each topic's partition count and settings, and waits until every broker knows them."""
    admin = site.admin()
    new = [NewTopic(name, count, config=settings) for name, (count, settings) in topics.items()]
    results(admin.create_topics(new))
    for broker in site.address.split(","):
        _wait_until_listed(Site(broker, "", False), set(topics))


def _wait_until_listed(site: Site, names: set[str]) -> None:
    admin = site.admin()
    wait_until(lambda: names <= set(admin.list_topics(timeout=SECONDS).topics), f"topics {names}")


def delete(site: Site, name: str) -> None:
    admin = site.admin()
    results(admin.delete_topics([name]))
    wait_until(lambda: name not in admin.list_topics(timeout=SECONDS).topics, f"{name} to go")


def configure(site: Site, kind: ResourceType, name: str, changes: Mapping[str, str | None]) -> None:
    """Sets the configs in `changes`, and deletes those whose value is None."""
    entries = [
        ConfigEntry(
            key,
            value,
            incremental_operation=AlterConfigOpType.SET if value else AlterConfigOpType.DELETE,
        )
        for key, value in changes.items()
    ]
    admin = site.admin()
    resource = ConfigResource(kind, name, incremental_configs=entries)
    results(admin.incremental_alter_configs([resource]))
