//! A log is written as the first bytes say, its files are harmed as the rest say, and it is opened again.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use crate::config::{Config, TopicConfig, Values};
use crate::platform::{Limit, OsDisk, Wait};
use crate::records::{Batch, Builder, Header, Levels, Marker};
use crate::storage::{Log, LogResult, Origin, ReadLimits, Store, Verified};
use crate::types::{Id, Isolation, LeaderEpoch, Offset, Outcome, Producer};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

/// It may refuse to open, or to be read. But it must give no record that was not written, and lose none in silence.
pub fn recovery(bytes: &[u8]) {
    let Some((script, harms)) = bytes.split_first_chunk::<12>() else { return };
    let root = std::env::temp_dir().join(format!(
        "ottla-fuzz-{}-{:?}",
        std::process::id(),
        std::thread::current().id()
    ));
    let _ = fs::remove_dir_all(&root);
    fs::create_dir(&root).unwrap();
    let folder = root.join("topic-0");
    let written = write(&open(&folder).unwrap(), script);
    let mut knows_its_end = true;
    for harm in harms.as_chunks::<4>().0.iter().take(6) {
        knows_its_end &= apply(&folder, *harm);
    }
    if let Ok(log) = open(&folder) {
        let end = log.bounds().unwrap().end;
        log.raise_high_watermark(end);
        let mut found = Vec::new();
        let scanned = log.scan(Offset(0), |batch| {
            found.push(batch.body.clone());
            Ok(true)
        });
        assert!(found.iter().all(|body| written.iter().any(|batch| batch.body == *body)));
        if scanned.is_ok() && knows_its_end {
            assert_eq!(found.len(), written.len());
        }
        let limits = ReadLimits { isolation: Isolation::ReadCommitted, max_bytes: 300, at_least_one: true };
        for offset in 0..end.0.min(12) {
            let _ = (
                log.read(Offset(offset), limits, Wait::Allowed),
                log.find_time(offset, usize::MAX >> 1),
                log.scrub(Offset(offset), 100),
            );
        }
        let _ = (log.examine_suspects(), log.close());
    }
    fs::remove_dir_all(&root).unwrap();
}

fn open(folder: &Path) -> LogResult<Log> {
    thread_local! {
        static CONFIG: Arc<TopicConfig> =
            Arc::new(TopicConfig { segment_bytes: 400, index_interval_bytes: 100, ..Config::with(&[]).layers().topic(&Values::new()) });
    }
    Log::open(
        &Store::new(Arc::new(OsDisk), 100, Limit::none()),
        folder.into(),
        Id(uuid::Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef)),
        CONFIG.with(Arc::clone),
    )
}

/// Everything is synced, and some of it is past the recovery point.
fn write(log: &Log, script: &[u8]) -> Vec<Batch> {
    let (producer, mut written) = (Producer::new(1, 0), Vec::new());
    log.lead(EPOCH);
    for (time, step) in (0..).zip(script) {
        let mut builder =
            Builder::new(if step & 1 == 0 { Header::PLAIN } else { Header::transactional(producer, 0) });
        (0..=step >> 6).for_each(|_| builder.add(time, None, Some(&[*step, time as u8])));
        let batch = match step & 7 {
            7 => Marker { producer, outcome: Outcome::Abort, coordinator_epoch: 0 }.to_batch(time),
            _ => builder.finish(Levels::default()),
        };
        log.append(EPOCH, &batch, Origin::Coordinator(Verified::NotRequired), time, Wait::Allowed).unwrap();
        written.push(batch);
        if step & 24 == 8 {
            log.checkpoint().unwrap();
        }
    }
    log.sync().unwrap();
    written
}

/// Returns whether the files that say where the log ends were spared.
fn apply(folder: &Path, [file, kind, position, value]: [u8; 4]) -> bool {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let Some(path) = paths.get(usize::from(file) % paths.len().max(1)) else { return true };
    let mut bytes = fs::read(path).unwrap();
    let at = (usize::from(kind & 1) << 8 | usize::from(position)).min(bytes.len());
    match kind >> 1 & 7 {
        0 => bytes.truncate(at),
        1 => bytes.extend([value; 70]),
        2 => bytes[at..].fill(value),
        3 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = value),
        _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte = value),
    }
    if kind >> 4 == 15 { fs::remove_file(path) } else { fs::write(path, bytes) }.unwrap();
    !path.ends_with("recovery-point") && !path.ends_with("synced-offset")
}
