//! Measures the CPU time and the memory that a broker needs for a fixed amount of producing and fetching.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ClientConfig;

use crate::floor::{Floor, Sending};
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::link::Link;
use crate::support::load::{Producers, Reader, Writers, verify};
use crate::support::on_threads;
use crate::support::topic::Topic;
use crate::{Contest, floor};

const BULK_BYTES: usize = 1 << 30;
/// The number of consumers. Each reads the whole topic.
const CONSUMERS: usize = 4;

/// Returns four producers that fill their requests as the Java producer does: a batch for each partition, up
/// to 1 MiB in all.
pub fn like_java(batch_bytes: usize, partitions: i32) -> Producers {
    Producers {
        count: 4,
        in_flight: 5,
        batches_per_request: ((1 << 20) / batch_bytes).min(partitions as usize),
    }
}

fn cpu_seconds(broker: &Cluster, work: impl FnOnce()) -> f64 {
    let before = broker.cpu_seconds();
    work();
    broker.cpu_seconds() - before
}

/// A fixed produce workload.
struct Work {
    batches: Batches,
    partitions: i32,
    producers: Producers,
    /// The number of requests on each connection.
    requests: usize,
}

impl Work {
    fn bulk(batch_bytes: usize, partitions: i32) -> Self {
        let producers = like_java(batch_bytes, partitions);
        let requests = BULK_BYTES / (batch_bytes * producers.batches_per_request * producers.count);
        Self { batches: Batches::new(1024, batch_bytes, Codec::None), partitions, producers, requests }
    }

    fn batch_count(&self) -> usize {
        self.requests * self.producers.count * self.producers.batches_per_request
    }

    /// Fills a new topic, and returns it with the CPU seconds that the broker used.
    fn produce(&self, broker: &Cluster) -> (Topic, f64) {
        let topic = Topic::create(broker, &self.batches, self.partitions, &[]);
        let mut writers = Writers::connect(&topic, self.producers);
        // Write to every partition once before measuring, to leave out the one-time cost of connections and
        // files.
        writers.produce((self.partitions as usize).div_ceil(self.producers.batches_per_request));
        let seconds = cpu_seconds(broker, || writers.produce(self.requests));
        drop(writers);
        (topic, seconds)
    }

    fn produce_and_verify(&self, broker: &Cluster) -> f64 {
        let (topic, seconds) = self.produce(broker);
        verify(&topic);
        topic.delete(broker);
        seconds
    }

    fn floor(&self) -> (Floor, f64) {
        floor::produce(
            self.batches.variants[0].len(),
            self.partitions as usize,
            self.producers,
            self.requests,
        )
    }
}

/// Returns the broker's CPU seconds per gigabyte that consumers read from the page cache. Deletes the topic.
fn fetch(broker: &Cluster, topic: Topic, connect: impl Fn() -> Link) -> f64 {
    // Write the dirty pages first: that is a cost of producing, and not of fetching.
    rustix::fs::sync();
    let readers: Vec<_> =
        (0..CONSUMERS).map(|_| Reader::new(connect(), &topic, &topic.leaders[0].1)).collect();
    let seconds = cpu_seconds(broker, || _ = on_threads(readers, |mut reader| reader.finish()));
    let gigabytes = topic.batches.gigabytes(CONSUMERS * topic.batch_count());
    topic.delete(broker);
    seconds / gigabytes
}

pub fn requests(contest: &Contest<'_>) {
    for (count, requests, label) in [(1, 30_000, "1 connection"), (100, 1_500, "100 connections")] {
        let producers = Producers { count, in_flight: 1, batches_per_request: 1 };
        let work = Work { batches: Batches::new(100, 0, Codec::None), partitions: 1, producers, requests };
        let each = |seconds: f64| [seconds * 1e6 / work.batch_count() as f64];
        contest.warm_up_and_measure(
            [Row::cost(format!("One 100 B record per request, {label}"), "CPU µs/request", 3.0)],
            |broker| each(work.produce_and_verify(broker)),
            || Some(each(work.floor().1)),
        );
    }
}

pub fn bulk(contest: &Contest<'_>) {
    let mut peaks = vec![vec![0.0; contest.rounds.into()]; contest.brokers.len()];
    for (kibibytes, partitions) in [(16, 1), (16, 100), (512, 1), (512, 100)] {
        let work = Work::bulk(kibibytes << 10, partitions);
        let gigabytes = work.batches.gigabytes(work.batch_count());
        let plural = if partitions == 1 { "" } else { "s" };
        let row = |verb| {
            Row::cost(
                format!("{verb} {kibibytes} KiB batches, {partitions} partition{plural}"),
                "CPU s/GB",
                1.3,
            )
        };
        let seen = std::cell::RefCell::new(Vec::new());
        let both_ways = |broker: &Cluster| {
            broker.take_peak_megabytes();
            let (topic, seconds) = work.produce(broker);
            let figures = [seconds / gigabytes, fetch(broker, topic, || Link::open(broker.address()))];
            seen.borrow_mut().push(broker.take_peak_megabytes());
            figures
        };
        contest.warm_up(|broker| _ = both_ways(broker));
        seen.borrow_mut().clear();
        contest.measure([row("Produce"), row("Fetch")], both_ways, || {
            let (floor, seconds) = work.floor();
            Some([
                seconds / gigabytes,
                floor.fetch(CONSUMERS, Sending::SendFile) / gigabytes / CONSUMERS as f64,
            ])
        });
        for (turn, seen) in seen.into_inner().into_iter().enumerate() {
            let peak = &mut peaks[turn % contest.brokers.len()][turn / contest.brokers.len()];
            *peak = seen.max(*peak);
        }
    }
    for (broker, peaks) in contest.brokers.iter().zip(peaks) {
        for peak in peaks {
            contest.report.add(&Row::cost("Memory, peak of those loads", "MB", 10.0), broker.name(), peak);
        }
    }
}

pub fn compressed(contest: &Contest<'_>) {
    for (codec, name) in [(Codec::Lz4, "lz4"), (Codec::Zstd, "zstd")] {
        let batches = Batches::new(100, 16 << 10, codec);
        let work = Work { batches, partitions: 4, producers: like_java(16 << 10, 4), requests: 4_000 };
        let each = |seconds: f64| [seconds * 1e9 / (work.batch_count() * work.batches.records) as f64];
        contest.warm_up_and_measure(
            [Row::cost(format!("Produce 100 B records in {name} batches"), "CPU ns/record", 1.5)],
            |broker| each(work.produce_and_verify(broker)),
            || Some(each(work.floor().1)),
        );
    }
}

/// Measures fetching over TLS. `addresses` are the brokers' TLS listeners, in the order of the brokers.
pub fn secured(contest: &Contest<'_>, addresses: &[SocketAddr], client: &Arc<ClientConfig>) {
    let whole = Work::bulk(16 << 10, 4);
    let work = Work { requests: whole.requests / 2, ..whole };
    let gigabytes = work.batches.gigabytes(CONSUMERS * work.batch_count());
    let address = |broker| addresses[contest.brokers.iter().position(|it| std::ptr::eq(it, broker)).unwrap()];
    contest.warm_up_and_measure(
        [Row::cost("Fetch over TLS", "CPU s/GB", 1.5)],
        |broker| [fetch(broker, work.produce(broker).0, || Link::secured(address(broker), client))],
        || Some([work.floor().0.fetch(CONSUMERS, Sending::Copy) / gigabytes]),
    );
}
