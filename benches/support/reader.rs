//! The consumer of the load generator. It compares the batches that it fetches with those that were sent.

use bytes::Buf;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::batches::is_control;
use super::link::Link;
use super::on_threads;
use super::topic::{Tally, Topic};
use super::wire::text;

const VERSION: i16 = 12;
/// The Java consumer's defaults.
pub const PARTITION_FETCH_BYTES: usize = 1 << 20;
pub const FETCH_BYTES: usize = 50 << 20;

/// A consumer connection, which reads some partitions from offset 0.
pub struct Reader<'a> {
    link: Link,
    topic: &'a Topic,
    /// Sorted by partition index.
    positions: Vec<ReadPosition>,
    is_read_committed: bool,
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
            is_read_committed: false,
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
            .with_isolation_level(self.is_read_committed.into())
            .with_min_bytes(1)
            .with_max_wait_ms(500)
            .with_max_bytes(FETCH_BYTES as i32);
        let batches = &self.topic.batches;
        let mut count = 0;
        for response in
            self.link.call(VERSION, &request.with_topics(vec![topic])).responses.remove(0).partitions
        {
            assert_eq!(response.error_code, 0);
            assert!(
                response.aborted_transactions.as_ref().is_none_or(Vec::is_empty),
                "a transaction aborted"
            );
            let place =
                self.positions.binary_search_by_key(&response.partition_index, |it| it.index).unwrap();
            let ReadPosition { index, offset, tally } = &mut self.positions[place];
            let mut rest = response.records.as_deref().unwrap_or_default();
            while let Some(batch) =
                rest.get(8..12).and_then(|mut length| rest.split_off(..12 + length.get_u32() as usize))
            {
                assert_eq!((&batch[..8]).get_i64(), *offset, "offsets were skipped or repeated");
                if is_control(batch) {
                    *offset += 1;
                    continue;
                }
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

/// Like [`verify`], and also checks that every batch is in a transaction that has committed.
pub fn verify_committed(topic: &Topic) {
    on_threads(&topic.leaders, |(leader, partitions)| {
        let mut reader = Reader::new(Link::open(*leader), topic, partitions);
        reader.is_read_committed = true;
        reader.finish();
    });
}
