//! Tests of a log's move between two disks, with a failure and a power cut at every step.

use super::*;
use crate::platform::Limit;
use crate::types::TopicPartition;

/// Two data directories, each with a journal and a disk of its own.
struct Node {
    stores: [Arc<LogStore>; 2],
    log: Log,
}

impl Node {
    /// Finds the log as a broker does at its start, and ends any move.
    fn start(disks: &[SimDisk; 2]) -> Self {
        let root = Path::new("/");
        let stores = disks.clone().map(|disk| LogStore::new(Arc::new(disk), 4, Limit::unlimited()));
        let holds_log = |store: &&Arc<LogStore>| store.disk.list(Path::new(PARTITION_DIR)).is_ok();
        for store in &stores {
            store.open_data_dir(root).unwrap();
            store.enable_journal(32 << 10);
        }
        for store in &stores {
            for future in
                store.disk.list(root).unwrap().iter().filter_map(|name| FutureDir::parse(store, root, name))
            {
                let is_the_log = future.is_ready && !stores.iter().any(|store| holds_log(&store));
                if is_the_log { future.adopt() } else { future.discard() }.unwrap();
            }
        }
        assert!(stores.iter().filter(holds_log).count() <= 1, "both disks have the log");
        let log = try_open_in(stores.iter().find(holds_log).unwrap_or(&stores[0]), &small()).unwrap();
        Self { stores, log }
    }

    /// Appends the next number, and counts it in `durable` once it has been synced.
    fn append(&self, durable: &mut i64) -> Option<()> {
        let number = self.log.offsets().ok()?.log_end_offset.0;
        try_append(&self.log, &batch(idempotent(7, 0, number as i32), &[(0, "k", &number.to_string())]))
            .ok()?;
        let store = self.stores.iter().find(|store| self.log.is_in(store))?;
        if store.sync_through_journal(&[&self.log]) != [JournalOutcome::Synced] {
            self.log.sync().ok()?;
        }
        *durable = number + 1;
        Some(())
    }

    /// Moves the log to the store `target`, with an append after each step.
    fn move_to(&self, target: usize, durable: &mut i64) -> Option<()> {
        let name = TopicPartition::from_dir_name(&PARTITION_DIR[1..]).unwrap();
        let future =
            FutureDir::create(&self.stores[target], Path::new("/"), name, IdGenerator::seeded(1).next_id());
        let mut copy = LogCopy::new(future.ok()?);
        loop {
            let (_, has_caught_up) = copy.copy_some(&self.log, 300).ok()?;
            self.append(durable)?;
            if has_caught_up && let Some(old_dir) = self.log.finish_move(&mut copy, 1000).ok()? {
                self.append(durable)?;
                return old_dir.remove().ok();
            }
        }
    }

    fn numbers(&self) -> Vec<i64> {
        let records = consume_from(&self.log, Offset(0), Isolation::Replica, 1 << 20);
        records.iter().map(|record| record.value.parse().unwrap()).collect()
    }
}

#[test]
fn a_failure_at_any_step_of_a_move_there_and_back_loses_nothing() {
    for failing in 0..2 {
        for steps in 0.. {
            let disks = [SimDisk::new(), SimDisk::new()];
            let node = Node::start(&disks);
            let mut durable = 0;
            (0..8).for_each(|_| node.append(&mut durable).unwrap());
            disks[failing].fail_after(steps);
            let has_finished =
                node.move_to(1, &mut durable).and_then(|()| node.move_to(0, &mut durable)).is_some();
            // The log may have stayed in service, on either disk.
            let _may_fail = node.append(&mut durable);

            let after_kill = disks.each_ref().map(SimDisk::after_kill);
            let after_cuts =
                [0, steps + 1].map(|seed| disks.each_ref().map(|disk| disk.after_power_cut(seed)));
            for disks in after_cuts.iter().chain([&after_kill]) {
                let restarted = Node::start(disks);
                let found = restarted.numbers();
                assert!(
                    found.len() as i64 >= durable,
                    "disk {failing}, step {steps}: {found:?} of {durable}"
                );
                assert_eq!(found, Vec::from_iter(0..found.len() as i64), "disk {failing}, step {steps}");
                // The producer's state has moved too, so a retry is recognised.
                let retry = batch(idempotent(7, 0, durable as i32 - 1), &[(0, "k", "again")]);
                assert_eq!(append(&restarted.log, &retry), durable - 1);
            }
            if has_finished {
                assert!(steps > 50 && node.log.move_count() == 2);
                break;
            }
        }
    }
}

#[test]
fn a_truncation_during_a_move_makes_the_copy_begin_again() {
    let disks = [SimDisk::new(), SimDisk::new()];
    let node = Node::start(&disks);
    (0..12).for_each(|_| node.append(&mut 0).unwrap());
    let name = TopicPartition::from_dir_name(&PARTITION_DIR[1..]).unwrap();
    let future = FutureDir::create(&node.stores[1], Path::new("/"), name, IdGenerator::seeded(1).next_id());
    let mut copy = LogCopy::new(future.unwrap());
    assert!(copy.copy_some(&node.log, u64::MAX).unwrap().1);

    node.log.become_follower(LeaderEpoch(0));
    node.log.truncate_to(LeaderEpoch(0), Offset(10)).unwrap();
    (0..2).for_each(|_| _ = put(&node.log, &[(0, "k", "99")]));
    node.log.finish_move(&mut copy, u64::MAX).unwrap().unwrap().remove().unwrap();
    assert_eq!(Node::start(&disks.map(|disk| disk.after_power_cut(0))).numbers()[8..], [8, 9, 99, 99]);
}
