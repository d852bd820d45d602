"""`ottla consume --share` is a worker of a share group."""

from harness.check import Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.metadata import partitions, wait_for_partitions
from harness.process import Process, wait_while_running
from harness.suites.commands.program import expect_soon, json_lines
from harness.suites.queues.dead_letters import COPY, ENABLED, TOPIC_SETTING, source_of
from harness.suites.queues.remote import RELEASE, Queue, Remote, offsets
from harness.suites.queues.site import SETTINGS, Site


def two_workers(site: Site) -> None:
    """Two workers on one partition print each record once between them, and leave on SIGTERM."""
    queue = site.queue()
    workers = [follow(site, queue) for _ in range(2)]
    expect_soon(lambda: _members(site, queue), 2, "the number of members")
    written: list[int] = []

    def both_have_worked() -> bool:
        written.extend(queue.write(range(10)))
        return all(len(worker.lines()) >= 100 for worker in workers)

    wait_while_running(workers, both_have_worked, "both workers to get records")
    queue.expect_lag(0)
    for worker, left in zip(workers, (1, 0), strict=True):
        expect_equal(worker.terminate(), 0, "a worker's exit status on SIGTERM")
        # There is no wait here, because a session that expires would also remove the member.
        expect_equal(_members(site, queue), left, "the members that are left")
    printed = [each for worker in workers for each in json_lines(worker.stdout)]
    found = sorted((each["offset"], each["delivery_count"]) for each in printed)
    expect_equal(found, [(offset, 1) for offset in written], "the deliveries to both workers")


def counted(site: Site) -> None:
    """`--count` stops inside a batch, and costs the other records of any partition no delivery."""
    queue = site.queue(partitions=3)
    places = [(p, offset) for p in range(3) for offset in queue.write(range(10), p)]
    # A partition has a lag only once it has a start offset, and a short run may not reach them all.
    reset = ("--share", "--topic", queue.name, "--to", "beginning", "--execute")
    site.ottla.run("group", "reset", queue.name, *reset)
    found = []
    for wanted in 1, 4, 13:
        taken = _take(site, queue, "--count", str(wanted))
        expect_equal(len(taken), wanted, "the number of printed records")
        found += taken
        queue.expect_lag(len(places) - len(found))
    found += _take(site, queue)
    expect_equal(sorted(found), [(*place, 1) for place in places], "the deliveries of all runs")
    expect_equal(_take(site, queue, "--count", "5"), [], "the records of a finished queue")


def formats(site: Site) -> None:
    queue = site.queue()
    queue.write(["a", "b", "c"])
    worker = queue.worker("releasing", limit=1)
    worker.settle(1, lambda _: RELEASE)
    worker.close()
    one = ("--share", queue.name, "--count", "1")
    (printed,) = site.ottla.records(queue.name, *one)
    plain = site.ottla.records(queue.name)[0]
    expect_equal(printed, {**plain, "delivery_count": 2}, "a released record as JSON")
    expect_equal(site.ottla.values(queue.name, *one), ["job b"], "a record as text")
    keyed = site.ottla.values(queue.name, *one, "--key-separator", "=")
    expect_equal(keyed, ["c=job c"], "a record with its key")


def new_group(site: Site) -> None:
    """A new group starts at the end. The command that its note offers gets the earlier records."""
    queue = Queue(site.remote, site.context.label)
    site.remote.create_topic(queue.name)
    queue.write(["early"])
    first = site.ottla.finished("consume", queue.name, "--share", queue.name)
    expect_equal(first.stdout, "", "the records of a new group")
    site.ottla.run(*expect_match("`ottla (group reset .*?)`", first.stderr)[1].split(), "--execute")
    expect_equal(_take(site, queue), [(0, 0, 1)], "the deliveries after the reset")


def rejecting(site: Site) -> None:
    topic = f"dlq.{site.context.label}"
    site.remote.create_topic(topic, settings=ENABLED)
    queue = site.queue(group={TOPIC_SETTING: topic, **COPY})
    queue.write(range(5))
    rejected = _take(site, queue, "--reject", "--count", "2")
    expect_equal(rejected, [(0, 0, 1), (0, 1, 1)], "the rejected records")
    expect_equal(_take(site, queue), [(0, n, 1) for n in range(2, 5)], "the other records")
    queue.expect_lag(0)
    expect_soon(
        lambda: sorted((source_of(each), str(each.value)) for each in site.remote.read(topic)),
        [((0, 0), "job 0"), ((0, 1), "job 1")],
        "the dead letters",
    )


def transactions(isolation: str, site: Site) -> None:
    """Markers are neither printed, counted nor left unfinished."""
    queue = site.queue(group={"share.isolation.level": isolation})
    expected = []
    for ending in "commit", "abort", "commit", "commit", "abort":
        site.remote.call("topics", "begin", id=queue.name)
        written = queue.write([ending] * 2)
        site.remote.call("topics", ending)
        if ending == "commit" or isolation == "read_uncommitted":
            expected += [(0, offset, 1) for offset in written]
    # A transaction ends before its marker is written. This record is stable only after the marker.
    expected += [(0, offset, 1) for offset in queue.write(["plain"])]
    stable = (queue.name, "--read-committed")
    wait_until(lambda: "job plain" in site.ottla.values(*stable), "the last marker")
    expect_equal(_take(site, queue, "--count", "3"), expected[:3], "the first three records")
    expect_equal(_take(site, queue), expected[3:], "the other records")
    queue.expect_lag(0)


def compacted(site: Site) -> None:
    """Offsets that compaction has removed are neither counted nor left unfinished."""
    eager = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01", "segment.ms": "100"}
    queue = site.queue(topic=eager)
    queue.write(["replaced"] * 10)
    queue.write(["replaced", "kept", "replaced", "also kept", "replaced"])
    kept = [11, 13, *queue.write(["replaced"])]

    def is_compacted() -> bool:
        # Only a write rolls the segment, and the newest segment is never compacted.
        kept.extend(queue.write([f"filler {len(kept)}"]))
        return offsets(site.remote.read(queue.name)) == kept

    wait_until(is_compacted, "compaction")
    expected = [(0, offset, 1) for offset in kept]
    expect_equal(_take(site, queue, "--count", "2"), expected[:2], "the first two records")
    expect_equal(_take(site, queue), expected[2:], "the other records")
    queue.expect_lag(0)


def other_type(site: Site) -> None:
    """A consumer group's name is refused for a worker, and a share group's for a consumer."""
    queue, readers = site.queue(), f"{site.context.label}-readers"
    queue.write(range(3))
    consume = ("consume", queue.name)
    site.ottla.run(*consume, "--group", readers, "--count", "1")
    refusal = site.ottla.expect_refusal(*consume, "--share", readers, saying="another type")
    site.ottla.expect_refusal("group", "reset", readers, "--share", "--to", "end", saying="--share")
    rest = site.ottla.values(queue.name, "--group", readers)
    expect_equal(rest, ["job 1", "job 2"], "the consumer group's records after the refusals")

    _take(site, queue, "--count", "1")
    converse = site.ottla.expect_refusal(*consume, "--group", queue.name, saying=queue.name)
    expect_equal(_take(site, queue), [(0, 1, 1), (0, 2, 1)], "the share group's records")
    # Such a command would rewind the consumer group.
    expect("group reset" not in refusal, f"the refusal advises a reset:\n{refusal}")
    expect_match("another type|share group", converse)


def killed_leader(context: Context) -> None:
    """Workers outlast the kill of a partition's leader, and then that of their coordinator."""
    cluster = context.cluster(settings=SETTINGS)
    site = Site(context, cluster, Remote(context, cluster))
    queue = site.queue(partitions=3)
    workers = [follow(site, queue) for _ in range(2)]
    written: list[tuple[int, int]] = []

    def write() -> None:
        written.extend((p, offset) for p in range(3) for offset in queue.write(range(20), p))

    def printed() -> list[tuple[int, int]]:
        records = json_lines("".join(f"{line}\n" for each in workers for line in each.lines()))
        return [(each["partition"], each["offset"]) for each in records]

    def drain() -> None:
        wait_while_running(workers, lambda: set(printed()) == set(written), "every record")
        queue.expect_lag(0)

    for kills_coordinator in False, True:
        write()
        drain()
        accepted = sorted(printed())
        finished = set(written)
        coordinator = queue.admin("describe")["coordinator"]
        leaders = {each.leader for each in partitions(cluster) if each.topic == queue.name}
        node = cluster.node(coordinator if kills_coordinator else min(leaders - {coordinator}))
        write()
        node.kill()
        write()
        drain()
        # Only a record that was in flight at the kill may be printed twice.
        again = sorted(place for place in printed() if place in finished)
        expect_equal(again, accepted, "the deliveries of records that were accepted before")
        node.start()
        wait_for_partitions(cluster, lambda each: len(each.isr) == 3, "full ISRs")
    for worker in workers:
        expect_equal(worker.terminate(), 0, "a worker's exit status on SIGTERM")
    expect(not queue.admin("describe")["members"], "a worker has not left the group")


def follow(site: Site, queue: Queue) -> Process:
    """Starts a worker that prints JSON until it is stopped."""
    return site.ottla.start("consume", queue.name, "--share", queue.name, "--follow", "--json")


def _members(site: Site, queue: Queue) -> int:
    """The group does not exist until its first worker has joined."""
    if all(group["name"] != queue.name for group in site.ottla.json("group", "list")):
        return 0
    return len(site.ottla.json("group", "describe", queue.name)["members"])


def _take(site: Site, queue: Queue, *flags: str) -> list[tuple[int, int, int]]:
    """Runs a worker, and returns each printed record's partition, offset and delivery count."""
    records = site.ottla.records(queue.name, "--share", queue.name, *flags)
    return [(each["partition"], each["offset"], each["delivery_count"]) for each in records]
