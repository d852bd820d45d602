//! Criterion benchmarks of batch validation, append and index lookup.
//!
//! The library exports none of those, so this benchmark compiles the storage engine's modules itself.

#![allow(dead_code, unused_imports, unused_macros, reason = "the broker and its tests use the rest")]

#[path = "../src/config/mod.rs"]
mod config;
#[path = "../src/platform/mod.rs"]
mod platform;
#[path = "../src/protocol/mod.rs"]
mod protocol;
#[path = "../src/records/mod.rs"]
mod records;
#[path = "../src/storage/mod.rs"]
mod storage;
#[path = "../src/testing.rs"]
mod testing;
#[path = "../src/types/mod.rs"]
mod types;

#[path = "support/batches.rs"]
mod batches;
#[path = "../tests/support/wire.rs"]
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use batches::{Batches, Codec};
use config::TopicConfig;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use platform::{IdGenerator, Limit, Now, OsDisk, Wait};
use records::{RecordBatch, ValidationRules};
use storage::{AppendOrigin, Log, LogStore, ReadLimits, TxnVerification};
use tempfile::TempDir;
use types::{Isolation, LeaderEpoch, Offset, TopicId};

const EPOCH: LeaderEpoch = LeaderEpoch(0);
/// How many bytes are appended to one log before a new log is started.
const LOG_BYTES: usize = 256 << 20;

fn validation(criterion: &mut Criterion) {
    let rules = ValidationRules::new(&TopicConfig::default(), 1 << 20, Now::wall_ms());
    let mut group = criterion.benchmark_group("validate 16 KiB");
    for (value_bytes, codec) in
        [(1024, Codec::None), (100, Codec::None), (100, Codec::Lz4), (100, Codec::Zstd)]
    {
        let batches = Batches::new(value_bytes, 16 << 10, codec);
        let mut turns = batches.variants.iter().cycle();
        group.throughput(Throughput::Elements(batches.records as u64));
        group.bench_function(format!("{value_bytes} B, {codec:?}"), |bencher| {
            bencher.iter(|| records::validate(turns.next().unwrap(), &rules).unwrap())
        });
    }
}

fn batch(batch_bytes: usize) -> RecordBatch {
    RecordBatch::from_producer(&Batches::new(100, batch_bytes, Codec::None).variants[0]).unwrap()
}

fn open(dir: &TempDir) -> Log {
    let store = LogStore::new(Arc::new(OsDisk), 16, Limit::unlimited());
    Log::open(
        &store,
        dir.path().join("topic-0"),
        IdGenerator::derived_from(TopicId::NONE).next_id(),
        Arc::default(),
    )
    .unwrap()
}

/// Returns a new log of `count` batches with its directory, and the time to append all but the first batch,
/// which creates the files.
fn filled(batch: &RecordBatch, count: usize) -> ((Log, TempDir), Duration) {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let log = open(&dir);
    log.become_leader(EPOCH);
    let append = || {
        log.append_as_leader(
            EPOCH,
            batch,
            AppendOrigin::Client(TxnVerification::NotRequired),
            0,
            Wait::Allowed,
        )
        .unwrap()
    };
    append();
    let began = Instant::now();
    (1..count).for_each(|_| _ = append());
    let took = began.elapsed();
    ((log, dir), took)
}

fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    for batch in [0, 16 << 10, 512 << 10].map(batch) {
        let size = batch.header.size();
        group.throughput(Throughput::Bytes(size as u64)).bench_function(format!("{size} B"), |bencher| {
            bencher.iter_custom(|count| {
                let count = count as usize;
                let per_log = LOG_BYTES / size;
                (0..count).step_by(per_log).map(|done| filled(&batch, 1 + per_log.min(count - done)).1).sum()
            })
        });
    }
}

fn index_lookup(criterion: &mut Criterion) {
    let batch = batch(16 << 10);
    let ((log, dir), _) = filled(&batch, LOG_BYTES / batch.header.size());
    let end = log.offsets().unwrap().log_end_offset;
    let mut random = fastrand::Rng::with_seed(1);
    let limits = ReadLimits { isolation: Isolation::Replica, max_bytes: 1, min_one_batch: true };
    let mut group = criterion.benchmark_group("find an offset in 256 MiB");
    let mut measure = |log: &Log, place| {
        group.bench_function(place, |bencher| {
            bencher.iter(|| {
                log.read(Offset(random.i64(0..end.0)), limits, Wait::Allowed).unwrap().records.unwrap()
            })
        });
    };
    measure(&log, "index in memory");
    log.checkpoint().unwrap();
    measure(&log, "index in its file");
    log.close().unwrap();
    // After a restart the read also verifies the batch, as does any read of data from an earlier process.
    measure(&open(&dir), "after a restart");
}

criterion_group!(benches, validation, append, index_lookup);
criterion_main!(benches);
