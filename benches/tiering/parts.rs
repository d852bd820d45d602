//! The measurements. Each function is one round, with a store and brokers of its own.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::store::{Route, Store};
use crate::support::batches::{Batches, Codec};
use crate::support::broker::{Cluster, Program};
use crate::support::link::Link;
use crate::support::load::{Producers, Writers};
use crate::support::reader::Reader;
use crate::support::topic::Topic;
use crate::support::{percentile_ms, retry, wait_until};
use crate::{Pair, Target};

const PARTITIONS: i32 = 4;
const PRODUCERS: Producers = Producers { count: 4, in_flight: 5, batches_per_request: 4 };
const INTERVAL: Duration = Duration::from_millis(500);
const SEGMENTS_OF_32_MIB: (&str, &str) = ("segment.bytes", "33554432");
/// A rate that the store keeps up with, although it shares the processors.
const STEADY_MEGABYTES_PER_SECOND: f64 = 50.0;

fn batches() -> Batches {
    Batches::new(1024, 16 << 10, Codec::None)
}

/// Starts `count` nodes, with tiered storage if `settings` has a store's.
fn start(ottla: &Path, count: usize, settings: &[String]) -> Cluster {
    Cluster::with_settings(Program::Ottla(ottla), count, None, settings)
}

fn create(cluster: &Cluster, partitions: i32, is_tiered: bool, local_bytes: u64) -> Topic {
    let local_bytes = local_bytes.to_string();
    let settings =
        [SEGMENTS_OF_32_MIB, ("remote.storage.enable", "true"), ("local.retention.bytes", &local_bytes)];
    Topic::create(cluster, &batches(), partitions, &settings[..if is_tiered { 3 } else { 1 }])
}

/// Produces about `gigabytes` at full speed, and returns the MB/s.
fn fill(topic: &Topic, gigabytes: f64) -> f64 {
    let per_request = PRODUCERS.batches_per_request.min(topic.leaders[0].1.len());
    let requests = gigabytes / topic.batches.gigabytes(per_request * PRODUCERS.count * topic.leaders.len());
    let mut writers = Writers::connect(topic, PRODUCERS);
    let began = Instant::now();
    writers.produce(requests as usize);
    topic.batches.gigabytes(topic.batch_count()) * 1e3 / began.elapsed().as_secs_f64()
}

/// Reads the whole topic from its only leader, checks every batch, and returns the MB/s.
fn consume(topic: &Topic) -> f64 {
    let (leader, partitions) = &topic.leaders[0];
    let mut reader = Reader::new(Link::open(*leader), topic, partitions);
    let began = Instant::now();
    let mut read = 0;
    while read < topic.batch_count() {
        read += reader.poll(|_, _| {});
    }
    let seconds = began.elapsed().as_secs_f64();
    reader.finish();
    (read * topic.batches.variants[0].len()) as f64 / 1e6 / seconds
}

fn await_share_off_disk(topic: &Topic, share: f64) {
    retry("the records have left the disk", || (topic.share_off_disk() >= share).then_some(()));
}

/// What a node's producers see.
struct Produced {
    megabytes_per_second: f64,
    /// The share that had been uploaded at the end of that run.
    uploaded_share: f64,
    /// At the steady rate.
    latencies: Vec<Duration>,
    cpu_seconds_per_gigabyte: f64,
}

fn measure_produce(ottla: &Path, route: Option<Route>) -> Produced {
    let store = route.map(|_| Store::start());
    let settings = store.as_ref().zip(route).map(|(store, route)| store.broker_settings(route, INTERVAL));
    let broker = start(ottla, 1, &settings.unwrap_or_default());
    // Nothing leaves the disk, so every run fills the page cache alike.
    let create = || create(&broker, PARTITIONS, store.is_some(), 1 << 40);
    let topic = create();
    let gap = Duration::from_secs_f64(topic.batches.gigabytes(4) * 1e3 / STEADY_MEGABYTES_PER_SECOND);
    let mut writers = Writers::connect(&topic, PRODUCERS);
    writers.produce(1);
    let cpu_before = broker.cpu_seconds();
    let latencies = writers.time_on_schedule(gap, Duration::from_secs(15));
    let cpu_seconds_per_gigabyte =
        (broker.cpu_seconds() - cpu_before) / topic.batches.gigabytes(topic.batch_count());
    assert!(store.is_none() || topic.share_uploaded() > 0.7, "the uploads have not kept up");
    drop(writers);
    topic.delete(&broker);

    let topic = create();
    let megabytes_per_second = fill(&topic, 2.0);
    Produced {
        megabytes_per_second,
        uploaded_share: topic.share_uploaded(),
        latencies,
        cpu_seconds_per_gigabyte,
    }
}

pub fn produce(ottla: &Path) -> Vec<Pair> {
    let without = measure_produce(ottla, None);
    let rows = |(name, route)| {
        let with = measure_produce(ottla, Some(route));
        let pair = |label: &str, figure: fn(&Produced) -> f64, target| {
            Pair::new(format!("{name}: {label}"), [figure(&without), figure(&with)], target)
        };
        [
            pair("throughput, MB/s", |it| it.megabytes_per_second, Target::RatioAtLeast(0.9)),
            pair("uploaded by the end of that run, %", |it| it.uploaded_share * 100.0, Target::None),
            pair("p99 at 50 MB/s, ms", |it| percentile_ms(&it.latencies, 0.99), Target::RatioAtMost(1.1)),
            pair("the broker's CPU at 50 MB/s, s per GB", |it| it.cpu_seconds_per_gigabyte, Target::None),
        ]
    };
    [("SeaweedFS", Route::Direct), ("A store that discards", Route::Discarding)]
        .into_iter()
        .flat_map(rows)
        .collect()
}

pub fn history(ottla: &Path) -> Vec<Pair> {
    let store = Store::start();
    let mut settings = store.broker_settings(Route::Delayed, INTERVAL);
    settings.push("remote.storage.upload.delay.ms=1000".into());
    let broker = start(ottla, 1, &settings);
    let topic = create(&broker, 1, true, 0);
    fill(&topic, 1.0);
    await_share_off_disk(&topic, 1.0);
    // The first download brings the objects into the store's page cache.
    let [_, one, eight] = [8, 1, 8].map(|at_once| store.download_all(at_once));
    let consumer = consume(&topic);
    vec![
        Pair::new("curl gets one object at a time, MB/s", [one, consumer], Target::RatioAtLeast(0.8)),
        Pair::new("curl gets eight objects at a time, MB/s", [eight, consumer], Target::None),
    ]
}

pub fn add_replica(ottla: &Path) -> Vec<Pair> {
    const GIGABYTES: f64 = 4.0;
    let [without, with] = [false, true].map(|is_tiered| {
        let store = is_tiered.then(Store::start);
        let settings = store.as_ref().map(|store| store.broker_settings(Route::Direct, INTERVAL));
        let cluster = start(ottla, 3, &settings.unwrap_or_default());
        let mut admin = Link::open(cluster.address());
        let mut topic = create(&cluster, 1, is_tiered, (0.045 * GIGABYTES * 1e9) as u64);
        topic.reassign(&mut admin, &[1]);
        fill(&topic, GIGABYTES);
        if is_tiered {
            await_share_off_disk(&topic, 0.945);
        }
        rustix::fs::sync();
        cluster.await_quiet(Duration::from_secs(1));
        let began = Instant::now();
        topic.reassign(&mut admin, &[1, 2]);
        [began.elapsed().as_secs_f64(), 100.0 * (1.0 - topic.share_off_disk())]
    });
    vec![
        Pair::new(
            format!("Until a replica of {GIGABYTES} GB is in the ISR, s"),
            [without[0], with[0]],
            Target::RatioAtMost(0.1),
        ),
        Pair::new("Records on the leader's disk, %", [without[1], with[1]], Target::None),
    ]
}

pub fn objects(ottla: &Path) -> Vec<Pair> {
    const PARTITIONS: usize = 20;
    let [few, many] = [1000, 10_000].map(|segments| {
        let store = Store::start();
        let mut settings = store.broker_settings(Route::Direct, Duration::from_millis(10));
        settings.push("remote.storage.upload.delay.ms=1".into());
        let mut broker = start(ottla, 1, &settings);
        let tiered = [("remote.storage.enable", "true"), ("local.retention.ms", "1")];
        let topic = Topic::create(&broker, &Batches::new(1024, 0, Codec::None), PARTITIONS as i32, &tiered);
        let mut writer =
            Writers::connect(&topic, Producers { count: 1, in_flight: 1, batches_per_request: PARTITIONS });
        for _ in 0..segments / PARTITIONS {
            writer.produce(1);
            await_share_off_disk(&topic, 1.0);
        }
        broker.stop();
        let began = Instant::now();
        broker.start();
        wait_until("the topic is served", || topic.is_served());
        let start_ms = began.elapsed().as_secs_f64() * 1e3;
        // The sweep that follows a start lists every segment.
        broker.await_quiet(Duration::from_secs(2));
        let memory = [broker.resident_megabytes(), broker.take_peak_megabytes()];
        consume(&topic);
        [start_ms, memory[0], memory[1], broker.take_peak_megabytes()]
    });
    let labels = [
        "Start until all is served, ms",
        "Memory after the start, MB",
        "Peak memory of the start, MB",
        "Peak memory while all is read, MB",
    ];
    labels
        .into_iter()
        .enumerate()
        .map(|(row, label)| Pair::new(label, [few[row], many[row]], Target::None))
        .collect()
}

pub fn idle(builds: [&Path; 2]) -> Vec<Pair> {
    let memory = builds.map(|ottla| {
        let broker = Cluster::single(Program::Ottla(ottla), None);
        broker.await_quiet(Duration::from_secs(5));
        broker.resident_megabytes()
    });
    vec![Pair::new("Memory of an idle node, MB", memory, Target::MoreByAtMost(2.0))]
}
