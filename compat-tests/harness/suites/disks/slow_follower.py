"""A follower whose syncs are slow delays only the partition that needs them."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.check import Context
from harness.expect import expect
from harness.suites.disks.client import Client, Place, retrying
from harness.suites.disks.injection import SYNCS, delayed
from harness.suites.disks.ledger import Ledger
from harness.suites.disks.server import report

SYNC_SECONDS = 1.0
# With this setting, the leader waits for a slow follower and does not take it out of the ISR.
SETTINGS = {"replica.lag.time.max.ms": "60000"}


def delays_no_other_partition(context: Context) -> None:
    """DeleteRecords makes the follower sync one partition, while another is written to."""
    ledger = Ledger()
    cluster = context.cluster(settings=SETTINGS)
    trimmed, busy = Place("trimmed"), Place("busy")
    port = cluster.node(1).port
    with Client(port) as producer, Client(port) as admin, ThreadPoolExecutor(1) as background:
        for place in trimmed, busy:
            admin.create_topic(place.topic, replicas=[1, 2, 3])
            for _ in range(2):
                retrying(partial(ledger.write, producer, place))
        with delayed(context, cluster.node(3), SYNCS, SYNC_SECONDS):
            began = time.monotonic()
            deletion = background.submit(admin.delete_records, trimmed, 1)
            slowest = 0.0
            while not deletion.done():
                sent = time.monotonic()
                ledger.write(producer, busy)
                slowest = max(slowest, time.monotonic() - sent)
            deletion.result()
            deleting = time.monotonic() - began
    report(f"DeleteRecords took {deleting:.2f} s, and the slowest write beside it {slowest:.3f} s")
    expect(deleting >= SYNC_SECONDS, "DeleteRecords did not wait for the follower's sync")
    expect(slowest < SYNC_SECONDS, "a write waited for the sync of another partition")
