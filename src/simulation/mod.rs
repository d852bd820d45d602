//! Tests a cluster of real nodes on simulated disks, a simulated network and a simulated clock.
//!
//! Only the sockets are left out. One seed decides every delay, fault and random id, so a failure replays
//! exactly. This file holds the seeded tests: `workload` runs clients, `faults` injects random faults, and
//! `audit` checks the cluster against what the clients were told. `scenarios` holds the scripted tests.

mod audit;
mod backups;
mod batches;
mod client;
mod cluster;
mod disk_copies;
mod disk_faults;
mod faults;
mod full_disk;
mod history;
mod log_dirs;
mod network;
mod progress;
mod rack_consumer;
mod scenarios;
mod seeds;
mod tiering;
mod topics;
mod workload;

use std::panic::catch_unwind;
use std::time::Duration;

use self::audit::{Audit, BROKEN_GUARANTEE};
use self::cluster::SimCluster;
use self::faults::FaultInjector;
use self::history::History;
use self::progress::Progress;
use self::seeds::run_seeds;
use self::workload::Workload;
use crate::platform::sim::{self, Bug};
use crate::remote::StoreFaults;

/// For how long a run injects faults, in simulated time.
const FAULT_PHASE: Duration = Duration::from_secs(30);
/// How many seeds run by default. Together they must exercise everything that the audit checks.
const DEFAULT_SEED_COUNT: u64 = 20;

/// The timeouts are short, so that one run sees many failovers and rebalances. The intervals and sizes are
/// small, so that it also sees metadata snapshots, segment rolls, retention and compaction.
const SETTINGS: &[(&str, &str)] = &[
    ("broker.heartbeat.interval.ms", "500"),
    ("broker.session.timeout.ms", "3000"),
    ("replica.lag.time.max.ms", "2000"),
    ("leader.imbalance.check.interval.seconds", "4"),
    ("auto.balance.dead.broker.timeout.ms", "1500"),
    ("auto.balance.throttled.rate", "20000"),
    ("log.reopen.backoff.ms", "300"),
    ("metadata.log.max.record.bytes.between.snapshots", "3000"),
    ("log.flush.offset.checkpoint.interval.ms", "5000"),
    ("log.roll.ms", "4000"),
    ("log.index.interval.bytes", "300"),
    ("log.retention.check.interval.ms", "2000"),
    ("log.cleaner.backoff.ms", "3000"),
    ("log.cleaner.min.cleanable.ratio", "0.1"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    ("group.consumer.session.timeout.ms", "4000"),
    ("group.consumer.min.heartbeat.interval.ms", "500"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.share.min.record.lock.duration.ms", "1000"),
];

/// The result of a run that has passed the audit.
#[derive(Debug, PartialEq, Eq)]
struct RunReport {
    history: History,
    progress: Progress,
}

/// Runs the clients through random faults, lets the cluster recover, and audits it. Any failure is a panic.
fn run(seed: u64, bug: Option<Bug>) -> RunReport {
    sim::run(seed, bug, async {
        let durability = ["auto", "auto", "auto", "fsync", "buffered"][fastrand::usize(..5)];
        let auto_balance = fastrand::bool().to_string();
        let of_this_seed = [("log.durability", durability), ("auto.balance.enable", &auto_balance)];
        tracing::info!("--- {of_this_seed:?}");
        let mut settings = [SETTINGS, &of_this_seed].concat();
        // Every other seed leaves the brokers' sessions at their defaults, under which keep-alives decide.
        settings.retain(|(name, _)| seed.is_multiple_of(2) || !name.starts_with("broker."));
        // Without this setting, leaders watch for stalled followers.
        settings.retain(|(name, _)| seed % 3 != 2 || *name != "replica.lag.time.max.ms");
        let mut cluster = SimCluster::new(3, 1, &settings);
        // A cluster whose level allows tiering always has fetch sessions.
        if seed % 7 < 3 {
            cluster.enable_tiering();
        } else if seed % 4 == 3 {
            sim::fetch_without_sessions();
        }
        if seed % 5 < 2 {
            cluster.enable_follower_reads();
        }
        if (2..5).contains(&(seed % 7)) {
            cluster.add_second_log_dir();
        }
        cluster.start_all().await;
        let workload = Workload::start(&cluster).await;
        let mut audit = Audit::default();
        let mut faults = FaultInjector::new(durability);

        let began = tokio::time::Instant::now();
        while began.elapsed() < FAULT_PHASE {
            faults.step(&mut cluster).await;
            audit.check_invariants(&cluster, &workload.history());
        }
        cluster.kill_all_copies();
        cluster.set_store_faults(StoreFaults::default());
        cluster.repair_disk().await;
        cluster.recover().await;

        let history = workload.finish().await;
        cluster
            .wait_until("every record is committed and every transaction over", SimCluster::is_settled)
            .await;
        let progress = audit.check_final_state(&cluster, &history);
        RunReport { history, progress }
    })
}

/// `OTTLA_TEST_SEEDS` sets the number of seeds, and `OTTLA_TEST_FIRST_SEED` the first. `OTTLA_TEST_LOG`
/// prints the nodes' logs.
#[test]
fn acknowledged_records_survive_faults() {
    let _log = std::env::var_os("OTTLA_TEST_LOG").map(|_| cluster::print_logs());
    let seeds = crate::testing::seeds(0..DEFAULT_SEED_COUNT);
    let mut progress = Progress::default();
    let mut failures = Vec::new();
    for result in run_seeds(seeds.clone(), |seed| run(seed, None).progress) {
        match result {
            Ok(of_seed) => progress.merge(&of_seed),
            Err(failure) => failures.push(failure),
        }
    }
    // With `--nocapture`, this shows how much the seeds have exercised.
    eprintln!("{progress:#?}");
    assert!(
        failures.is_empty(),
        "{}\nreplay a seed with OTTLA_TEST_FIRST_SEED=N OTTLA_TEST_SEEDS=1 OTTLA_TEST_LOG=1",
        failures.join("\n")
    );
    // A single seed may well miss an event, so a replay of a few seeds is not held to this.
    if seeds.end - seeds.start >= DEFAULT_SEED_COUNT {
        let missing = progress.missing();
        assert!(missing.is_empty(), "in no seed did it happen that {missing:?}");
    }
}

#[test]
fn a_seed_replays_to_the_millisecond() {
    let first = run(1, None);
    assert_eq!(first, std::thread::spawn(|| run(1, None)).join().unwrap());
    assert_ne!(first, run(2, None));
}

/// Plants `bug` in the nodes, and requires that the audit of `run` reports a broken guarantee in one of the
/// first 100 seeds. Any other failure of a seed does not count.
fn assert_caught<T>(bug: Bug, run: fn(u64, Option<Bug>) -> T) {
    let is_caught = |seed| {
        let failure = catch_unwind(|| run(seed, Some(bug))).err();
        let message = failure.and_then(|payload| payload.downcast::<String>().ok());
        message.is_some_and(|message| message.contains(BROKEN_GUARANTEE))
    };
    let seed = (0..100).find(|seed| is_caught(*seed));
    eprintln!("{bug:?} is caught by seed {}", seed.expect("no seed notices the bug"));
}

#[test]
fn truncating_to_the_high_watermark_is_caught() {
    assert_caught(Bug::TruncateToHighWatermark, run);
}

#[test]
fn acknowledging_before_the_followers_have_the_record_is_caught() {
    assert_caught(Bug::AcknowledgeBeforeReplication, run);
}

#[test]
fn a_follower_that_serves_uncommitted_records_is_caught() {
    assert_caught(Bug::ReadPastFollowerHighWatermark, run);
}

#[test]
fn deleting_a_segment_before_its_upload_is_caught() {
    assert_caught(Bug::DeleteBeforeUpload, run);
}

#[test]
fn trusting_a_replica_that_crashed_is_caught() {
    assert_caught(Bug::TrustUncleanReplicas, run);
}

#[test]
fn an_earlier_leader_that_writes_a_share_groups_progress_is_caught() {
    assert_caught(Bug::AcceptShareStateFromAnyLeader, run);
}
