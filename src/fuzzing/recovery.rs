//! The fuzz target for log recovery. The first 12 input bytes say what to write to a log, and the rest say
//! how to corrupt its files before it is opened again.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use crate::config::{Config, ConfigValues, TopicConfig};
use crate::platform::{Limit, OsDisk, Wait};
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, EndTxnMarker, RecordBatch};
use crate::storage::{AppendOrigin, Log, LogResult, LogStore, ReadLimits, TxnVerification};
use crate::types::{Id, Isolation, LeaderEpoch, Offset, ProducerIdAndEpoch, TransactionResult};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

/// The corrupted log may fail to open or to be read. But it must never return a batch that was not written.
/// Nor may it lose one without an error, unless a file that records its log end offset was corrupted.
pub fn recovery(bytes: &[u8]) {
    let Some((script, corruptions)) = bytes.split_first_chunk::<12>() else { return };
    let root = std::env::temp_dir().join(format!(
        "ottla-fuzz-{}-{:?}",
        std::process::id(),
        std::thread::current().id()
    ));
    let _ = fs::remove_dir_all(&root);
    fs::create_dir(&root).unwrap();
    let dir = root.join("topic-0");
    let written = write(&open(&dir).unwrap(), script);
    let mut end_offset_is_intact = true;
    for corruption in corruptions.as_chunks::<4>().0.iter().take(6) {
        end_offset_is_intact &= corrupt_file(&dir, *corruption);
    }
    if let Ok(log) = open(&dir) {
        let end = log.offsets().unwrap().log_end_offset;
        log.raise_high_watermark(end);
        let mut found = Vec::new();
        let scanned = log.scan(Offset(0), |batch| {
            found.push(batch.body.clone());
            Ok(true)
        });
        assert!(found.iter().all(|body| written.iter().any(|batch| batch.body == *body)));
        if scanned.is_ok() && end_offset_is_intact {
            assert_eq!(found.len(), written.len());
        }
        let limits = ReadLimits { isolation: Isolation::ReadCommitted, max_bytes: 300, min_one_batch: true };
        for offset in 0..end.0.min(12) {
            let _ = log.read(Offset(offset), limits, Wait::Allowed);
            let _ = log.offset_for_timestamp(offset, usize::MAX >> 1);
            let _ = log.scrub(Offset(offset), 100);
        }
        let _ = log.examine_suspects();
        let _ = log.close();
    }
    fs::remove_dir_all(&root).unwrap();
}

fn open(dir: &Path) -> LogResult<Log> {
    thread_local! {
        static CONFIG: Arc<TopicConfig> = Arc::new(TopicConfig {
            segment_bytes: 400,
            index_interval_bytes: 100,
            ..Config::with(&[]).layers().topic(&ConfigValues::new())
        });
    }
    Log::open(
        &LogStore::new(Arc::new(OsDisk), 100, Limit::unlimited()),
        dir.into(),
        Id(uuid::Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef)),
        CONFIG.with(Arc::clone),
    )
}

/// Appends one batch for each byte of `script`, and returns the batches. All are synced to disk, but those
/// after the last checkpoint lie beyond the recovery point.
fn write(log: &Log, script: &[u8]) -> Vec<RecordBatch> {
    let producer = ProducerIdAndEpoch::new(1, 0);
    let mut written = Vec::new();
    log.become_leader(EPOCH);
    for (time, step) in (0..).zip(script) {
        let mut builder = BatchBuilder::new(if step & 1 == 0 {
            BatchHeader::PLAIN
        } else {
            BatchHeader::transactional(producer, 0)
        });
        (0..=step >> 6).for_each(|_| builder.add(time, None, Some(&[*step, time as u8])));
        let batch = match step & 7 {
            7 => EndTxnMarker { producer, outcome: TransactionResult::Abort, coordinator_epoch: 0 }
                .to_batch(time),
            _ => builder.finish(CompressionLevels::default()),
        };
        log.append_as_leader(
            EPOCH,
            &batch,
            AppendOrigin::Coordinator(TxnVerification::NotRequired),
            time,
            Wait::Allowed,
        )
        .unwrap();
        written.push(batch);
        if step & 24 == 8 {
            log.checkpoint().unwrap();
        }
    }
    log.sync().unwrap();
    written
}

/// Corrupts or removes one file. Returns false if it was one of the files that record where the log ends.
fn corrupt_file(dir: &Path, [file, kind, position, value]: [u8; 4]) -> bool {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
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
