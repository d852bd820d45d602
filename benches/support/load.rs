//! A load generator that is light enough to leave the broker as the bottleneck. It sends prepared requests, and
//! compares what it fetches with them.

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

#[derive(Debug, Clone, Copy)]
pub struct Producers {
    /// Each has a connection to every leader.
    pub count: usize,
    pub in_flight: usize,
    /// A request has a batch for each of this many partitions, or of all that its leader has.
    pub batches_per_request: usize,
}

impl Producers {
    /// More than a few connections share one thread.
    pub fn per_thread(&self) -> usize {
        if self.count > 16 { self.count } else { 1 }
    }
}

/// A Produce with `acks=all`, and the partition and variant of each of its batches.
pub struct Prepared {
    pub frame: Vec<u8>,
    batches: Vec<(i32, usize)>,
}

/// Requests that go round `partitions` and the variants.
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

/// One connection's requests.
pub struct Writer<'a> {
    link: Link,
    topic: &'a Topic,
    requests: Arc<[Prepared]>,
    next: usize,
    unanswered: VecDeque<usize>,
}

impl<'a> Writer<'a> {
    pub fn new(topic: &'a Topic, leader: SocketAddr, requests: Arc<[Prepared]>, first: usize) -> Self {
        Self { link: Link::open(leader), topic, requests, next: first, unanswered: VecDeque::new() }
    }

    /// Sends the next request, once fewer than `in_flight` are unanswered.
    pub fn send(&mut self, in_flight: usize) {
        self.await_answers(in_flight - 1);
        let place = self.next % self.requests.len();
        self.link.send(&self.requests[place].frame);
        self.unanswered.push_back(place);
        self.next += 1;
    }

    pub fn await_answers(&mut self, leave: usize) {
        while self.unanswered.len() > leave {
            let batches = &self.requests[self.unanswered.pop_front().unwrap()].batches;
            let answers =
                self.link.receive::<ProduceRequest>(VERSION).responses.remove(0).partition_responses;
            assert!(
                answers.len() == batches.len() && answers.iter().all(|it| it.error_code == 0),
                "{answers:?}"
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

    /// Sends this many requests on each connection, as fast as they are answered.
    pub fn produce(&mut self, requests: usize) {
        on_threads(self.0.chunks_mut(self.1.per_thread()), |writers| {
            for _ in 0..requests {
                writers.iter_mut().for_each(|writer| writer.send(self.1.in_flight));
            }
            writers.iter_mut().for_each(|writer| writer.await_answers(0));
        });
    }
}

/// Reads some partitions from their start.
pub struct Reader<'a> {
    link: Link,
    topic: &'a Topic,
    /// Each partition's next offset, and what it has given.
    positions: Vec<(i32, i64, Tally)>,
}

impl<'a> Reader<'a> {
    pub fn new(link: Link, topic: &'a Topic, partitions: &[i32]) -> Self {
        Self {
            link,
            topic,
            positions: partitions.iter().map(|index| (*index, 0, Tally::default())).collect(),
        }
    }

    /// One Fetch. Gives `visit` each batch's partition and its number there, and returns how many there were.
    pub fn poll(&mut self, mut visit: impl FnMut(i32, usize)) -> usize {
        let wanted = self.positions.iter().map(|(index, offset, _)| {
            FetchPartition::default()
                .with_partition(*index)
                .with_fetch_offset(*offset)
                .with_partition_max_bytes(PARTITION_FETCH_BYTES as i32)
        });
        let topic =
            FetchTopic::default().with_topic(text(&self.topic.name)).with_partitions(wanted.collect());
        let request = FetchRequest::default()
            .with_min_bytes(1)
            .with_max_wait_ms(500)
            .with_max_bytes(FETCH_BYTES as i32);
        let (batches, mut count) = (&self.topic.batches, 0);
        for answer in
            self.link.call(VERSION, &request.with_topics(vec![topic])).responses.remove(0).partitions
        {
            assert_eq!(answer.error_code, 0);
            let place = self.positions.binary_search_by_key(&answer.partition_index, |it| it.0).unwrap();
            let ((index, offset, tally), mut rest) =
                (&mut self.positions[place], answer.records.as_deref().unwrap_or_default());
            while let Some(batch) =
                rest.get(8..12).and_then(|mut length| rest.split_off(..12 + length.get_u32() as usize))
            {
                assert_eq!((&batch[..8]).get_i64(), *offset, "offsets were skipped or repeated");
                tally[batches.identify(batch)] += 1;
                visit(*index, *offset as usize / batches.records);
                (*offset, count) = (*offset + batches.records as i64, count + 1);
            }
        }
        count
    }

    /// Reads up to the last batch that was acknowledged, and checks that each came once.
    pub fn finish(&mut self) {
        let sent: Vec<_> =
            self.positions.iter().map(|(index, ..)| self.topic.acknowledged()[*index as usize]).collect();
        let read = self.positions.iter().flat_map(|(.., tally)| tally).sum::<usize>();
        let mut missing = sent.iter().flatten().sum::<usize>() - read;
        while missing > 0 {
            let count = self.poll(|_, _| {});
            missing =
                missing.checked_sub(count).filter(|_| count > 0).expect("too few or too many batches came");
        }
        assert!(
            self.positions.iter().map(|(.., tally)| tally).eq(&sent),
            "other batches came than were sent"
        );
    }

    pub fn rewind(&mut self) {
        self.positions.iter_mut().for_each(|position| *position = (position.0, 0, Tally::default()));
    }
}

/// Reads a whole topic back.
pub fn verify(topic: &Topic) {
    on_threads(&topic.leaders, |(leader, partitions)| {
        Reader::new(Link::open(*leader), topic, partitions).finish()
    });
}
