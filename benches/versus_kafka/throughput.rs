//! Measures produce throughput when each response waits for an fsync, or for replication.

use std::time::Instant;

use crate::costs::like_java;
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::load::{Producers, Writers, verify};
use crate::support::topic::Topic;
use crate::{Contest, floor};

const BATCH_BYTES: usize = 16 << 10;

/// Produces `batches` batches to each partition, verifies and deletes the topic, and returns the rate.
fn megabytes_per_second(cluster: &Cluster, topic: Topic, producers: Producers, batches: usize) -> f64 {
    let partitions = topic.leaders[0].1.len();
    let requests_per_cycle = partitions.div_ceil(producers.batches_per_request);
    let mut writers = Writers::connect(&topic, producers);
    writers.produce(requests_per_cycle);
    let before = topic.batch_count();
    let began = Instant::now();
    writers.produce(batches * requests_per_cycle / producers.count);
    let rate = topic.batches.gigabytes(topic.batch_count() - before) * 1e3 / began.elapsed().as_secs_f64();
    drop(writers);
    verify(&topic);
    topic.delete(cluster);
    rate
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
            [megabytes_per_second(broker, topic, producers, BATCHES)]
        };
        let batches_per_sync =
            producers.count * producers.in_flight * producers.batches_per_request / PARTITIONS;
        let row = Row::rate(format!("Synced, 16 partitions, {} producers", producers.count), "MB/s", 3.0);
        contest.warm_up_and_measure([row], measure, || {
            let seconds = floor::synced(batches.variants[0].len(), PARTITIONS, BATCHES, batches_per_sync);
            Some([batches.gigabytes(PARTITIONS * BATCHES) * 1e3 / seconds])
        });
    }
}

pub fn replicated(contest: &Contest<'_>) {
    let batches = Batches::new(1024, BATCH_BYTES, Codec::None);
    let measure = |cluster: &Cluster| {
        let topic = Topic::create(cluster, &batches, 12, &[("min.insync.replicas", "2")]);
        [megabytes_per_second(cluster, topic, like_java(BATCH_BYTES, 12), 4000)]
    };
    contest.warm_up_and_measure(
        [Row::rate("Three nodes, three replicas, acks=all", "MB/s", 1.5)],
        measure,
        || None,
    );
}
