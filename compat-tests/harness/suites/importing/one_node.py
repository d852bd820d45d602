"""Imports of a Kafka that is a single node."""

from harness.check import Context
from harness.cluster import Quorum
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.suites.importing import importer, refusals, source
from harness.suites.importing.migration import Migration
from harness.suites.log_dirs import view
from harness.suites.log_dirs.site import set_log_dirs


def newest(context: Context) -> None:
    """Imports the newest Kafka, after trying the imports that must be refused.

    They share one Kafka, because starting and filling another takes 15 seconds.
    """
    migration = Migration(context, source.new_kafka(context, quorum=Quorum.BOOTSTRAP_SERVERS))
    old, new = migration.kafka.node(1), migration.ottla.node(1)
    refusals.expect_refused(context, old.data, new.data, "running")
    old.stop()
    migration.note_source()
    refusals.zookeeper_era(context, old.data)
    refusals.too_little_space(context, old.data)
    plan = importer.run(context, old.data, new.data, "--dry-run")
    expect(plan["dry_run"] and not new.data.exists(), "the dry run was not dry")
    expect_match("log.cleaner.threads", "\n".join(plan["left_behind"]))
    refusals.interruption(context, old.data, new)
    refusals.flipped_byte(context, old.data, new)

    (report,) = migration.import_nodes(migration.ottla)
    expect_equal(report, {**plan, "dry_run": False}, "the report, compared with the dry run's")
    refusals.occupied_target(context, old.data, new.data)
    migration.carry_on()
    migration.finish()


def earlier(release: str, context: Context) -> None:
    migration = Migration(context, source.new_kafka(context, release), release)
    source.stop_cleanly(migration.kafka)
    migration.note_source()
    migration.import_nodes(migration.ottla)
    migration.carry_on()
    migration.finish()


def several_directories(context: Context) -> None:
    """Imports a node with two `log.dirs` and a separate `metadata.log.dir` into one directory."""
    kafka = source.new_kafka(context)
    old = kafka.node(1)
    first, second = kafka.data / "first", kafka.data / "second"
    old.settings |= {"log.dirs": f"{first},{second}", "metadata.log.dir": str(old.data)}
    migration = Migration(context, kafka)
    source.stop_cleanly(kafka)
    expect(all(any(each.glob("*/*.log")) for each in (first, second)), "a directory is empty")
    migration.note_source()
    new = migration.ottla.node(1)
    refusals.expect_refused(context, old.data, new.data, "--from", "--from", str(first))
    migration.import_nodes(migration.ottla, "--from", first, "--from", second)
    migration.carry_on()
    migration.finish()


def kept_layout(context: Context) -> None:
    """Imports a node with two `log.dirs` into two directories, each with the same replicas."""
    kafka = source.new_kafka(context)
    old = kafka.node(1)
    sources = [old.data, kafka.data / "second"]
    targets = [context.scratch / "first", context.scratch / "second"]
    set_log_dirs(old, sources)
    migration = Migration(context, kafka)
    layout = {place: targets[sources.index(path)] for place, path in view.layout(old).items()}
    expect_equal(set(layout.values()), set(targets), "the directories that will hold replicas")
    source.stop_cleanly(kafka)
    migration.note_source()
    new = migration.ottla.node(1)
    set_log_dirs(new, targets)
    migration.import_nodes(migration.ottla, "--from", sources[1])
    migration.carry_on()
    found = view.layout(new)
    expect_equal({place: found.get(place) for place in layout}, {**layout}, "the replicas' places")
    for target in targets:
        strays = [it for it in view.places_on_disk(target) if layout.get(it, target) != target]
        expect_equal(strays, [], f"the other directory's replicas in {target}")
    migration.finish()


def killed(context: Context) -> None:
    # Checkpoint often: a killed Kafka forgets any DeleteRecords since its last checkpoint, which by
    # default it writes once a minute.
    prompt = {"log.flush.start.offset.checkpoint.interval.ms": "200"}
    migration = Migration(context, source.new_kafka(context, settings=prompt))
    old = migration.kafka.node(1)
    starts = old.data / "log-start-offset-checkpoint"
    cuts = {"trimmed 0 17", "emptied 0 40"}
    wait_until(lambda: cuts <= set(starts.read_text().splitlines()), "Kafka's checkpoint")
    migration.clients.step("start-load")
    migration.kafka.kill()
    # Append a partial batch to simulate a torn write, which the kill itself seldom causes.
    segment = max((old.data / "load-0").glob("*.log"))
    data = segment.read_bytes()
    segment.write_bytes(data + data[:100])
    migration.note_source()
    migration.import_nodes(migration.ottla)
    migration.ottla.start()
    migration.clients.step("finish-load")
    migration.carry_on()
    migration.finish()
