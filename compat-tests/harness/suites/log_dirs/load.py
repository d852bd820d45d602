"""The fault tests' idempotent and transactional clients, as load whose history is audited."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from harness.expect import expect
from harness.faults.checker import anomalies
from harness.faults.workload import Workload
from harness.suites.disks.server import report
from harness.suites.log_dirs.site import Site


@contextmanager
def audited_load(site: Site) -> Iterator[Workload]:
    """Runs the clients during the block. Afterwards their history must have no anomaly."""
    workload = Workload(site.context, site, random.Random(site.context.seed))
    workload.wait_for_progress()
    site.wait_until_healthy()
    yield workload
    site.wait_until_healthy()
    workload.finish()
    history = workload.history()
    found = [f"{kind}: {detail}" for kind, detail in islice(anomalies(history), 10)]
    expect(not found, "\n".join(found))
    report(f"audited {len(history.writes)} records and {len(history.transactions)} transactions")
    site.expect_whole()
