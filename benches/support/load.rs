//! The producers of a load generator that is light enough to leave the broker as the bottleneck. They send
//! requests that were encoded in advance, and tally the batches that are acknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::batches::{HEADER_BYTES, Producer, VARIANTS};
use super::link::Link;
use super::topic::Topic;
use super::wire::{frame, text};
use super::{on_threads, retry};

const VERSION: i16 = 12;

/// The shape of a produce load.
#[derive(Debug, Clone, Copy)]
pub struct Producers {
    /// The number of producers. Each has a connection to every leader.
    pub count: usize,
    /// The maximum number of requests in flight on one connection.
    pub in_flight: usize,
    /// A request has a batch for each of this many partitions, or of all that its leader has.
    pub batches_per_request: usize,
}

impl Producers {
    /// Returns how many connections one thread drives. Up to 16 producers get a thread each, and a larger
    /// number share threads.
    pub fn per_thread(&self) -> usize {
        if self.count > 16 { self.count } else { 1 }
    }
}

/// An encoded Produce request with `acks=all`, and the partition and variant of each of its batches.
pub struct Prepared {
    pub frame: Vec<u8>,
    batches: Vec<(i32, usize)>,
    /// Where each of the batches lies in the frame.
    spans: Vec<Range<usize>>,
}

impl Prepared {
    fn new(topic: &Topic, frame: Vec<u8>, batches: Vec<(i32, usize)>) -> Self {
        let mut spans = Vec::new();
        let mut end = 0;
        for (_, variant) in &batches {
            let batch = &topic.batches.variants[*variant];
            let gap = frame[end..].windows(HEADER_BYTES).position(|header| batch.starts_with(header));
            let start = end + gap.unwrap();
            end = start + batch.len();
            spans.push(start..end);
        }
        Self { frame, batches, spans }
    }
}

/// Encodes a cycle of requests that rotate through `partitions` and through the batch variants.
pub fn prepare(topic: &Topic, partitions: &[i32], batches_per_request: usize) -> Arc<[Prepared]> {
    let width = batches_per_request.min(partitions.len());
    let is_whole =
        |count: &usize| (count * width).is_multiple_of(partitions.len()) && count * width >= VARIANTS;
    let request = |number: usize| {
        let batches: Vec<_> = (number * width..)
            .take(width)
            .map(|at| (partitions[at % partitions.len()], at % VARIANTS))
            .collect();
        let data = batches.iter().map(|(index, variant)| {
            PartitionProduceData::default()
                .with_index(*index)
                .with_records(Some(topic.batches.variants[*variant].clone()))
        });
        let data =
            TopicProduceData::default().with_name(text(&topic.name)).with_partition_data(data.collect());
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![data]);
        Prepared::new(topic, frame(VERSION, 0, &request), batches)
    };
    (0..(1..).find(is_whole).unwrap()).map(request).collect()
}

/// The state of an idempotent producer.
struct Idempotence {
    producer: Producer,
    /// The next sequence number, by partition.
    sequences: BTreeMap<i32, i32>,
    frame: Vec<u8>,
}

impl Idempotence {
    /// Returns the request's frame, with the producer's id and next sequence number in each batch.
    fn stamp(&mut self, request: &Prepared, records_per_batch: usize) -> &[u8] {
        self.frame.clone_from(&request.frame);
        for ((partition, _), span) in request.batches.iter().zip(&request.spans) {
            let sequence = self.sequences.entry(*partition).or_default();
            self.producer.stamp(&mut self.frame[span.clone()], *sequence);
            *sequence += records_per_batch as i32;
        }
        &self.frame
    }
}

/// A producer connection, which sends prepared requests in a cycle.
pub struct Writer<'a> {
    link: Link,
    topic: &'a Topic,
    requests: Arc<[Prepared]>,
    next: usize,
    in_flight_requests: VecDeque<usize>,
    idempotence: Option<Idempotence>,
}

impl<'a> Writer<'a> {
    pub fn new(topic: &'a Topic, leader: SocketAddr, requests: Arc<[Prepared]>, first: usize) -> Self {
        Self {
            link: Link::open(leader),
            topic,
            requests,
            next: first,
            in_flight_requests: VecDeque::new(),
            idempotence: None,
        }
    }

    fn enable_idempotence(&mut self) {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = retry("a producer id is given", || {
            Some(self.link.call(4, &request)).filter(|response| response.error_code == 0)
        });
        let producer =
            Producer { id: response.producer_id.0, epoch: response.producer_epoch, is_transactional: false };
        self.idempotence = Some(Idempotence { producer, sequences: BTreeMap::new(), frame: Vec::new() });
    }

    /// Sends the next request once it is due, and returns the time from then until its response.
    fn round_trip(&mut self, due: Instant) -> Duration {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        self.send(1);
        self.await_responses(0);
        due.elapsed()
    }

    /// Sends the next request, after waiting until fewer than `in_flight` requests are outstanding.
    pub fn send(&mut self, in_flight: usize) {
        self.await_responses(in_flight - 1);
        let slot = self.next % self.requests.len();
        let request = &self.requests[slot];
        match &mut self.idempotence {
            Some(idempotence) => self.link.send(idempotence.stamp(request, self.topic.batches.records)),
            None => self.link.send(&request.frame),
        }
        self.in_flight_requests.push_back(slot);
        self.next += 1;
    }

    /// Reads responses until at most `max_in_flight` requests are outstanding, and tallies their batches as
    /// acknowledged.
    pub fn await_responses(&mut self, max_in_flight: usize) {
        while self.in_flight_requests.len() > max_in_flight {
            let batches = &self.requests[self.in_flight_requests.pop_front().unwrap()].batches;
            let responses =
                self.link.receive::<ProduceRequest>(VERSION).responses.remove(0).partition_responses;
            assert!(
                responses.len() == batches.len() && responses.iter().all(|it| it.error_code == 0),
                "{responses:?}"
            );
            let mut tallies = self.topic.acknowledged();
            batches.iter().for_each(|(partition, variant)| tallies[*partition as usize][*variant] += 1);
        }
    }
}

/// Connected producers.
pub struct Writers<'a>(Vec<Writer<'a>>, Producers);

impl<'a> Writers<'a> {
    pub fn connect(topic: &'a Topic, producers: Producers) -> Self {
        let writers = topic.leaders.iter().flat_map(|(leader, partitions)| {
            let requests = prepare(topic, partitions, producers.batches_per_request);
            (0..producers.count).map(move |number| {
                Writer::new(topic, *leader, requests.clone(), number * requests.len() / producers.count)
            })
        });
        Self(writers.collect(), producers)
    }

    /// Gives each connection a producer id of its own, and makes it number its records.
    pub fn idempotent(mut self) -> Self {
        self.0.iter_mut().for_each(Writer::enable_idempotence);
        self
    }

    /// Sends this many requests on each connection, as fast as the broker responds.
    pub fn produce(&mut self, requests: usize) {
        on_threads(self.0.chunks_mut(self.1.per_thread()), |writers| {
            for _ in 0..requests {
                writers.iter_mut().for_each(|writer| writer.send(self.1.in_flight));
            }
            writers.iter_mut().for_each(|writer| writer.await_responses(0));
        });
    }

    /// Sends requests for `time`, as fast as the broker responds, and then waits for the last responses.
    pub fn produce_for(&mut self, time: Duration) {
        let in_flight = self.1.in_flight;
        let began = Instant::now();
        on_threads(&mut self.0, |writer| {
            while began.elapsed() < time {
                writer.send(in_flight);
            }
            writer.await_responses(0);
        });
    }

    /// Sends one request after another on each connection for `time`, and returns their sorted latencies.
    pub fn time_round_trips(&mut self, time: Duration) -> Vec<Duration> {
        let began = Instant::now();
        sorted(on_threads(&mut self.0, |writer| {
            let mut latencies = Vec::new();
            while began.elapsed() < time {
                latencies.push(writer.round_trip(Instant::now()));
            }
            latencies
        }))
    }

    /// Sends a request every `gap` for `time`, on each connection in turn, and returns their sorted
    /// latencies. A request that is sent late counts from when it was due, so a stall shows in all that it
    /// held up.
    pub fn time_on_schedule(&mut self, gap: Duration, time: Duration) -> Vec<Duration> {
        let connections = self.0.len();
        let count = time.div_duration_f64(gap) as usize;
        let start = Instant::now() + Duration::from_millis(50);
        sorted(on_threads(self.0.iter_mut().enumerate(), |(first, writer)| {
            let numbers = (first..count).step_by(connections);
            numbers.map(|number| writer.round_trip(start + gap * number as u32)).collect::<Vec<_>>()
        }))
    }
}

fn sorted(latencies: Vec<Vec<Duration>>) -> Vec<Duration> {
    let mut all = latencies.concat();
    all.sort();
    all
}
