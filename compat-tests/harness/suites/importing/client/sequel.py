"""What clients that start after the import must find."""

from harness.expect import expect, expect_equal
from harness.suites.importing.client import history, records, survey, topics
from harness.suites.importing.client.site import Site


def resume_groups(site: Site) -> None:
    """Requires that each group without members resumes exactly where it stopped on Kafka."""
    admin = site.admin()
    orders = records.read(site, history.ORDERS, committed=True)
    for group, (subscription, options) in history.resting_groups(site).items():
        consumer = site.consumer(group, options)
        ends = {index: end for _, index, end, _ in survey.group_offsets(admin, group)}
        unread = [record for record in orders if record.offset >= ends.get(record.partition, 0)]
        expect_equal(len(orders) - len(unread), history.ALREADY_READ, f"what {group} had read")
        consumer.subscribe([subscription])
        expect_equal(records.take(consumer, len(unread)), unread, f"what {group} went on to read")
        consumer.close()


def add_producers(site: Site) -> None:
    """New producers get ids above all of Kafka's, and can write to a new topic."""
    used = [producer_id for _, producer_id, _ in survey.transactions(site)]
    for topic in "events", "orders", "reborn":
        used += [producer_id for producer_id, *_ in survey.producers(site, topic)]
    topics.create(site, {"new": (1, {})})
    records.send(site.producer(), "new", records.numbered("idempotent", 1))
    transactor = site.transactor("new")
    transactor.begin_transaction()
    records.send(transactor, "new", records.numbered("transactional", 1))
    transactor.commit_transaction()
    new = [producer_id for producer_id, *_ in survey.producers(site, "new")]
    expect(len(new) == 2 and min(new) > max(used), f"new producer ids {new}, after {used}")
