"""Share groups at ten times their usual size, with the franz-go workers of clients/crowd.

That program fails if a group gets a record twice, and ends only once every record is accepted.
"""

from harness.expect import expect_equal
from harness.suites.queues.programs import build_crowd
from harness.suites.queues.remote import Queue
from harness.suites.queues.site import Site

BATCH_RECORDS = 4
"""The window of 2,000 offsets must have room for two batches for each of 200 workers."""


def partitions(site: Site) -> None:
    _run(site, partitions=1000, groups=1, workers=10, batches=2000)


def workers(site: Site) -> None:
    """All 200 workers, the most that a group may have, hold records of one partition at once."""
    _run(site, partitions=1, groups=1, workers=200, batches=2000)


def groups(site: Site) -> None:
    _run(site, partitions=1, groups=500, workers=1, batches=10)


def _run(site: Site, **sizes: int) -> None:
    topic = site.context.label
    site.remote.create_topic(topic, sizes["partitions"])
    flags = [
        "-verbose",
        f"-batch-size={BATCH_RECORDS}",
        *(f"-{name}={size}" for name, size in sizes.items()),
    ]
    where = f"-bootstrap={site.cluster.nodes[0].address}", f"-topic={topic}"
    crowd = site.context.processes.start("crowd", [build_crowd(), *where, *flags, "work"])
    crowd.finish("go\n")
    expect_equal(crowd.lines(), ["ready", "done"], "the output of the workers")
    listed = [name for name in site.remote.call("administrator", "list-groups") if topic in name]
    expect_equal(len(listed), sizes["groups"], "the number of groups")
    last = Queue(site.remote, f"{topic}-{sizes['groups'] - 1}")
    expect_equal(len(last.admin("offsets")), sizes["partitions"], "partitions with a start offset")
    last.expect_lag(0)
