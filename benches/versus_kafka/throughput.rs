//! Measures producing when each response waits for an fsync, or for replication.

use std::time::{Duration, Instant};

use crate::contest::Contest;
use crate::costs::like_java;
use crate::floor;
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::load::{Producers, Writers};
use crate::support::percentile_ms;
use crate::support::reader::verify;
use crate::support::topic::Topic;

const BATCH_BYTES: usize = 16 << 10;

/// Produces `batches` batches to each partition, and returns the rate.
fn megabytes_per_second(
    topic: &Topic,
    mut writers: Writers<'_>,
    producers: Producers,
    batches: usize,
) -> f64 {
    let partitions = topic.leaders[0].1.len();
    let requests_per_cycle = partitions.div_ceil(producers.batches_per_request);
    writers.produce(requests_per_cycle);
    let before = topic.batch_count();
    let began = Instant::now();
    writers.produce(batches * requests_per_cycle / producers.count);
    topic.batches.gigabytes(topic.batch_count() - before) * 1e3 / began.elapsed().as_secs_f64()
}

/// Measures synced writes, with few and with many producers. Kafka handles one request at a time on each
/// connection, so the number of connections decides how many of its fsyncs overlap.
pub fn durable(contest: &Contest<'_>) {
    const PARTITIONS: usize = 16;
    const BATCHES: usize = 1600;
    let batches = Batches::new(1024, BATCH_BYTES, Codec::None);
    let few = like_java(BATCH_BYTES, PARTITIONS as i32);
    for producers in [few, Producers { count: PARTITIONS, batches_per_request: 1, ..few }] {
        let measure = |broker: &Cluster| {
            let setting = if broker.is_kafka { ("flush.messages", "1") } else { ("durability", "auto") };
            let topic = Topic::create(broker, &batches, PARTITIONS as i32, &[setting]);
            let rate = megabytes_per_second(&topic, Writers::connect(&topic, producers), producers, BATCHES);
            verify(&topic);
            topic.delete(broker);
            [rate]
        };
        let batches_per_sync =
            producers.count * producers.in_flight * producers.batches_per_request / PARTITIONS;
        let row = Row::rate(format!("Synced, 16 partitions, {} producers", producers.count), "MB/s", 3.0);
        let rows = [row.uncharted()];
        if !contest.wants(&rows) {
            continue;
        }
        contest.warm_up_briefly(|broker| _ = measure(broker));
        contest.measure(rows, measure, || {
            let seconds = floor::synced(batches.variants[0].len(), PARTITIONS, BATCHES, batches_per_sync);
            Some([batches.gigabytes(PARTITIONS * BATCHES) * 1e3 / seconds])
        });
    }
}

/// Measures idempotent producers on three nodes: their throughput, and then their latency at half of the
/// first cluster's throughput.
pub fn replicated(contest: &Contest<'_>) {
    const PARTITIONS: i32 = 12;
    let batches = Batches::new(1024, BATCH_BYTES, Codec::None);
    let producers = like_java(BATCH_BYTES, PARTITIONS);
    let create =
        |cluster: &Cluster| Topic::create(cluster, &batches, PARTITIONS, &[("min.insync.replicas", "2")]);

    let throughput = |cluster: &Cluster| {
        let topic = create(cluster);
        let rate =
            megabytes_per_second(&topic, Writers::connect(&topic, producers).idempotent(), producers, 4000);
        verify(&topic);
        topic.delete(cluster);
        rate
    };
    let top_rate = Row::rate("Three nodes, idempotent, throughput", "MB/s", 2.5);
    if contest.wants(std::slice::from_ref(&top_rate)) {
        contest.warm_up(|cluster| _ = throughput(cluster));
        // See `Contest::measure` for why a turn that fills the page cache is rehearsed.
        let after_rehearsal = |cluster: &Cluster| {
            throughput(cluster);
            [throughput(cluster)]
        };
        contest.measure([top_rate.clone()], after_rehearsal, || None);
    }

    let first = contest.brokers[0];
    let rate = contest.arguments.latency_rate.unwrap_or_else(|| {
        contest.report.median(&top_rate, first.name()).unwrap_or_else(|| throughput(first)) / 2.0
    });
    let latency = |cluster: &Cluster, time: Duration| {
        let topic = create(cluster);
        let batches_per_request = PARTITIONS as usize / topic.leaders.len();
        let gap = Duration::from_secs_f64(batches.gigabytes(batches_per_request) * 1e3 / rate);
        let mut writers = Writers::connect(&topic, producers).idempotent();
        writers.produce(1);
        let latencies = writers.time_on_schedule(gap, time);
        drop(writers);
        verify(&topic);
        topic.delete(cluster);
        [0.99, 0.5].map(|share| percentile_ms(&latencies, share))
    };
    let label = format!("Three nodes, idempotent, latency at {rate:.0} MB/s");
    let rows = [
        Row::cost(format!("{label}, p99"), "ms", 5.0).uncharted(),
        Row::cost(format!("{label}, median"), "ms", None),
    ];
    if contest.wants(&rows) {
        contest.warm_up_briefly(|cluster| _ = latency(cluster, Duration::from_secs(3)));
        contest.measure(rows, |cluster| latency(cluster, contest.time(10)), || None);
    }
}
