//! Measures end-to-end latency at a fixed rate: the time from when a batch was due to be sent until a
//! consumer has it.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::contest::Contest;
use crate::costs::like_java;
use crate::floor;
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::link::Link;
use crate::support::load::{Writer, Writers, prepare};
use crate::support::reader::Reader;
use crate::support::topic::Topic;
use crate::support::{percentile_ms, spread};

const BATCH_BYTES: usize = 16 << 10;
/// Each partition has its own producer.
const PARTITIONS: usize = 4;
const IN_FLIGHT: usize = 5;
/// How many batches are sent at full speed to find a broker's top rate.
const SPRINT: usize = 40_000;
const BACKLOG_BYTES: usize = 2 << 30;

/// When each batch is due.
#[derive(Debug, Clone, Copy)]
struct Schedule {
    start: Instant,
    gap: Duration,
    count: usize,
}

impl Schedule {
    fn new(gap: Duration, count: usize) -> Self {
        Self { start: Instant::now() + Duration::from_millis(50), gap, count }
    }

    fn lasting(gap: Duration, time: Duration) -> Self {
        Self::new(gap, time.div_duration_f64(gap) as usize)
    }

    fn due(&self, number: usize) -> Instant {
        self.start + self.gap * number as u32
    }

    fn wait_for(&self, number: usize) {
        std::thread::sleep(self.due(number).saturating_duration_since(Instant::now()));
    }

    /// Sends each batch when it is due, and returns the sorted delays until each was received. A batch that
    /// is sent late counts from when it was due, so a stall shows in every batch that it held up.
    fn run(
        &self,
        mut send: impl FnMut(usize) + Send,
        mut receive: impl FnMut(&mut dyn FnMut(usize)),
    ) -> Vec<Duration> {
        let mut delays = Vec::with_capacity(self.count);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..self.count {
                    self.wait_for(number);
                    send(number);
                }
            });
            while delays.len() < self.count {
                receive(&mut |number| delays.push(self.due(number).elapsed()));
                assert!(self.due(self.count).elapsed().as_secs() < 120, "batches are missing");
            }
        });
        delays.sort();
        delays
    }
}

/// Raises a flag when it is dropped, also by a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns the 99th and the 99.9th percentile, in milliseconds.
fn percentiles(sorted: &[Duration]) -> [f64; 2] {
    let at = |share: f64| percentile_ms(sorted, share);
    eprintln!("  median {:.2} ms, 90th percentile {:.2} ms, worst {:.1} ms", at(0.5), at(0.9), at(1.0));
    [0.99, 0.999].map(at)
}

/// Produces and consumes batches through a new topic, and returns their sorted delays. `beside` runs on
/// another thread meanwhile, and must return once its flag is set.
fn stream(
    broker: &Cluster,
    batches: &Batches,
    schedule: impl Fn() -> Schedule,
    beside: impl FnOnce(&AtomicBool) + Send,
) -> Vec<Duration> {
    let topic = Topic::create(broker, batches, PARTITIONS as i32, &[]);
    let (address, partitions) = &topic.leaders[0];
    let mut writers: Vec<_> = partitions
        .iter()
        .map(|index| Writer::new(&topic, *address, prepare(&topic, &[*index], 1), 0))
        .collect();
    let mut reader = Reader::new(Link::open(*address), &topic, partitions);
    let settle = |writers: &mut [Writer<'_>], reader: &mut Reader<'_>| {
        writers.iter_mut().for_each(|writer| writer.await_responses(0));
        reader.finish();
    };
    // Write each partition's first batch before measuring, because that creates its files.
    writers.iter_mut().for_each(|writer| writer.send(1));
    settle(&mut writers, &mut reader);
    let is_over = AtomicBool::new(false);
    let delays = std::thread::scope(|scope| {
        scope.spawn(|| beside(&is_over));
        let _ending = Ending(&is_over);
        schedule().run(
            |number| writers[number % PARTITIONS].send(IN_FLIGHT),
            |arrived| {
                _ = reader.poll(|partition, place| arrived((place - 1) * PARTITIONS + partition as usize))
            },
        )
    });
    settle(&mut writers, &mut reader);
    drop((writers, reader));
    topic.delete(broker);
    delays
}

/// Reads a topic over and over from the disk, one batch for each `gap`.
fn read_backlog(broker: &Cluster, backlog: &Topic, gap: Duration, is_over: &AtomicBool) {
    let mut reader = Reader::new(Link::open(broker.address()), backlog, &backlog.leaders[0].1);
    let schedule = Schedule::new(gap, usize::MAX);
    let before = broker.bytes_read_from_disk();
    let total = backlog.batch_count();
    let mut read = 0;
    while !is_over.load(Ordering::Relaxed) {
        if read > 0 && read % total == 0 {
            reader.finish();
            reader.rewind();
            backlog.evict(broker);
        }
        schedule.wait_for(read);
        read += reader.poll(|_, _| {});
    }
    let from_disk = (broker.bytes_read_from_disk() - before) / 1e9;
    let behind = schedule.due(read).elapsed();
    // Report a reader that fell behind: a broker that starves it has less work, which flatters its latency.
    if behind.as_secs() >= 2 {
        println!("{} left the cold reader {behind:.1?} behind", broker.name());
    }
    assert!(from_disk > 0.8 * backlog.batches.gigabytes(read), "the backlog stayed in the page cache");
}

/// Measures the lower bound: a plain thread that appends each batch to a file and forwards it to the
/// consumer. Returns the sorted delays.
fn relayed(batch: &[u8], schedule: Schedule) -> Vec<Duration> {
    let (clients, servers) = floor::sockets(2);
    let mut file = &floor::files(1)[0];
    let mut passing = batch.to_vec();
    let mut arriving = batch.to_vec();
    let mut numbers = 0..;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..schedule.count {
                (&servers[0]).read_exact(&mut passing).unwrap();
                file.write_all(&passing).and_then(|()| (&servers[1]).write_all(&passing)).unwrap();
            }
        });
        schedule.run(
            |_| (&clients[0]).write_all(batch).unwrap(),
            |arrived| {
                (&clients[1]).read_exact(&mut arriving).map(|()| arrived(numbers.next().unwrap())).unwrap()
            },
        )
    })
}

pub fn measure(contest: &Contest<'_>) {
    let time = contest.time(30);
    let batches = &Batches::new(1024, BATCH_BYTES, Codec::None);
    // With all batches due at once, the longest delay is the total time to send them.
    let sprint = |broker: &Cluster| {
        stream(broker, batches, || Schedule::new(Duration::ZERO, SPRINT), |_| {})[SPRINT - 1].as_secs_f64()
    };
    let rate = contest.arguments.latency_rate.unwrap_or_else(|| {
        contest.warm_up(|broker| _ = sprint(broker));
        batches.gigabytes(SPRINT) * 1e3 / spread(&[(); 3].map(|()| sprint(contest.brokers[0])))[0] / 2.0
    });
    let gap = Duration::from_secs_f64(batches.gigabytes(1) * 1e3 / rate);
    let rows = |suffix| {
        ["p99", "p99.9"].map(|name| {
            Row::cost(format!("Produce to consume at {rate:.0} MB/s{suffix}, {name}"), "ms", 2.0).uncharted()
        })
    };
    let alone = |broker: &Cluster, time| {
        percentiles(&stream(broker, batches, || Schedule::lasting(gap, time), |_| {}))
    };
    contest.warm_up_briefly(|broker| _ = alone(broker, Duration::from_secs(3)));
    contest.measure(
        rows(""),
        |broker| alone(broker, time),
        || Some(percentiles(&relayed(&batches.variants[0], Schedule::lasting(gap, time / 6)))),
    );

    let fill = |broker: &Cluster| {
        let topic = Topic::create(broker, batches, 1, &[]);
        let producers = like_java(BATCH_BYTES, 1);
        Writers::connect(&topic, producers).produce(BACKLOG_BYTES / BATCH_BYTES / producers.count);
        (broker.name(), topic)
    };
    let backlogs: Vec<_> = contest.brokers.iter().copied().map(fill).collect();
    let beside_backlog = |broker: &Cluster, time| {
        let (_, backlog) = backlogs.iter().find(|(name, _)| *name == broker.name()).unwrap();
        rustix::fs::sync();
        backlog.evict(broker);
        percentiles(&stream(
            broker,
            batches,
            || Schedule::lasting(gap, time),
            |is_over| read_backlog(broker, backlog, gap, is_over),
        ))
    };
    contest.warm_up_briefly(|broker| _ = beside_backlog(broker, Duration::from_secs(3)));
    contest.measure(rows(" beside a cold read"), |broker| beside_backlog(broker, time / 2), || None);
    contest.brokers.iter().zip(backlogs).for_each(|(broker, (_, backlog))| backlog.delete(broker));
}
