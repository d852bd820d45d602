"""A single node grows into a cluster of three, which then survives the loss of that node's disk."""

from harness.broker import Endpoint
from harness.check import Context
from harness.cluster import PROMPT_GROUPS
from harness.driver import Driver, make_records
from harness.expect import expect_equal, expect_match
from harness.matrix import LIBRDKAFKA
from harness.metadata import partitions, wait_for_partitions
from harness.segments import read_batches
from harness.suites.cluster.admin_tools import Reassignment, wait_for_voters
from harness.suites.cluster.load import expect_log

PARTITIONS = 3
RECORDS = make_records(PARTITIONS, range(200))
SOURCE = make_records(1, range(3))


def growth(context: Context) -> None:
    single = context.broker()
    _fill(Driver(context, single, LIBRDKAFKA))
    producer_id = _committed_producer_id(context, single)

    cluster = context.grow(single, PROMPT_GROUPS)
    first, second, _ = cluster.nodes
    everything = partitions(first)
    expect_equal(
        {each.topic for each in everything},
        {"records", "source", "target", "__consumer_offsets", "__transaction_state"},
        "topics after the restart",
    )
    replicate = Reassignment(context, cluster, Reassignment.plan(everything, [1, 2, 3]))
    replicate.execute()
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 3), "three replicas of all")
    replicate.expect_completed()
    wait_for_voters(context, cluster, cluster.nodes)

    first.kill()
    first.wipe()
    wait_for_partitions(cluster, lambda each: each.leader in (2, 3), "nodes 2 and 3 to take over")
    expect_equal(_committed_producer_id(context, second), producer_id, "the copier's producer id")
    _expect_all_there(Driver(context, second, LIBRDKAFKA))

    first.start()
    wait_for_partitions(cluster, lambda each: each.in_sync_on(1, 2, 3), "node 1 to catch up")
    wait_for_voters(context, cluster, cluster.nodes)
    batches = [
        b for index in range(PARTITIONS) for b in read_batches(first.data / f"records-{index}")
    ]
    expect_equal(sum(b.record_count for b in batches), len(RECORDS), "records on the blank disk")


def _fill(driver: Driver) -> None:
    driver.create("records", PARTITIONS)
    driver.produce("records", RECORDS)
    driver.consume("records", "reader", len(RECORDS))
    driver.create("source", 1)
    driver.create("target", 1)
    driver.produce("source", SOURCE)
    driver.copy("source", "target", "copier", "commit", "abort", "commit")


def _expect_all_there(driver: Driver) -> None:
    expect_log(driver.consume("records", "newcomer", len(RECORDS)), RECORDS, "records")
    ends = dict.fromkeys(range(PARTITIONS), len(RECORDS) // PARTITIONS)
    expect_equal(driver.listing("records", "reader").committed, ends, "the group's offsets")

    # The copier resumes at the third record only if its transactionally committed offsets survived.
    driver.copy("source", "target", "copier", "commit")
    visible = driver.consume("target", "auditor", len(SOURCE), "read-committed")
    expect_equal(
        [(record.key, record.value) for record in visible],
        [(record.key, "commit") for record in SOURCE],
        "what read_committed sees",
    )


def _committed_producer_id(context: Context, broker: Endpoint) -> int:
    table = context.tool(broker, "transactions", "describe", "--transactional-id", "copier")
    return int(expect_match(r"^\d+\s+copier\s+(\d+)\s+\d+\s+CompleteCommit\b", table)[1])
