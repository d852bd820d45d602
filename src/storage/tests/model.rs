//! A model-based test: random histories of a leader's appends, syncs, retention, compaction and crashes,
//! checked against a plain list of what was appended.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::types::{Codec, LeaderEpoch};

const PRODUCERS: usize = 3;

#[derive(Debug, Clone)]
enum Action {
    /// Appends a batch: its keys and whether each is a tombstone, its transactional producer if any, and its
    /// codec.
    Append(Vec<(u8, bool)>, Option<usize>, Codec),
    /// Appends a producer's transaction marker.
    End(usize, TransactionResult),
    Sync,
    Roll,
    WriteBack,
    Checkpoint,
    Retain,
    /// Runs a pass of compaction whose offset map has room for this many keys.
    Compact(usize),
    /// Raises the log start offset to this percentage of the log end offset.
    DeleteBefore(u8),
    /// Kills the process, which loses nothing in the page cache, and opens the log again.
    Kill,
    /// Schedules a power cut: the seed that decides which unsynced writes survive, and how many disk
    /// operations succeed before the cut.
    PowerCut(u64, u64),
}

fn action() -> impl Strategy<Value = Action> {
    let records = prop::collection::vec((0..12u8, prop::bool::weighted(0.15)), 1..4);
    let codec = prop::sample::select(vec![Codec::None, Codec::None, Codec::Snappy, Codec::Lz4]);
    prop_oneof![
        24 => (records, prop::option::weighted(0.35, 0..PRODUCERS), codec)
            .prop_map(|(records, producer, codec)| Action::Append(records, producer, codec)),
        8 => (0..PRODUCERS, any::<bool>())
            .prop_map(|(producer, commit)| Action::End(producer, TransactionResult::from_committed(commit))),
        4 => Just(Action::Sync),
        2 => Just(Action::Roll),
        2 => Just(Action::WriteBack),
        1 => Just(Action::Checkpoint),
        2 => Just(Action::Retain),
        5 => (2..20usize).prop_map(Action::Compact),
        1 => (0..100u8).prop_map(Action::DeleteBefore),
        1 => Just(Action::Kill),
        2 => (0..1000u64, 0..40u64).prop_map(|(seed, operations)| Action::PowerCut(seed, operations)),
    ]
}

/// What the model holds at one offset of the log.
#[derive(Debug, Clone)]
enum ModelEntry {
    Record(ConsumedRecord, Option<usize>),
    Marker(usize, TransactionResult),
}

/// A log on a simulated disk, and the model that it must agree with.
struct ModelledLog {
    disk: SimDisk,
    log: Log,
    config: TopicConfig,
    has_journal: bool,
    now_ms: i64,
    epoch: i32,
    entries: Vec<ModelEntry>,
    /// After any crash, the log end offset must be at least this.
    durable_end: i64,
    /// After any crash, the log start offset must be at least this.
    durable_start: i64,
    /// After any crash, the log start offset must be at most this.
    deletable_below: i64,
}

fn open_with(disk: &SimDisk, config: &TopicConfig, has_journal: bool) -> LogResult<Log> {
    let store = LogStore::new(Arc::new(disk.clone()), 4, crate::platform::Limit::unlimited());
    store.open_data_dir(Path::new("/"))?;
    store.enable_journal(if has_journal { 24 << 10 } else { 0 });
    try_open_in(&store, config)
}

impl ModelledLog {
    fn new(compact: bool, has_journal: bool) -> Self {
        let mut config =
            TopicConfig { retention_bytes: 1500, retention_ms: 40, delete_retention_ms: 30, ..compacted() };
        config.cleanup_policy.compact = compact;
        config.cleanup_policy.delete = true;
        let disk = SimDisk::new();
        let log = open_with(&disk, &config, has_journal).unwrap();
        Self {
            disk,
            log,
            config,
            has_journal,
            now_ms: 0,
            epoch: 0,
            entries: Vec::new(),
            durable_end: 0,
            durable_start: 0,
            deletable_below: 0,
        }
    }

    /// Performs `action` on the log and on the model. Returns `None` if the disk failed.
    fn perform(&mut self, action: &Action) -> Option<()> {
        self.now_ms += 1;
        let end = self.entries.len() as i64;
        match *action {
            Action::Append(ref records, producer, codec) => self.append(records, producer, codec)?,
            Action::End(producer, outcome) => {
                self.entries.push(ModelEntry::Marker(producer, outcome));
                self.write(&marker(producer as i64, 0, outcome), end)?;
            }
            Action::Sync if self.log.fits_journal() => {
                let store = &self.log.dir.store;
                let is_synced = store.sync_through_journal(&[&self.log]) == [JournalOutcome::Synced];
                self.durable_end = is_synced.then_some(end)?;
                store.retire_journal_files([&self.log].into_iter());
            }
            Action::Sync => self.durable_end = self.log.sync().ok()?.0,
            Action::Roll => self.log.roll_if(|_| true).ok()?,
            Action::WriteBack => self.log.write_back().and_then(|_| self.log.store_progress()).ok()?,
            Action::Checkpoint => self.log.checkpoint().ok().map(|()| self.durable_end = end)?,
            Action::Retain => {
                self.deletable_below = self.start_after_retention();
                self.log.enforce_retention(self.now_ms).ok()?;
                assert_eq!(self.log.offsets().ok()?.log_start_offset.0, self.deletable_below);
                self.durable_start = self.deletable_below;
            }
            Action::Compact(keys) => {
                let before = self.log.state.lock().compaction().first_dirty_offset();
                let pass = self.log.compact(self.now_ms, keys * 27).ok()?;
                let state = self.log.state.lock();
                let stable = state.segments()
                    [state.segments().index_of(state.log_offsets().last_stable_offset)]
                .base_offset;
                let is_done = state.compaction().first_dirty_offset().max(state.log_start_offset()) >= stable
                    || !self.config.cleanup_policy.compact;
                assert!(
                    is_done || pass.is_some_and(|pass| pass.filled_offset_map && pass.cleaned_to > before),
                    "{pass:?}"
                );
            }
            Action::DeleteBefore(percent) => {
                self.deletable_below = self.durable_start.max(end * i64::from(percent) / 100);
                self.durable_start = self.log.delete_records_before(Offset(self.deletable_below)).ok()?.0;
                assert_eq!(self.durable_start, self.deletable_below);
            }
            Action::Kill => {
                self.reopen(self.disk.after_kill());
                assert_eq!(self.entries.len() as i64, end, "a kill loses nothing that was written");
            }
            Action::PowerCut(..) => {}
        }
        Some(())
    }

    fn append(&mut self, records: &[(u8, bool)], producer: Option<usize>, codec: Codec) -> Option<()> {
        let base = self.entries.len() as i64;
        // The sequence number comes from the model, so the append is rejected if recovery has lost the
        // producer's state.
        let sequence = self
            .entries
            .iter()
            .filter(|it| matches!(it, ModelEntry::Record(_, by) if *by == producer))
            .count();
        let header = producer.map_or(BatchHeader::PLAIN, |id| {
            BatchHeader::transactional(ProducerIdAndEpoch::new(id as i64, 0), sequence as i32)
        });
        let seen = (base..).zip(records).map(|(offset, (key, is_tombstone))| ConsumedRecord {
            offset,
            timestamp: self.now_ms + i64::from(key * 7 % 12),
            key: format!("k{key}"),
            value: if *is_tombstone { String::new() } else { format!("v{}", self.now_ms) },
        });
        let seen: Vec<_> = seen.collect();
        let fields: Vec<_> = seen.iter().map(|it| (it.timestamp, &*it.key, &*it.value)).collect();
        self.entries.extend(seen.iter().map(|it| ModelEntry::Record(it.clone(), producer)));
        self.write(&batch(header.with_codec(codec), &fields), base)
    }

    /// Works out from the segment files themselves what the log start offset must be after retention.
    fn start_after_retention(&self) -> i64 {
        let segments = files(&self.disk, ".log").into_iter().map(|path| {
            let mut bytes = Bytes::from(self.disk.read(&path).unwrap().unwrap());
            let headers: Vec<_> =
                std::iter::from_fn(|| RecordBatch::take(&mut bytes)).map(|it| it.header).collect();
            assert!(bytes.iter().all(|byte| *byte == 0), "only padding may follow a segment's batches");
            let size = headers.iter().map(|header| header.size() as i64).sum::<i64>();
            let newest = headers.iter().map(|header| header.max_timestamp).max();
            (path.file_stem().unwrap().to_str().unwrap().parse::<i64>().unwrap(), size, newest)
        });
        let segments: Vec<_> = segments.collect();
        let is_old = |newest: i64| self.now_ms - newest > self.config.retention_ms;
        let by_age = segments.iter().take_while(|(_, _, newest)| newest.is_none_or(is_old)).count();
        let size_from = |first: usize| segments[first..].iter().map(|(_, size, _)| size).sum::<i64>();
        let by_size =
            (0..segments.len()).rfind(|first| size_from(*first) >= self.config.retention_bytes).unwrap_or(0);
        segments
            .get(by_age.max(by_size))
            .map_or(self.entries.len() as i64, |(base, _, _)| *base)
            .max(self.durable_start)
    }

    fn write(&self, batch: &RecordBatch, offset: i64) -> Option<()> {
        match try_append(&self.log, batch) {
            Err(AppendError::Log(_)) => None,
            appended => {
                assert_eq!(appended.unwrap().base_offset.0, offset);
                Some(())
            }
        }
    }

    fn reopen(&mut self, disk: SimDisk) {
        self.log = open_with(&disk, &self.config, self.has_journal).unwrap();
        self.disk = disk;
        self.epoch += 1;
        self.log.become_leader(LeaderEpoch(self.epoch));
        let LogOffsets { log_start_offset, log_end_offset, synced_offset, .. } = self.log.offsets().unwrap();
        assert!(
            (self.durable_end..=self.entries.len() as i64).contains(&log_end_offset.0),
            "{log_end_offset} lost synced records"
        );
        assert!(
            (self.durable_start..=self.deletable_below).contains(&log_start_offset.0),
            "{log_start_offset} is not where the start was put"
        );
        assert_eq!(synced_offset, log_end_offset, "recovery syncs what it keeps");
        self.entries.truncate(log_end_offset.0 as usize);
        self.durable_end = log_end_offset.0;
        self.durable_start = log_start_offset.0;
        self.deletable_below = log_start_offset.0;
    }

    /// How the transaction of the record at `offset` ended. `None` while it is open.
    fn outcome(&self, offset: i64) -> Option<TransactionResult> {
        let ModelEntry::Record(_, Some(producer)) = self.entries[offset as usize] else {
            return Some(TransactionResult::Commit);
        };
        self.entries[offset as usize..].iter().find_map(|entry| match entry {
            ModelEntry::Marker(by, outcome) if *by == producer => Some(*outcome),
            _ => None,
        })
    }

    fn check(&self) {
        let offsets = self.log.offsets().unwrap();
        let first_open = (0..offsets.log_end_offset.0).find(|offset| self.outcome(*offset).is_none());
        assert_eq!(
            offsets.last_stable_offset.0,
            first_open.unwrap_or(offsets.log_end_offset.0).max(offsets.log_start_offset.0)
        );

        let records = self
            .entries
            .iter()
            .filter_map(|entry| if let ModelEntry::Record(seen, _) = entry { Some(seen) } else { None });
        let stable = records
            .filter(|seen| (offsets.log_start_offset.0..offsets.last_stable_offset.0).contains(&seen.offset));
        let committed: Vec<_> = stable
            .filter(|seen| self.outcome(seen.offset) == Some(TransactionResult::Commit))
            .cloned()
            .collect();
        let read = consume_from(
            &self.log,
            offsets.log_start_offset,
            Isolation::ReadCommitted,
            1 + self.now_ms as usize * 37 % 300,
        );
        if self.config.cleanup_policy.compact {
            assert!(read.iter().all(|seen| committed.contains(seen)), "{read:?} is not within {committed:?}");
            assert!(read.is_sorted_by(|a, b| a.offset < b.offset));
            let cleaned_to = self.log.state.lock().compaction().first_dirty_offset().0;
            let mut keys = std::collections::HashSet::new();
            assert!(
                read.iter().all(|seen| seen.offset >= cleaned_to || keys.insert(&seen.key)),
                "a key was left twice"
            );
            let value = |all: &[ConsumedRecord], key: &str| {
                all.iter().rfind(|it| it.key == key).map(|it| it.value.clone()).unwrap_or_default()
            };
            committed.iter().for_each(|seen| {
                assert_eq!(value(&read, &seen.key), value(&committed, &seen.key), "{}", seen.key)
            });
        } else {
            assert_eq!(read, committed);
        }

        let all = consume_from(&self.log, offsets.log_start_offset, Isolation::ReadUncommitted, 1 << 20);
        let target = 1 + self.now_ms * 2 / 3;
        let expected =
            all.iter().find(|seen| seen.timestamp >= target).map(|seen| (seen.offset, seen.timestamp));
        assert_eq!(
            self.log
                .offset_for_timestamp(target, usize::MAX >> 1)
                .unwrap()
                .map(|found| (found.offset.0, found.timestamp)),
            expected
        );
        let middle = Offset(offsets.log_start_offset.0.midpoint(offsets.log_end_offset.0));
        let rest: Vec<_> = all.into_iter().filter(|seen| seen.offset >= middle.0).collect();
        assert_eq!(consume_from(&self.log, middle, Isolation::ReadUncommitted, 150), rest);
    }
}

/// Each seed generates 200 histories. `OTTLA_TEST_SEEDS` says how many seeds to run, and
/// `OTTLA_TEST_FIRST_SEED` which comes first. By default only seed 1 runs.
#[test]
fn reads_agree_with_the_model() {
    let histories = (any::<bool>(), any::<bool>(), prop::collection::vec(action(), 1..120));
    for seed in crate::testing::seeds(1..2) {
        let config = Config {
            cases: 200,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&histories, |(compact, has_journal, actions)| {
            check_history(compact, has_journal, &actions);
            Ok(())
        });
        if let Err(failure) = result {
            panic!("{failure}\nreplay seed {seed} with OTTLA_TEST_FIRST_SEED={seed} OTTLA_TEST_SEEDS=1");
        }
    }
}

/// Performs `actions` on a new log, and compares the log with the model after each.
fn check_history(compact: bool, has_journal: bool, actions: &[Action]) {
    let mut world = ModelledLog::new(compact, has_journal);
    let mut power_cut_seed = 0;
    for action in actions {
        if let Action::PowerCut(seed, operations) = *action {
            world.disk.fail_after(operations);
            power_cut_seed = seed;
        }
        // A file that is closed to make room for another is synced first, and a failure of that sync shows
        // only later. So ask the log as well whether it has gone offline.
        if world.perform(action).is_none() || world.log.offsets().is_err() {
            world.reopen(world.disk.after_power_cut(power_cut_seed));
        }
        world.check();
    }
}

/// Runs one history that has every kind of disk work, and cuts the power at each of its writes and syncs in
/// turn. Some runs also fail the disk during the recovery that follows.
#[test]
fn a_power_cut_at_any_write_or_sync_loses_no_durable_record() {
    let put = |key, producer| Action::Append(vec![(key, key == 3), (key + 1, false)], producer, Codec::None);
    let mut history = Vec::new();
    for round in 0..4 {
        history.extend([
            put(round, None),
            put(1, Some(0)),
            Action::Sync,
            put(2, Some(1)),
            put(3, None),
            Action::WriteBack,
        ]);
        history.extend([
            Action::End(0, TransactionResult::Abort),
            put(round + 4, None),
            Action::End(1, TransactionResult::Commit),
            put(0, None),
        ]);
        history.push(
            [Action::Compact(3), Action::DeleteBefore(15), Action::Compact(20), Action::Retain]
                [round as usize]
                .clone(),
        );
    }
    let mut cuts = 0;
    for (compact, budget) in
        [true, false].into_iter().flat_map(|compact| (0..600).map(move |budget| (compact, budget)))
    {
        for (has_journal, seed) in [false, true].into_iter().flat_map(|it| (0..4).map(move |seed| (it, seed)))
        {
            let mut world = ModelledLog::new(compact, has_journal);
            world.disk.fail_after(budget);
            if history.iter().try_for_each(|action| world.perform(action)).is_some() {
                continue;
            }
            assert!(budget < 599, "the history must end within the budgets that are tried");
            // With an odd seed, the power also fails during the recovery from a kill.
            let mut disk = world.disk.after_kill();
            if seed % 2 == 1 {
                disk.fail_after(budget % 13);
                drop(open_with(&disk, &world.config, has_journal));
            }
            disk = disk.after_power_cut(seed * budget);
            world.reopen(disk);
            world.check();
            world.perform(&put(9, Some(0))).and_then(|()| world.perform(&Action::Sync)).unwrap();
            world.reopen(world.disk.after_power_cut(seed));
            world.check();
            cuts += 1;
        }
    }
    assert!(cuts > 2000, "only {cuts} cuts were tried");
}
