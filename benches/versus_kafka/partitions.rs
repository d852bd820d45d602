//! Measures what many partitions cost a broker that has its default settings: many in one request, also on a
//! slow disk, and many that are idle.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::contest::Contest;
use crate::report::{BASELINE, OTTLA, Row, Table};
use crate::slow_disk::SlowDisk;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::{Cluster, Program};
use crate::support::load::{Producers, Writers};
use crate::support::percentile_ms;
use crate::support::reader::verify;
use crate::support::topic::Topic;

const IDLE_TOPICS: usize = 10;
const IDLE_TOPIC_PARTITIONS: i32 = 1000;

/// Gives `work` a new topic, and producers whose requests each hold one record of 1 KiB for every partition.
/// Then reads the topic back and deletes it.
fn with_writers<T>(
    cluster: &Cluster,
    producers: Producers,
    work: impl FnOnce(&Topic, &mut Writers<'_>) -> T,
) -> T {
    let batches = Batches::new(1024, 0, Codec::None);
    let topic = Topic::create(cluster, &batches, producers.batches_per_request as i32, &[]);
    let mut writers = Writers::connect(&topic, producers);
    // Leave out the one-time cost of connections and files.
    writers.produce(1);
    rustix::fs::sync();
    let value = work(&topic, &mut writers);
    drop(writers);
    verify(&topic);
    topic.delete(cluster);
    value
}

/// One producer that waits for each response before its next request.
fn one_by_one(partitions: usize) -> Producers {
    Producers { count: 1, in_flight: 1, batches_per_request: partitions }
}

/// Measures throughput where ottla syncs before it responds, and Kafka does not.
pub fn with_defaults(contest: &Contest<'_>) {
    let time = contest.time(4);
    for (partitions, label) in [
        (1, "1 partition"),
        (16, "each of 16 partitions"),
        (256, "each of 256 partitions"),
        (1000, "each of 1,000 partitions"),
    ] {
        let producers = Producers { count: 4, in_flight: 5, batches_per_request: partitions };
        let measure = |broker: &Cluster| {
            with_writers(broker, producers, |topic, writers| {
                let before = topic.batch_count();
                let began = Instant::now();
                writers.produce_for(time);
                let seconds = began.elapsed().as_secs_f64();
                [topic.batches.gigabytes(topic.batch_count() - before) * 1e3 / seconds]
            })
        };
        let row = Row::rate(format!("Default settings, 1 KiB for {label}"), "MB/s", 1.0);
        contest.warm_up_and_measure([row], measure, || None);
    }
}

pub fn on_slow_disk(contest: &Contest<'_>, ottla: &Path) {
    let disk = SlowDisk::default();
    let broker = disk.start(|| Cluster::single(Program::Ottla(ottla), None));
    let row = |name: &str, unit: &'static str| {
        let label = format!("Slow disk, 256 partitions in a request against 1, {name}");
        Row::cost(label, unit, None).in_table(Table::Itself)
    };
    let rows = [
        row("median", "ms").within(1.5),
        row("mean", "ms").within(1.5),
        row("p99", "ms").within(1.5),
        row("syncs", "syncs/request"),
    ];
    let measure = |partitions: usize, time: Duration| {
        with_writers(&broker, one_by_one(partitions), |_, writers| {
            let before = disk.syncs();
            let latencies = writers.time_round_trips(time);
            let requests = latencies.len() as f64;
            let mean_ms = latencies.iter().sum::<Duration>().as_secs_f64() * 1e3 / requests;
            let syncs = (disk.syncs() - before) as f64 / requests;
            [percentile_ms(&latencies, 0.5), mean_ms, percentile_ms(&latencies, 0.99), syncs]
        })
    };
    // The run with 256 partitions includes the checkpoints that ottla takes once a minute. The baseline can
    // be shorter: if it misses its few background syncs, the target only gets harder to meet.
    let time = contest.time(65);
    for _ in contest.rounds() {
        contest.report.add_all(&rows, BASELINE, measure(1, time / 6));
        contest.report.add_all(&rows, OTTLA, measure(256, time));
    }
}

pub fn beside_idle(contest: &Contest<'_>, ottla: &Path) {
    let empty = Cluster::new(Program::Ottla(ottla), 3, None);
    let crowded = Cluster::new(Program::Ottla(ottla), 3, None);
    let batches = Batches::new(1024, 0, Codec::None);
    for _ in 0..IDLE_TOPICS {
        Topic::create(&crowded, &batches, IDLE_TOPIC_PARTITIONS, &[]);
    }
    crowded.await_quiet(Duration::from_millis(500));
    let label = "One replicated record beside 10,000 idle partitions against none";
    let row = Row::cost(label, "CPU µs/record", None).in_table(Table::Itself).within(1.3);
    for _ in contest.rounds() {
        for (column, cluster) in [(BASELINE, &empty), (OTTLA, &crowded)] {
            let microseconds = with_writers(cluster, one_by_one(1), |_, writers| {
                let before = cluster.cpu_seconds();
                let records = writers.time_round_trips(contest.time(4)).len();
                (cluster.cpu_seconds() - before) * 1e6 / records as f64
            });
            contest.report.add(&row, column, microseconds);
        }
    }
}
