//! Measures the CPU time and the memory that a broker needs for a fixed amount of producing and fetching.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ClientConfig;

use crate::contest::Contest;
use crate::floor::{self, Floor, Sending};
use crate::kernel::{bytes_read_by_this_thread, with_kernel_seconds};
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::link::Link;
use crate::support::load::{Producers, Writers};
use crate::support::on_threads;
use crate::support::reader::{Reader, verify};
use crate::support::topic::Topic;

const BULK_BYTES: usize = 1 << 30;
/// The number of consumers. Each reads the whole topic.
const CONSUMERS: usize = 4;
/// The consumers of each pass over an evicted topic. The first pass is not counted. In a virtual machine, it pays for
/// the first access to memory that the host has taken back, whether the broker or the consumer makes that access.
const MISS_PASSES: [usize; 3] = [1, CONSUMERS, 1];
/// A fetch that reads more than this from the disk does not count as one from the page cache.
const MAX_MISSED_BYTES: f64 = 1e6;
const MAX_CACHED_ATTEMPTS: usize = 3;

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

/// Like [`cpu_seconds`], but adds what the kernel's threads use until all that `work` wrote is on the disk.
fn cpu_seconds_with_kernel(broker: &Cluster, work: impl FnOnce()) -> f64 {
    let before = broker.cpu_seconds();
    let ((), kernel_seconds) = with_kernel_seconds(work);
    broker.cpu_seconds() - before + kernel_seconds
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

    /// Fills a new topic. Returns it, and the CPU seconds that `meter` has measured for the producing.
    fn produce(&self, broker: &Cluster, meter: impl FnOnce(&mut dyn FnMut()) -> f64) -> (Topic, f64) {
        let topic = Topic::create(broker, &self.batches, self.partitions, &[]);
        let mut writers = Writers::connect(&topic, self.producers);
        // Write to every partition once before measuring, to leave out the one-time cost of connections and
        // files.
        writers.produce((self.partitions as usize).div_ceil(self.producers.batches_per_request));
        let seconds = meter(&mut || writers.produce(self.requests));
        drop(writers);
        (topic, seconds)
    }

    fn produce_and_verify(&self, broker: &Cluster) -> f64 {
        let (topic, seconds) = self.produce(broker, |work| cpu_seconds(broker, work));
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

/// Returns the broker's CPU seconds per gigabyte that consumers read from the page cache.
fn fetch(broker: &Cluster, topic: &Topic, connect: impl Fn() -> Link) -> f64 {
    // Write the dirty pages first: that is a cost of producing, and not of fetching.
    rustix::fs::sync();
    let readers: Vec<_> =
        (0..CONSUMERS).map(|_| Reader::new(connect(), topic, &topic.leaders[0].1)).collect();
    let seconds = cpu_seconds(broker, || _ = on_threads(readers, |mut reader| reader.finish()));
    seconds / topic.batches.gigabytes(CONSUMERS * topic.batch_count())
}

/// Repeats a measurement that must find its data in the page cache, because some virtual machines reclaim
/// pages even while memory is free. `attempt` returns its result, and the bytes that it read from the disk.
fn without_miss<T>(name: &str, mut attempt: impl FnMut() -> (T, f64), discard: impl Fn(T)) -> T {
    for _ in 1..MAX_CACHED_ATTEMPTS {
        let (value, missed) = attempt();
        if missed <= MAX_MISSED_BYTES {
            return value;
        }
        eprintln!("  {name} read {:.0} MB from the disk, and gets another turn", missed / 1e6);
        discard(value);
    }
    let (value, missed) = attempt();
    if missed > MAX_MISSED_BYTES {
        println!("In one round, {name} read from the disk what it should have found in the page cache");
    }
    value
}

/// Drops a topic from the page cache, and returns the CPU seconds per gigabyte that consumers then read.
fn fetch_after_miss(broker: &Cluster, topic: &Topic, consumers: usize) -> f64 {
    topic.evict(broker);
    let reader = |_| Reader::new(Link::open(broker.address()), topic, &topic.leaders[0].1);
    let readers: Vec<_> = (0..consumers).map(reader).collect();
    let before = broker.bytes_read_from_disk();
    let seconds = cpu_seconds_with_kernel(broker, || _ = on_threads(readers, |mut reader| reader.finish()));
    let gigabytes = topic.batches.gigabytes(topic.batch_count());
    let from_disk = (broker.bytes_read_from_disk() - before) / 1e9;
    assert!(from_disk > 0.8 * gigabytes, "the topic stayed in the page cache");
    seconds / gigabytes / consumers as f64
}

pub fn requests(contest: &Contest<'_>) {
    for (count, requests, label) in [(1, 30_000, "1 connection"), (100, 1_500, "100 connections")] {
        let producers = Producers { count, in_flight: 1, batches_per_request: 1 };
        let work = Work { batches: Batches::new(100, 0, Codec::None), partitions: 1, producers, requests };
        let each = |seconds: f64| [seconds * 1e6 / work.batch_count() as f64];
        contest.warm_up_and_measure(
            [Row::cost(format!("One 100 B record per request, {label}"), "CPU µs/request", None)
                .within(1.35)],
            |broker| each(work.produce_and_verify(broker)),
            || Some(each(work.floor().1)),
        );
    }
}

pub fn bulk(contest: &Contest<'_>) {
    // The highest memory of each turn over all shapes. In each round, every broker has one turn.
    let mut peaks: Vec<f64> = Vec::new();
    for (kibibytes, partitions) in [(16, 1), (16, 100), (512, 1), (512, 100)] {
        for (turn, megabytes) in bulk_shape(contest, kibibytes, partitions).into_iter().enumerate() {
            match peaks.get_mut(turn) {
                Some(peak) => *peak = megabytes.max(*peak),
                None => peaks.push(megabytes),
            }
        }
    }
    for (broker, peak) in contest.brokers.iter().cycle().zip(peaks) {
        contest.report.add(&Row::cost("Memory, peak of those loads", "MB", 10.0), broker.name(), peak);
    }
}

/// Measures producing and fetching in one shape. Returns the peak memory of each turn.
fn bulk_shape(contest: &Contest<'_>, kibibytes: usize, partitions: i32) -> Vec<f64> {
    let plural = if partitions == 1 { "" } else { "s" };
    let shape = format!("{kibibytes} KiB batches, {partitions} partition{plural}");
    let rows = [
        Row::cost(format!("Produce {shape}"), "CPU s/GB", 2.0),
        Row::cost(format!("Fetch {shape}"), "CPU s/GB", None).within(1.15),
        Row::cost(format!("Fetch {shape}, after a miss"), "CPU s/GB", 1.0),
        Row::cost(format!("Fetch {shape}, all from the disk"), "CPU s/GB", None).uncharted(),
    ];
    if !contest.wants(&rows) {
        return Vec::new();
    }
    let work = Work::bulk(kibibytes << 10, partitions);
    let gigabytes = work.batches.gigabytes(work.batch_count());
    let produce_and_fetch = |broker: &Cluster| {
        let (topic, seconds) = work.produce(broker, |work| cpu_seconds_with_kernel(broker, work));
        let before = broker.bytes_read_from_disk();
        let fetching = fetch(broker, &topic, || Link::open(broker.address()));
        let missed = broker.bytes_read_from_disk() - before;
        ((topic, [seconds / gigabytes, fetching]), missed)
    };
    // A miss runs no other code in Kafka, so the warm-up can do without the time that it takes.
    contest.warm_up(|broker| {
        let ((topic, _), _) = produce_and_fetch(broker);
        topic.delete(broker);
    });
    let peaks = RefCell::new(Vec::new());
    let on_broker = |broker: &Cluster| {
        // See `Contest::measure` for why a turn that fills the page cache is rehearsed.
        work.produce(broker, |work| cpu_seconds(broker, work)).0.delete(broker);
        broker.take_peak_megabytes();
        let (topic, [producing, fetching]) = without_miss(
            broker.name(),
            || produce_and_fetch(broker),
            |(topic, _): (Topic, [f64; 2])| topic.delete(broker),
        );
        let [_, shared, alone] = MISS_PASSES.map(|consumers| fetch_after_miss(broker, &topic, consumers));
        topic.delete(broker);
        peaks.borrow_mut().push(broker.take_peak_megabytes());
        [producing, fetching, shared, alone]
    };
    contest.measure(rows, on_broker, || {
        drop(work.floor());
        let ((floor, seconds), kernel_seconds) = with_kernel_seconds(|| work.floor());
        let fetch_cached = || {
            let before = bytes_read_by_this_thread();
            let seconds = floor.fetch(CONSUMERS, Sending::SendFile);
            (seconds / CONSUMERS as f64, bytes_read_by_this_thread() - before)
        };
        let fetching = without_miss("the baseline", fetch_cached, |_| {});
        let [_, shared, alone] = MISS_PASSES.map(|consumers| {
            floor.evict();
            let (seconds, kernel_seconds) = with_kernel_seconds(|| floor.fetch(consumers, Sending::SendFile));
            (seconds + kernel_seconds) / consumers as f64
        });
        Some([seconds + kernel_seconds, fetching, shared, alone].map(|seconds| seconds / gigabytes))
    });
    peaks.into_inner()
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

/// Measures fetching over TLS. `address` returns the address of a broker's TLS listener.
pub fn secured(contest: &Contest<'_>, address: impl Fn(&Cluster) -> SocketAddr, client: &Arc<ClientConfig>) {
    let whole = Work::bulk(16 << 10, 4);
    let work = Work { requests: whole.requests / 2, ..whole };
    let gigabytes = work.batches.gigabytes(CONSUMERS * work.batch_count());
    let measure = |broker: &Cluster| {
        let (topic, _) = work.produce(broker, |work| cpu_seconds(broker, work));
        let cost = fetch(broker, &topic, || Link::secured(address(broker), client));
        topic.delete(broker);
        [cost]
    };
    contest.warm_up_and_measure([Row::cost("Fetch over TLS", "CPU s/GB", 2.5)], measure, || {
        Some([work.floor().0.fetch(CONSUMERS, Sending::Copy) / gigabytes])
    });
}
