"""A backup of a running cluster restores to what it promises, whatever fails meanwhile."""

import json
import random
import shutil
import time
from functools import partial
from pathlib import Path

from harness import secured
from harness.broker import Broker, Ottla
from harness.check import Check, Context
from harness.expect import expect, expect_equal, expect_match, wait_until
from harness.faults.programs import build_python
from harness.process import Process, wait_while_running
from harness.suites.commands.program import Program
from harness.suites.disks.injection import kills_at_each_step
from harness.suites.operations import backup_ledger as ledger
from harness.suites.queues import unfinished
from harness.suites.queues.programs import JAVA_NEEDS
from harness.suites.queues.site import SHARE_SETTINGS
from harness.toolchain import require

ROUNDS = 6


def checks() -> list[Check]:
    strace = partial(require, "strace")
    on_ottla = {
        "under-faults": under_faults,
        "killed-backup": killed_backup,
        "killed-restore": killed_restore,
        "damage": damage,
        "lost-records": lost_records,
        "secured": with_security,
        "beside-production": beside_production,
    }
    return [
        *(
            Check(f"operations/backup/{name}", run, [build_python, strace], ottla_only=True)
            for name, run in on_ottla.items()
        ),
        Check("operations/backup/queues", queues, JAVA_NEEDS, ottla_only=True),
    ]


def under_faults(context: Context) -> None:
    """Backs up during transactions and compaction, while brokers and backups are killed."""
    chance = random.Random(context.seed)
    cluster = context.cluster(settings=ledger.SETTINGS)
    ottla = Program(context, "-b", cluster.address)
    writing = ledger.start_writing(context, cluster)
    backup = context.scratch / "backup"
    for number in range(ROUNDS):
        _await_progress(writing)
        promised = ledger.acknowledged(writing)
        throttle = ("--throttle", "200KB") if chance.random() < 0.5 else ()
        running = ottla.start("backup", "--to", backup, "--timeout", "60s", *throttle)
        victim = chance.choice(cluster.nodes) if number % 2 else None
        if victim is not None:
            time.sleep(chance.uniform(0, 0.1))
            victim.kill()
        running.finish()
        if victim is not None:
            victim.start()

        interrupted = ottla.start("backup", "--to", backup)
        time.sleep(chance.uniform(0, 0.1))
        interrupted.kill()
        data = context.scratch / f"restored-{number}"
        Program(context).run("backup", "--verify", backup)
        Program(context).run("restore", "--from", backup, "--data-dir", data)
        restored = ledger.start_node(context, data)
        ledger.audit(context, restored, promised)
        restored.stop()
    writing.finish()


def _await_progress(writing: Process) -> None:
    before = ledger.acknowledged(writing)

    def has_progressed() -> bool:
        now = ledger.acknowledged(writing)
        return all(
            now.get(name, 0) > before.get(name, 0) + 5 for name in (*ledger.WRITERS, "table")
        )

    wait_while_running([writing], has_progressed, "every writer to go on")


def killed_backup(context: Context) -> None:
    """A first and a later backup are killed at each file system step, and then repeated."""
    broker = context.broker(ledger.SETTINGS)
    ottla = Program(context, "-b", broker.address)
    offline = Program(context)
    earlier = context.scratch / "earlier"
    backup = context.scratch / "backup"
    for topic in "kept", "deleted":
        ottla.produce(topic, "first")
    old = ottla.json("backup", "--to", earlier)["bytes"]
    ottla.run("topic", "delete", "deleted")
    for topic in "kept", "added":
        ottla.produce(topic, "second", "third")
    new = ottla.json("backup", "--to", backup)["bytes"]
    files = _segments(backup)

    for is_first in True, False:
        shutil.rmtree(backup, ignore_errors=True)
        if not is_first:
            shutil.copytree(earlier, backup)
        for step in kills_at_each_step(context, ottla.command("backup", "--to", backup)):
            if not is_first:
                usable = offline.json("backup", "--verify", backup)["bytes"]
                expect(usable in (old, new), f"after {step} the backup has {usable} bytes")
            ottla.run("backup", "--to", backup)
            expect_equal(offline.json("backup", "--verify", backup)["bytes"], new, f"after {step}")
            expect_equal(_segments(backup), files, f"the segments after {step}")
            shutil.rmtree(backup)
            if not is_first:
                shutil.copytree(earlier, backup)


def killed_restore(context: Context) -> None:
    """A restore is killed at each file system step. No node starts on it until it is repeated."""
    broker = context.broker(ledger.SETTINGS)
    ottla = Program(context, "-b", broker.address)
    backup = context.scratch / "backup"
    data = context.scratch / "restored"
    ottla.produce("orders", "first", "second")
    ottla.run("backup", "--to", backup)
    restore = ("restore", "--from", str(backup), "--data-dir", str(data))
    refusals = 0
    for step in kills_at_each_step(context, Program(context).command(*restore)):
        version = data / "ottla.version"
        state = version.read_text().strip() if version.exists() else None
        if state == "restoring":
            node = Ottla(context.ottla, context.processes, data, {})
            node.launch()
            expect_match("a restore that did not finish; run `ottla restore`", node.expect_exit())
            refusals += 1
        if state in (None, "restoring"):
            Program(context).run(*restore)
        restored = ledger.start_node(context, data)
        values = Program(context, "-b", restored.address).values("orders")
        expect_equal(values, ["first", "second"], f"the records after {step}")
        restored.stop()
        shutil.rmtree(data)
    expect(refusals > 10, f"only {refusals} kills left an unfinished restore")


def _segments(backup: Path) -> list[bytes]:
    return sorted(path.read_bytes() for path in backup.rglob("*.log"))


def damage(context: Context) -> None:
    """A later run copies only what is new. Damage is found, never restored, and can be mended."""
    broker = context.broker(ledger.SETTINGS)
    ottla = Program(context, "-b", broker.address)
    offline = Program(context)
    backup = context.scratch / "backup"
    ottla.run("topic", "create", "bulk", "--partitions", "1")
    ledger.start(context, "fill", broker, "bulk", "6").finish()

    throttled = ottla.start("backup", "--to", backup, "--throttle", "1MB")
    segments = backup / "partitions"
    wait_while_running([throttled], segments.exists, "the backup to begin")
    ottla.expect_refusal("backup", "--to", backup, saying="in use by another")
    progress = backup / "ottla-backup-progress"
    claimed = progress.read_bytes()
    wait_while_running([throttled], lambda: progress.read_bytes() != claimed, "saved progress")
    throttled.kill()
    offline.expect_refusal("backup", "--verify", backup, saying="first backup .* has not finished")
    resumed = ottla.json("backup", "--to", backup)
    expect(0 < resumed["copied_bytes"] < resumed["bytes"] - 1e6, f"no progress was kept: {resumed}")
    ottla.produce("bulk", "last")
    expect(0 < ottla.json("backup", "--to", backup)["copied_bytes"] < 200, "too much was copied")

    (segment,) = segments.rglob("*.log")
    content = bytearray(segment.read_bytes())
    content[len(content) // 2] ^= 1
    segment.write_bytes(content)
    report = offline.json("backup", "--verify", backup, status=1)
    expect_equal(report["damaged_partitions"], 1, "damaged partitions")
    expect_match(f"bulk-0 is damaged: {segment}", report["problems"][0])
    data = context.scratch / "restored"
    offline.expect_refusal("restore", "--from", backup, "--data-dir", data, saying="is damaged")
    segment.unlink()
    expect_match("bulk-0 was copied again", ottla.json("backup", "--to", backup)["notes"][0])
    offline.run("restore", "--from", backup, "--data-dir", data)

    offline.expect_refusal("restore", "--from", backup, "--data-dir", data, saying="not empty")
    ottla.expect_refusal("backup", "--to", data, saying="not empty, and holds no backup")
    other = Program(context, "-b", context.broker().address)
    other.expect_refusal("backup", "--to", backup, saying="another cluster")


def lost_records(context: Context) -> None:
    """A backup keeps the records that the cluster has lost, until it is told to drop them."""
    cluster = context.cluster(settings=ledger.SETTINGS)
    ottla = Program(context, "-b", ",".join(node.address for node in cluster.nodes))
    backup = context.scratch / "backup"
    ottla.run("topic", "create", "single", "--partitions", "1", "--replication-factor", "1")
    ottla.produce("single", "first", "second")
    whole = ottla.json("backup", "--to", backup)["bytes"]
    (topic,) = ottla.json("topic", "describe", "single")
    holder = cluster.node(topic["partitions"][0]["leader"])
    Program(context).expect_refusal("backup", "--verify", holder.data, saying="holds no backup")
    holder.kill()
    shutil.rmtree(holder.data)
    holder.start()
    wait_until(lambda: ottla.succeeds("cluster", "check"), "the cluster to be whole")

    ottla.expect_refusal("backup", "--to", backup, saying="records of single-0 .* --accept-loss")
    expect_equal(Program(context).json("backup", "--verify", backup)["bytes"], whole, "the size")
    accepted = ottla.json("backup", "--to", backup, "--accept-loss")
    expect_match("single-0 was copied again", accepted["notes"][0])
    expect(accepted["bytes"] < whole, f"the lost records are still in the backup: {accepted}")


def with_security(context: Context) -> None:
    """Only a super user may back up. The users, ACLs, quotas and settings are restored."""
    cluster = context.cluster([secured.NODE], secured.settings())
    node = cluster.node(1)
    as_admin = context.properties("admin", secured.admin().java_settings())
    as_user = context.properties("user", secured.user().java_settings())
    admin = Program(context, "-b", node.address, "--command-config", as_admin)
    backup = context.scratch / "backup"
    admin.run("topic", "create", "orders", "--config", "retention.ms=123456789")
    admin.run("user", "create", "ann", stdin="ann-password\n")
    admin.run("acl", "add", "--user", "app", "--operation", "all", "--cluster")
    admin.run("acl", "add", "--user", "app", "--operation", "all", "--topic", "*")
    admin.run("quota", "set", "--user", "ann", "producer_byte_rate=1MB", "--execute")
    admin.run("config", "set", "log.retention.ms=30d", "--execute")
    user = Program(context, "-b", node.address, "--command-config", as_user)
    user.expect_refusal("backup", "--to", backup, saying="only to a super user")
    expect(not backup.exists(), "a refused backup has made its directory")

    admin.run("backup", "--to", backup)
    exposed = [path for path in (backup, *backup.rglob("*")) if path.stat().st_mode & 0o077]
    expect_equal(exposed, [], "files that other users can read")
    commands = "user list", "acl list", "quota list", "config get", "config get --topic orders"
    listings = [command.split() for command in commands]
    expected = [admin.json(*listing) for listing in listings]
    node.stop()
    node.wipe()
    Program(context).run("restore", "--from", backup, "--data-dir", node.data)
    node.start()
    expect_equal([admin.json(*listing) for listing in listings], expected, "the restored metadata")


def beside_production(context: Context) -> None:
    """A restored node has its own identity and the chosen topics, and can grow to three nodes."""
    production = context.cluster(settings=ledger.SETTINGS)
    ottla = Program(context, "-b", production.address)
    backup = context.scratch / "backup"
    for topic in "shop.orders", "shop.carts", "mail":
        ottla.produce(topic, "first", "second")
        ottla.run("consume", topic, "--group", "billing")
        ottla.produce(topic, "third")
    ottla.run("backup", "--to", backup)
    restore = ("restore", "--from", str(backup), "--data-dir")
    offline = Program(context)
    offline.expect_refusal(*restore, context.scratch / "none", "--topic", "shop", saying="no topic")

    # With production's own settings, the restored node finds production, and stops.
    intruder = Ottla(context.ottla, context.processes, context.scratch / "intruder", {})
    offline.run(*restore, intruder.data, "--node-id", "4")
    intruder.settings = {**production.node(1).settings, "node.id": "4", "process.roles": "broker"}
    intruder.settings["listeners"] = f"PLAINTEXT://{intruder.address}"
    intruder.launch()
    expect_match("restored from a backup", intruder.expect_exit())

    named = {**ledger.SETTINGS, "cluster.id": "drill"}
    single = _restored_broker(context, backup, named, "--topic", "shop.*")
    alone = Program(context, "-b", single.address)
    names = [topic["name"] for topic in json.loads(alone.run("topic", "list", "--json"))]
    expect_equal(names, ["shop.carts", "shop.orders"], "the restored topics")
    expect_equal(alone.json("cluster", "status")["cluster_id"], "drill", "the cluster id")
    alone.produce("shop.orders", "fourth")

    grown = context.grow(single, named)
    three = Program(context, "-b", grown.address)
    three.run("topic", "alter", "--all", "--replication-factor", "3", "--execute", "--wait")
    wait_until(lambda: three.succeeds("cluster", "check"), "the grown cluster to be healthy")
    grown.node(1).kill()
    unread = three.values("shop.orders", "--group", "billing", "--timeout", "60s")
    expect_equal(unread, ["third", "fourth"], "the records after the restored offset")
    expect_equal(ottla.values("shop.orders"), ["first", "second", "third"], "production's records")


def queues(context: Context) -> None:
    """A restored share group and a restored streams group get exactly their unfinished records."""
    cluster = context.cluster(settings=SHARE_SETTINGS)
    backup = context.scratch / "backup"
    clients = unfinished.leave(context, cluster)
    Program(context, "-b", cluster.address).run("backup", "--to", backup)
    clients.process.kill()
    cluster.stop()
    unfinished.expect_resumed(context, _restored_broker(context, backup, SHARE_SETTINGS))


def _restored_broker(
    context: Context, backup: Path, settings: dict[str, str], *flags: str
) -> Broker:
    broker = context.broker(settings)
    broker.stop()
    shutil.rmtree(broker.data)
    Program(context).run("restore", "--from", backup, "--data-dir", broker.data, *flags)
    broker.start()
    return broker
