//! How much producers can write when each answer waits for a sync, or for replicas.

use std::time::Instant;

use crate::costs::like_java;
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::load::{Producers, Writers, verify};
use crate::support::topic::Topic;
use crate::{Contest, floor};

const BATCH_BYTES: usize = 16 << 10;

/// Fills a topic with `batches` for each partition, checks it and deletes it.
fn megabytes_per_second(cluster: &Cluster, topic: Topic, producers: Producers, batches: usize) -> f64 {
    let partitions = topic.leaders[0].1.len();
    let turn = partitions.div_ceil(producers.batches_per_request);
    let mut writers = Writers::connect(&topic, producers);
    writers.produce(turn);
    let (before, began) = (topic.batch_count(), Instant::now());
    writers.produce(batches * turn / producers.count);
    let rate = topic.batches.gigabytes(topic.batch_count() - before) * 1e3 / began.elapsed().as_secs_f64();
    drop(writers);
    verify(&topic);
    topic.delete(cluster);
    rate
}

/// Kafka takes one request at a time from each connection, so the shape of the load decides how many syncs it overlaps.
pub fn durable(contest: &Contest<'_>) {
    const PARTITIONS: usize = 16;
    const BATCHES: usize = 1600;
    let (batches, few) =
        (Batches::new(1024, BATCH_BYTES, Codec::None), like_java(BATCH_BYTES, PARTITIONS as i32));
    for producers in [few, Producers { count: PARTITIONS, batches_per_request: 1, ..few }] {
        let measure = |broker: &Cluster| {
            let setting = if broker.is_kafka { ("flush.messages", "1") } else { ("durability", "auto") };
            let topic = Topic::create(broker, &batches, PARTITIONS as i32, &[setting]);
            [megabytes_per_second(broker, topic, producers, BATCHES)]
        };
        let together = producers.count * producers.in_flight * producers.batches_per_request / PARTITIONS;
        let row = Row::rate(format!("Synced, 16 partitions, {} producers", producers.count), "MB/s", 3.0);
        contest.warm_up_and_measure([row], measure, || {
            let seconds = floor::synced(batches.variants[0].len(), PARTITIONS, BATCHES, together);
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
