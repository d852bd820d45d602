//! Tests of several logs that share a journal and bulk syncs: what they save, and what survives a crash.

use std::path::PathBuf;

use super::*;
use crate::platform::{CapturedLog, Limit};
use crate::types::TopicId;

const JOURNAL_DIR: &str = "/ottla-journal";
/// Each file of the journal takes four frames.
const JOURNAL_BYTES: u64 = 32 << 10;
const EPOCH: LeaderEpoch = LeaderEpoch(0);

/// A store with a journal, and its logs. They are followers, which can do all that changes a log's files.
pub(super) struct Node {
    pub disk: SimDisk,
    pub store: Arc<LogStore>,
    pub logs: Vec<Log>,
}

fn topic_id(number: u64) -> TopicId {
    IdGenerator::seeded(number).next_id()
}

impl Node {
    /// Opens one log for each of `topics`, which gives the seeds of their topic ids.
    pub fn start(disk: SimDisk, topics: &[u64]) -> LogResult<Self> {
        let store = LogStore::new(Arc::new(disk.clone()), 1 + topics.len(), Limit::unlimited());
        store.open_data_dir(Path::new("/"))?;
        store.enable_journal(JOURNAL_BYTES);
        let mut node = Self { disk, store, logs: Vec::new() };
        for (index, topic) in topics.iter().enumerate() {
            let path = format!("/topic-{index}").into();
            node.logs.push(Log::open_unsynced(&node.store, path, topic_id(*topic), Arc::new(small()))?);
        }
        node.store.checkpoint_all(&node.all()).pop().map_or(Ok(()), |(_, error)| Err(error))?;
        node.store.sync_opened(node.logs.iter());
        node.logs.iter().for_each(|log| log.become_follower(EPOCH));
        Ok(node)
    }

    fn open(&self, index: usize, topic: u64) -> LogResult<Log> {
        let log =
            Log::open(&self.store, format!("/topic-{index}").into(), topic_id(topic), Arc::new(small()))?;
        log.become_follower(EPOCH);
        Ok(log)
    }

    pub fn append(&self, index: usize, value: &str) -> LogResult<()> {
        let log = &self.logs[index];
        let mut batch = batch(BatchHeader::PLAIN, &[(0, "k", value)]);
        batch.header.base_offset = log.offsets()?.log_end_offset;
        batch.header.leader_epoch = EPOCH;
        log.append_as_follower(EPOCH, &batch, 0, Wait::Allowed).map(drop)
    }

    /// Appends to each log, and syncs them all through the journal.
    fn write_to_all(&self, value: &str) {
        (0..self.logs.len()).for_each(|index| self.append(index, value).unwrap());
        assert!(self.store.sync_through_journal(&self.all()).iter().all(|it| *it == JournalOutcome::Synced));
    }

    fn all(&self) -> Vec<&Log> {
        self.logs.iter().collect()
    }

    pub fn values(&self, index: usize) -> Vec<String> {
        consume_from(&self.logs[index], Offset(0), Isolation::Replica, 1 << 20)
            .into_iter()
            .map(|it| it.value)
            .collect()
    }

    fn journal_files(&self) -> Vec<PathBuf> {
        let names = self.disk.list(Path::new(JOURNAL_DIR)).unwrap_or_default();
        names.iter().map(|name| Path::new(JOURNAL_DIR).join(name)).collect()
    }
}

#[test]
fn first_writes_later_writes_and_a_restart_take_the_same_few_syncs_for_any_number_of_logs() {
    for count in [2, 40] {
        let topics = vec![1; count];
        let node = Node::start(SimDisk::new(), &topics).unwrap();
        let mut syncs = vec![node.disk.syncs()];
        node.write_to_all("first");
        syncs.push(node.disk.syncs());
        node.write_to_all("second");
        syncs.push(node.disk.syncs());
        let cut = node.disk.after_power_cut(0);
        assert!(node.store.close_all(&node.all()).is_empty());
        syncs.push(node.disk.syncs());
        // The first round also creates the journal, and the shutdown also removes it.
        assert_eq!(syncs.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>(), [3, 1, 6]);
        assert_eq!(node.journal_files(), [] as [PathBuf; 0]);

        for disk in [cut, node.disk.after_power_cut(0)] {
            let node = Node::start(disk, &topics).unwrap();
            assert!(node.disk.syncs() <= 10, "the start took {} syncs", node.disk.syncs());
            (0..count).for_each(|index| assert_eq!(node.values(index), ["first", "second"]));
        }
    }
}

#[test]
fn a_log_with_many_unsynced_bytes_is_synced_in_place() {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    node.logs[0].reconfigure(Arc::default());
    node.append(0, &"x".repeat(200_000)).unwrap();
    assert!(!node.logs[0].fits_journal());
    assert_eq!(node.store.sync_through_journal(&node.all()), [JournalOutcome::NeedsSyncInPlace]);
}

#[test]
fn a_full_journal_takes_batches_again_once_a_file_is_retired() {
    let node = Node::start(SimDisk::new(), &[1, 1]).unwrap();
    node.logs.iter().for_each(|log| log.reconfigure(Arc::default()));
    for _ in 0..3 {
        (0..8).for_each(|_| node.write_to_all("value"));
        assert!(!node.logs[0].fits_journal());
        assert_eq!(node.journal_files().len(), 2);
        assert!(node.store.retire_journal_files(node.logs.iter()));
        assert!(node.logs[0].fits_journal());
    }
    // Only the spare file is left, and an idle journal gives that up too.
    assert_eq!(node.journal_files().len(), 1);
    node.store.resume_or_remove_journal();
    node.store.resume_or_remove_journal();
    assert_eq!(node.journal_files().len(), 0);
}

#[test]
fn a_failed_journal_leaves_the_logs_in_service_and_is_tried_again() {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    node.write_to_all("first");
    node.append(0, "second").unwrap();
    node.disk.fail_after(1);
    assert_eq!(node.store.sync_through_journal(&node.all()), [JournalOutcome::NeedsSyncInPlace]);
    node.disk.stop_failing();
    assert_eq!(node.logs[0].offsets().unwrap().synced_offset, Offset(1));
    assert!(!node.logs[0].fits_journal());
    node.logs[0].sync().unwrap();
    node.store.resume_or_remove_journal();
    node.write_to_all("third");
    assert_eq!(
        Node::start(node.disk.after_power_cut(0), &[1]).unwrap().values(0),
        ["first", "second", "third"]
    );
}

#[test]
fn a_log_that_is_reopened_gets_back_what_only_the_journal_had() {
    let mut node = Node::start(SimDisk::new(), &[1, 1]).unwrap();
    node.logs.iter().for_each(|log| log.reconfigure(Arc::default()));
    (0..4).for_each(|_| node.write_to_all("value"));
    node.disk.fail_after(0);
    assert!(node.logs[0].sync().is_err());
    node.disk.stop_failing();
    // The kernel has given up on the segment's pages, and the journal must keep its file for that log.
    node.disk.create(Path::new("/topic-0/00000000000000000000.log")).unwrap();
    assert!(!node.store.retire_journal_files(node.logs.iter()));

    let size = node.logs[0].size_bytes();
    let will_replay =
        |bytes| node.store.journal.get().unwrap().will_replay(&node.logs[0].dir, Offset(0), bytes).unwrap();
    assert_eq!([0..size, 100..size, 100..size + 1].map(will_replay), [true, true, false]);

    node.logs[0].prepare_to_reopen().unwrap();
    node.logs[0] = node.open(0, 1).unwrap();
    assert_eq!(node.values(0).len(), 4);
    assert!(node.store.retire_journal_files(node.logs.iter()));
}

#[test]
fn the_frame_of_a_failed_round_does_not_replace_what_a_reopened_log_has_taken_since() {
    let mut node = Node::start(SimDisk::new(), &[1, 1]).unwrap();
    node.write_to_all("first");
    let size = node.logs[0].size_bytes();
    ["lost", "lost too"].into_iter().for_each(|value| node.append(0, value).unwrap());
    // The frame is written, and every sync fails. The second log stays offline, and so keeps the journal's file.
    node.disk.fail_after(1);
    assert_eq!(node.store.sync_through_journal(&node.all()), [JournalOutcome::NeedsSyncInPlace; 2]);
    node.logs.iter().for_each(|log| assert!(log.sync().is_err()));
    node.disk.stop_failing();
    node.disk.open(Path::new("/topic-0/00000000000000000000.log")).unwrap().truncate(size).unwrap();

    node.logs[0].prepare_to_reopen().unwrap();
    node.logs[0] = node.open(0, 1).unwrap();
    node.append(0, "acknowledged").and_then(|()| node.logs[0].sync()).unwrap();
    assert_eq!(Node::start(node.disk.after_kill(), &[1, 1]).unwrap().values(0), ["first", "acknowledged"]);
}

#[test]
fn damage_to_a_synced_frame_is_reported_and_the_log_is_not_cut() {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    ["first", "second", "third"].into_iter().for_each(|value| node.write_to_all(value));
    node.disk.write(&node.journal_files()[0].with_file_name("notes.txt"), b"not a journal file").unwrap();
    let file = node.disk.open(&node.journal_files()[0]).unwrap();
    file.write_at(b"rot", &[], 4096 + 40).and_then(|()| file.sync()).unwrap();

    let log = CapturedLog::start();
    assert_eq!(Node::start(node.disk.after_kill(), &[1]).unwrap().values(0), ["first", "second", "third"]);
    assert!(log.take_messages().iter().any(|message| message.contains("is damaged at byte 4096")));
    let cut = node.disk.after_power_cut(0);
    assert!(matches!(Node::start(cut.clone(), &[1]), Err(LogError::Damaged { .. })));
    assert!(cut.list(Path::new(JOURNAL_DIR)).unwrap()[0].ends_with(".damaged"));
}

#[test]
fn a_young_log_whose_synced_segment_is_gone_is_damaged() {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    node.append(0, "first").and_then(|()| node.logs[0].sync()).unwrap();
    node.disk.remove(Path::new("/topic-0/00000000000000000000.log")).unwrap();
    assert!(matches!(Node::start(node.disk.after_kill(), &[1]), Err(LogError::Damaged { .. })));
}

#[test]
fn committed_records_that_a_full_truncation_keeps_are_synced() {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    node.write_to_all("committed");
    node.logs[0].follow_high_watermark(EPOCH, Offset(1)).unwrap();
    node.logs[0].truncate_to(EPOCH, Offset(0)).unwrap();
    let cut = node.disk.after_power_cut(0);
    let kept =
        cut.list(Path::new("/")).unwrap().into_iter().find(|name| name.ends_with("-truncated")).unwrap();
    assert!(cut.size(&Path::new(&kept).join("00000000000000000000.log")).unwrap() > 0);
    assert_eq!(Node::start(cut, &[1]).unwrap().values(0), [] as [String; 0]);
}

/// What one log may hold after a crash.
#[derive(Debug, Default, Clone)]
struct Expected {
    topic: u64,
    values: Vec<String>,
    durable: usize,
}

impl Expected {
    fn admits(&self, found: &[String]) -> bool {
        found.len() >= self.durable && self.values.starts_with(found)
    }
}

/// Performs one random step. If it fails, `expected` allows for the step to have taken effect or not.
fn step(node: &mut Node, expected: &mut [Expected], rng: &mut fastrand::Rng) -> LogResult<()> {
    let index = rng.usize(..expected.len());
    let log = &mut expected[index];
    let mut synced = Vec::new();
    match rng.u8(..32) {
        0..14 => {
            log.values.push(rng.u32(..).to_string());
            node.append(index, log.values.last().unwrap())?;
        }
        14..22 => {
            for (index, outcome) in node.store.sync_through_journal(&node.all()).into_iter().enumerate() {
                if outcome == JournalOutcome::Synced || (rng.bool() && node.logs[index].sync().is_ok()) {
                    synced.push(index);
                }
            }
        }
        22..25 => _ = node.store.retire_journal_files(node.logs.iter()),
        25 => {
            let failures = node.store.checkpoint_all(&node.all());
            synced.extend((0..expected.len()).filter(|index| failures.iter().all(|it| it.0 != *index)));
            node.store.resume_or_remove_journal();
        }
        26 => node.logs[index].sync().map(|_| synced.push(index))?,
        27..30 => {
            let kept = rng.usize(..=log.values.len());
            log.durable = log.durable.min(kept);
            node.logs[index].truncate_to(EPOCH, Offset(kept as i64))?;
            log.values.truncate(kept);
        }
        // The replica is deleted, and comes back empty for the same topic or for another of the same name.
        _ => {
            log.durable = 0;
            node.logs[index].delete()?.remove()?;
            let topic = log.topic + rng.u64(..2);
            node.logs[index] = node.open(index, topic)?;
            // Without a forget entry the old records may come back, until the new log has a file.
            node.store.forget_in_journal(&format!("topic-{index}"))?;
            *log = Expected { topic, ..Expected::default() };
        }
    }
    synced.into_iter().for_each(|index| expected[index].durable = expected[index].values.len());
    node.logs.iter().try_for_each(|log| log.offsets().map(drop))
}

/// `OTTLA_TEST_SEEDS` and `OTTLA_TEST_FIRST_SEED` choose the seeds.
#[test]
fn crashes_lose_no_synced_record_and_bring_back_no_truncated_one() {
    for seed in crate::testing::seeds(1..150) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut expected = vec![Expected::default(); 3];
        let mut disk = SimDisk::new();
        for crash in 0..12 {
            let topics: Vec<_> = expected.iter().map(|it| it.topic).collect();
            if rng.u8(..3) == 0 {
                // The crash before this one was followed by another, during the replay or the recovery.
                disk.fail_after(rng.u64(..40));
                drop(Node::start(disk.clone(), &topics));
                disk = if rng.bool() { disk.after_kill() } else { disk.after_power_cut(rng.u64(..)) };
            }
            let mut node = Node::start(disk, &topics).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            for (index, log) in expected.iter_mut().enumerate() {
                let found = node.values(index);
                assert!(log.admits(&found), "seed {seed}, crash {crash}: {found:?} is not {log:?}");
                log.durable = found.len();
                log.values = found;
            }
            // Some failures pass, so that the node goes on with a sealed file or without bulk syncs.
            for _ in 0..3 {
                node.disk.fail_after(rng.u64(..150));
                let mut is_up = true;
                while is_up && !node.disk.has_failed() {
                    is_up = step(&mut node, &mut expected, rng).is_ok();
                }
                if !is_up {
                    break;
                }
            }
            disk = if rng.u8(..4) == 0 {
                node.disk.after_kill()
            } else {
                node.disk.after_power_cut(rng.u64(..3) * seed)
            };
        }
    }
}
