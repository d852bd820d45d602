//! A load generator that is light enough to leave the broker as the bottleneck: it sends one prepared
//! request over and over, and reads only the headers of what it fetches.

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;

use crate::wire::{Connection, batch, frame, spans, text};

/// Each has its own connection and thread.
const PARTITIONS: i32 = 4;
/// The Java producer's default.
const IN_FLIGHT: usize = 5;
const VERSION: i16 = 12;

#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub record_bytes: usize,
    pub batch_records: usize,
    pub total_bytes: usize,
}

pub struct Topic<'a> {
    address: SocketAddr,
    name: &'a str,
}

/// Creates a topic, waits until it is served, and deletes it after `work`.
pub fn on_new_topic(address: SocketAddr, name: &str, work: impl FnOnce(&Topic<'_>)) {
    let (topic, mut admin) = (Topic { address, name }, Connection::open(address).unwrap());
    let new = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(PARTITIONS)
        .with_replication_factor(1);
    assert_eq!(admin.call(7, &CreateTopicsRequest::default().with_topics(vec![new])).topics[0].error_code, 0);
    while (0..PARTITIONS).any(|partition| topic.fetch(&mut admin, partition, 0).error_code != 0) {
        std::thread::sleep(Duration::from_millis(10));
    }
    work(&topic);
    admin.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(name)]).with_timeout_ms(60_000));
    // Kafka removes the files in the background.
    std::thread::sleep(Duration::from_secs(1));
}

impl Topic<'_> {
    /// Runs `work` for each partition at once, and adds up the results.
    fn each_partition(&self, work: impl Fn(&mut Connection, i32) -> usize + Sync) -> usize {
        std::thread::scope(|scope| {
            let work = &work;
            let start = |partition| {
                scope.spawn(move || work(&mut Connection::open(self.address).unwrap(), partition))
            };
            (0..PARTITIONS)
                .map(start)
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .sum()
        })
    }

    fn fetch(
        &self,
        connection: &mut Connection,
        partition: i32,
        offset: i64,
    ) -> fetch_response::PartitionData {
        let partition = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text(self.name)).with_partitions(vec![partition]);
        let request = FetchRequest::default().with_min_bytes(1).with_max_wait_ms(10).with_topics(vec![topic]);
        connection.call(VERSION, &request).responses.remove(0).partitions.remove(0)
    }
}

impl Workload {
    fn batches_per_partition(&self) -> usize {
        (self.total_bytes / PARTITIONS as usize).div_ceil(self.record_bytes * self.batch_records)
    }

    /// Writes with `acks=all`, and returns the bytes of the records' values.
    pub fn produce(&self, topic: &Topic<'_>) -> usize {
        let value: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(self.record_bytes).collect();
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let records = batch(0, (-1, -1, -1), &vec![(now_ms, None, Some(&value[..])); self.batch_records]);
        topic.each_partition(|connection, partition| {
            let data = PartitionProduceData::default()
                .with_index(partition)
                .with_records(Some(records.clone().into()));
            let data =
                TopicProduceData::default().with_name(text(topic.name)).with_partition_data(vec![data]);
            let request = frame(
                VERSION,
                0,
                &ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![data]),
            );
            let count = self.batches_per_partition();
            for sent in 0..count + IN_FLIGHT {
                if let Some(answered) = sent.checked_sub(IN_FLIGHT) {
                    let answer =
                        &connection.receive::<ProduceRequest>(VERSION).1.responses[0].partition_responses[0];
                    assert_eq!(
                        (answer.error_code, answer.base_offset),
                        (0, (answered * self.batch_records) as i64)
                    );
                }
                if sent < count {
                    connection.stream.write_all(&request).unwrap();
                }
            }
            count * self.batch_records * self.record_bytes
        })
    }

    /// Reads everything back, 1 MiB at a time as the Java consumer does, and checks the offsets.
    pub fn fetch(&self, topic: &Topic<'_>) -> usize {
        topic.each_partition(|connection, partition| {
            let (mut offset, end) = (0, self.batches_per_partition() * self.batch_records);
            while offset < end as i64 {
                let answer = topic.fetch(connection, partition, offset);
                assert_eq!(answer.error_code, 0);
                for (base, next) in spans(&answer.records.unwrap()) {
                    assert_eq!(std::mem::replace(&mut offset, next), base);
                }
            }
            end * self.record_bytes
        })
    }
}
