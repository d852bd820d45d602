//! A cluster of real nodes on simulated disks, a simulated network and a simulated clock.
//!
//! Only the sockets are left out. One seed decides every delay, fault and random id, so a failure replays.

mod audit;
mod client;
mod cluster;
mod copies;
mod faults;
mod network;
mod scenarios;
mod workload;

use std::panic::catch_unwind;
use std::time::Duration;

use self::audit::Audit;
use self::cluster::Cluster;
use self::faults::Faults;
use self::workload::Workload;
use crate::platform::sim::{self, Bug};

const FAULTY_TIME: Duration = Duration::from_secs(30);

/// Short enough for much to happen, and small enough for snapshots, rolls and compaction to be part of it.
const SETTINGS: &[(&str, &str)] = &[
    ("broker.heartbeat.interval.ms", "500"),
    ("broker.session.timeout.ms", "3000"),
    ("replica.lag.time.max.ms", "2000"),
    ("leader.imbalance.check.interval.seconds", "4"),
    ("metadata.log.max.record.bytes.between.snapshots", "3000"),
    ("log.flush.offset.checkpoint.interval.ms", "5000"),
    ("log.roll.ms", "4000"),
    ("log.index.interval.bytes", "300"),
    ("log.cleaner.backoff.ms", "3000"),
    ("log.cleaner.min.cleanable.ratio", "0.1"),
];

/// Runs clients through faults, lets the cluster recover, and audits it. Returns what the clients saw.
fn run(seed: u64, bug: Option<Bug>) -> workload::History {
    sim::run(seed, bug, async {
        let durability = ["auto", "auto", "auto", "fsync", "buffered"][fastrand::usize(..5)];
        tracing::info!("--- log.durability={durability}");
        let mut cluster = Cluster::new(3, 1, &[SETTINGS, &[("log.durability", durability)]].concat());
        cluster.start_all().await;
        let (workload, mut audit) = (Workload::start(&cluster).await, Audit::default());
        let mut faults = Faults::new(durability);
        let began = tokio::time::Instant::now();
        while began.elapsed() < FAULTY_TIME {
            audit.check_agreement(&cluster);
            faults.strike(&mut cluster).await;
        }
        cluster.end_strays();
        cluster.recover().await;
        let history = workload.finish().await;
        cluster.until("every record is committed and every transaction over", Cluster::is_settled).await;
        audit.check_survival(&cluster, &history);
        history
    })
}

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|number| number.parse().expect("the variable holds a number"))
}

/// `OTTLA_TEST_SEEDS` says how many, `OTTLA_TEST_FIRST_SEED` from where, and `OTTLA_TEST_LOG` prints the nodes' logs.
#[test]
fn acknowledged_records_survive_faults() {
    let _log = std::env::var_os("OTTLA_TEST_LOG").map(|_| cluster::print_logs());
    let first = number_from("OTTLA_TEST_FIRST_SEED").unwrap_or(0);
    let seeds = first..first + number_from("OTTLA_TEST_SEEDS").unwrap_or(20);
    let failed: Vec<_> = seeds
        .filter(|seed| {
            catch_unwind(|| run(*seed, None)).inspect_err(|_| eprintln!("seed {seed} failed")).is_err()
        })
        .collect();
    assert!(
        failed.is_empty(),
        "replay one of {failed:?} with OTTLA_TEST_FIRST_SEED=N OTTLA_TEST_SEEDS=1 OTTLA_TEST_LOG=1"
    );
}

#[test]
fn a_seed_replays_to_the_millisecond() {
    let first = run(1, None);
    assert_eq!(first, std::thread::spawn(|| run(1, None)).join().unwrap());
    assert_ne!(first, run(2, None));
}

/// The audit itself must notice, and not just any failure.
fn assert_caught(bug: Bug) {
    let is_caught = |seed| {
        let failure = catch_unwind(|| run(seed, Some(bug))).err();
        failure.and_then(|it| it.downcast::<String>().ok()).is_some_and(|why| why.contains(audit::VERDICT))
    };
    let seed = (0..100).find(|seed| is_caught(*seed));
    eprintln!("{bug:?} is caught by seed {}", seed.expect("no seed notices the bug"));
}

#[test]
fn truncating_to_the_high_watermark_is_caught() {
    assert_caught(Bug::TruncateToHighWatermark);
}

#[test]
fn acknowledging_before_the_followers_have_the_record_is_caught() {
    assert_caught(Bug::AcknowledgeBeforeReplication);
}

#[test]
fn trusting_a_replica_that_crashed_is_caught() {
    assert_caught(Bug::TrustUncleanReplicas);
}
