"""Three nodes take ten times the size of their disks, while nodes and the store fail."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from harness.check import Context
from harness.expect import expect, expect_equal
from harness.faults.history import Read
from harness.process import wait_while_running
from harness.suites.commands.program import expect_soon
from harness.suites.disks.client import Place
from harness.suites.disks.filesystems import MIB, tmpfs
from harness.suites.disks.server import report
from harness.suites.tiering.ledger import Ledger
from harness.suites.tiering.proxy import HEALTHY, Conditions, Fault
from harness.suites.tiering.site import Offset, Site, first_local_offset, with_store

DISK_MIB = 16
DATA_MIB = 10 * DISK_MIB
MIB_PER_SECOND = 4
STEP_MIB = 8
OUTAGE_MIB = 3
"""What is written while the store takes nothing. The disks must have room for it."""
SETTINGS = {
    "log.disk.reserve.bytes": str(3 * MIB),
    "log.journal.bytes": str(MIB),
    "remote.storage.cache.bytes": str(16 * MIB),
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
}

SLOW = Conditions(latency_seconds=0.15)
FAILING = Conditions(faults=(Fault.ERROR, Fault.ERROR_AFTER_EFFECT), share=0.3)
CORRUPTING = Conditions(faults=(Fault.CORRUPT, Fault.CUT), share=0.3)
HANGING = Conditions(faults=(Fault.HANG,))
DOWN = Conditions(refusing=True)


def on_small_disks(context: Context) -> None:
    with ExitStack() as mounts, with_store(context) as sites:
        site = sites.three_nodes("node", SETTINGS)
        for node in site.nodes:
            disk = mounts.enter_context(tmpfs(context.scratch / node.name, DISK_MIB * MIB))
            node.data = disk / "data"
        site.start()
        trial = _Trial(site)
        with trial.ledger.transactions(site, with_java=True):
            trial.run()
        trial.audit()
        site.ottla.run("topic", "delete", "events")
        sites.store.expect_tidy({})


class _Trial:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._proxy = site.store.proxy
        self.ledger = Ledger(site.create_topic("events", 2, {}, "--replication-factor", "3"))
        self._written_mib = 0
        self._reads_in_faults: list[list[Read]] = []

    def run(self) -> None:
        for conditions in FAILING, CORRUPTING, SLOW:
            self._write(STEP_MIB)
            self._read_history_under(conditions)
        for conditions, fault in (
            (HEALTHY, self._kill_leader),
            (SLOW, self._kill_leader),
            (FAILING, self._move_leader),
            (SLOW, self._move_leader),
            (CORRUPTING, self._wipe_leader),
            (FAILING, self._kill_leader),
            (SLOW, self._kill_all),
        ):
            self._proxy.impose(conditions)
            self._write(STEP_MIB, fault)
            self._recover()
        for conditions in DOWN, HANGING:
            self._proxy.impose(conditions)
            self._write(OUTAGE_MIB, self._kill_leader)
            self._recover()
        while self._written_mib < DATA_MIB:
            self._write(STEP_MIB, self._move_leader)

    def audit(self) -> None:
        site, places = self._site, self.ledger.places
        site.wait_until_tiered(places)
        site.store.expect_tidy(site.ranges(places))
        stored = sum(piece.size for piece in site.store.pieces("events"))
        expect(stored >= DATA_MIB * MIB, f"the store has only {stored} bytes of records")
        committed = self.ledger.audit(site)
        expect_equal(self.ledger.read_with_java(site), committed, "what the Java consumer read")
        for reads in self._reads_in_faults:
            for place in map(str, places):
                early = [read for read in reads if read.partition == place]
                final = [read for read in committed if read.partition == place]
                expect_equal(early, final[: len(early)], f"what was read of {place} in a fault")
        faults = self._proxy.traffic().faults
        expect_equal(set(faults), set(Fault), "the kinds of fault that requests have met")
        report(f"{stored // MIB} MiB in the store, {faults.total()} requests spoilt")
        report(self.ledger.summary())

    def _write(self, mebibytes: int, fault: Callable[[], None] = lambda: None) -> None:
        """Writes, and causes `fault` once the writing is under way."""
        end = partial(self._site.offset, self.ledger.places[0], Offset.LATEST)
        under_way = end() + 30
        writer = self.ledger.start_filling(self._site, mebibytes, MIB_PER_SECOND)
        nodes = [node.process for node in self._site.running]
        wait_while_running(nodes, lambda: end() > under_way, "the writing to begin")
        fault()
        writer.wait("the records to be acknowledged")
        self._written_mib += mebibytes

    def _read_history_under(self, conditions: Conditions) -> None:
        """Reads from offset 0 with empty caches, during more writing."""
        self._site.restart()
        self._proxy.impose(conditions)
        reader = self.ledger.start_reading(self._site)
        self._write(STEP_MIB)
        self._recover()
        self._reads_in_faults.append(reader.finish())

    def _recover(self) -> None:
        """Heals the store and the nodes, and waits for the uploads to catch up."""
        self._proxy.impose(HEALTHY)
        site = self._site
        site.start()
        for place in self.ledger.places:
            end = site.offset(place, Offset.LATEST)

            def has_recovered(place: Place = place, end: int = end) -> bool:
                is_uploaded = site.offset(place, Offset.LATEST_TIERED) >= end - 1
                return is_uploaded and site.state(place).in_sync_on(1, 2, 3)

            expect_soon(has_recovered, True, f"{place} to be in sync, and uploaded up to {end}")

    def _kill_leader(self) -> None:
        self._site.leader(self.ledger.places[0]).kill()

    def _kill_all(self) -> None:
        self._site.kill()
        self._site.start()

    def _move_leader(self) -> None:
        leader = str(self._site.leader(self.ledger.places[1]).id)
        self._site.ottla.run("cluster", "drain", leader, "--execute", "--wait")
        self._site.ottla.run("cluster", "resume", leader, "--execute")

    def _wipe_leader(self) -> None:
        """The node must come back into the ISR, although the log is larger than its disk."""
        place = self.ledger.places[0]
        node = self._site.leader(place)
        node.kill()
        node.wipe()
        node.start()
        expect_soon(lambda: node.id in self._site.state(place).isr, True, "the node to catch up")
        expect(first_local_offset(node, place) > 0, f"{node.name} has copied the tiered records")
