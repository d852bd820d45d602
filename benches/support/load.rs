//! A load generator that is light enough to leave the broker as the bottleneck. It sends requests that were
//! encoded in advance, and compares the batches that it fetches with those that it sent.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Buf;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::batches::VARIANTS;
use super::link::Link;
use super::on_threads;
use super::topic::{Tally, Topic};
use super::wire::{frame, text};

const VERSION: i16 = 12;
/// The Java consumer's defaults.
pub const PARTITION_FETCH_BYTES: usize = 1 << 20;
pub const FETCH_BYTES: usize = 50 << 20;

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
        Prepared { frame: frame(VERSION, 0, &request), batches }
    };
    (0..(1..).find(is_whole).unwrap()).map(request).collect()
}

/// A producer connection, which sends prepared requests in a cycle.
pub struct Writer<'a> {
    link: Link,
    topic: &'a Topic,
    requests: Arc<[Prepared]>,
    next: usize,
    in_flight_requests: VecDeque<usize>,
}

impl<'a> Writer<'a> {
    pub fn new(topic: &'a Topic, leader: SocketAddr, requests: Arc<[Prepared]>, first: usize) -> Self {
        Self { link: Link::open(leader), topic, requests, next: first, in_flight_requests: VecDeque::new() }
    }

    /// Sends the next request, after waiting until fewer than `in_flight` requests are outstanding.
    pub fn send(&mut self, in_flight: usize) {
        self.await_responses(in_flight - 1);
        let slot = self.next % self.requests.len();
        self.link.send(&self.requests[slot].frame);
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

    /// Sends this many requests on each connection, as fast as the broker responds.
    pub fn produce(&mut self, requests: usize) {
        on_threads(self.0.chunks_mut(self.1.per_thread()), |writers| {
            for _ in 0..requests {
                writers.iter_mut().for_each(|writer| writer.send(self.1.in_flight));
            }
            writers.iter_mut().for_each(|writer| writer.await_responses(0));
        });
    }
}

/// A consumer connection, which reads some partitions from offset 0.
pub struct Reader<'a> {
    link: Link,
    topic: &'a Topic,
    /// Sorted by partition index.
    positions: Vec<ReadPosition>,
}

/// How far a reader has come in one partition.
struct ReadPosition {
    index: i32,
    /// The next offset to fetch.
    offset: i64,
    /// The batches read so far.
    tally: Tally,
}

impl ReadPosition {
    fn at_start(index: i32) -> Self {
        Self { index, offset: 0, tally: Tally::default() }
    }
}

impl<'a> Reader<'a> {
    pub fn new(link: Link, topic: &'a Topic, partitions: &[i32]) -> Self {
        Self {
            link,
            topic,
            positions: partitions.iter().map(|index| ReadPosition::at_start(*index)).collect(),
        }
    }

    /// Sends one Fetch. Calls `visit` with each batch's partition and its ordinal in that partition, and
    /// returns the number of batches.
    pub fn poll(&mut self, mut visit: impl FnMut(i32, usize)) -> usize {
        let partitions = self.positions.iter().map(|ReadPosition { index, offset, .. }| {
            FetchPartition::default()
                .with_partition(*index)
                .with_fetch_offset(*offset)
                .with_partition_max_bytes(PARTITION_FETCH_BYTES as i32)
        });
        let topic =
            FetchTopic::default().with_topic(text(&self.topic.name)).with_partitions(partitions.collect());
        let request = FetchRequest::default()
            .with_min_bytes(1)
            .with_max_wait_ms(500)
            .with_max_bytes(FETCH_BYTES as i32);
        let batches = &self.topic.batches;
        let mut count = 0;
        for response in
            self.link.call(VERSION, &request.with_topics(vec![topic])).responses.remove(0).partitions
        {
            assert_eq!(response.error_code, 0);
            let place =
                self.positions.binary_search_by_key(&response.partition_index, |it| it.index).unwrap();
            let ReadPosition { index, offset, tally } = &mut self.positions[place];
            let mut rest = response.records.as_deref().unwrap_or_default();
            while let Some(batch) =
                rest.get(8..12).and_then(|mut length| rest.split_off(..12 + length.get_u32() as usize))
            {
                assert_eq!((&batch[..8]).get_i64(), *offset, "offsets were skipped or repeated");
                tally[batches.identify(batch)] += 1;
                visit(*index, *offset as usize / batches.records);
                *offset += batches.records as i64;
                count += 1;
            }
        }
        count
    }

    /// Reads up to the last batch that was acknowledged, and checks that each came once.
    pub fn finish(&mut self) {
        let sent: Vec<_> =
            self.positions.iter().map(|it| self.topic.acknowledged()[it.index as usize]).collect();
        let read = self.positions.iter().flat_map(|it| &it.tally).sum::<usize>();
        let mut missing = sent.iter().flatten().sum::<usize>() - read;
        while missing > 0 {
            let count = self.poll(|_, _| {});
            missing =
                missing.checked_sub(count).filter(|_| count > 0).expect("too few or too many batches came");
        }
        assert!(self.positions.iter().map(|it| &it.tally).eq(&sent), "other batches came than were sent");
    }

    pub fn rewind(&mut self) {
        self.positions.iter_mut().for_each(|position| *position = ReadPosition::at_start(position.index));
    }
}

/// Reads a whole topic back, and checks that it holds exactly the acknowledged batches.
pub fn verify(topic: &Topic) {
    on_threads(&topic.leaders, |(leader, partitions)| {
        Reader::new(Link::open(*leader), topic, partitions).finish()
    });
}
