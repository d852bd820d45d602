//! An idempotent producer for one topic, with `acks=all`.
//!
//! At most one batch per partition is in flight, so retries keep the order of records. Keys map to the same
//! partitions as in Kafka's Java client.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::{ClientError, ClientResult, ClusterClient, check_error_code, no_such_partition};
use crate::protocol::{ErrorCode, text};
use crate::records::{self, BatchBuilder, BatchHeader, CompressionLevels, Record};
use crate::types::{self, Codec, Offset};

/// A record to produce.
#[derive(Debug, Clone, Default)]
pub struct ProducerRecord {
    /// `None` chooses the partition by the key's hash or, without a key, by rotation.
    pub partition: Option<i32>,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// A producer with its own producer id, writing to one topic.
#[derive(Debug)]
pub struct TopicProducer<'a> {
    cluster: &'a ClusterClient,
    topic: &'a str,
    /// The header that every batch starts from. It holds the producer id, the epoch and the codec.
    template: BatchHeader,
    /// The leader of each partition, by partition index. Empty when the leaders must be looked up again.
    leaders: Vec<i32>,
    /// The base sequence of each partition's next batch, by partition index.
    sequences: Vec<i32>,
    /// The partition for records without a key. It advances with each call of `send`.
    keyless_partition: usize,
    /// How many records the brokers have acknowledged.
    pub acknowledged: u64,
    /// How many records were sent, and neither acknowledged nor refused. They may or may not be stored.
    pub in_doubt: usize,
}

/// One partition's records that have not been acknowledged.
#[derive(Default)]
struct PendingRecords {
    records: Vec<ProducerRecord>,
    /// How many of `records` go into the next batch. Halved when the broker rejects a batch as too large.
    batch_len: usize,
    /// How many of `records` an earlier attempt may have stored.
    in_doubt: usize,
}

impl<'a> TopicProducer<'a> {
    /// Looks up the topic and obtains a producer id. A missing topic is created if the broker has
    /// `auto.create.topics.enable` set.
    pub async fn start(cluster: &'a ClusterClient, topic: &'a str, codec: Codec) -> ClientResult<Self> {
        let partitions =
            cluster.retry(async || cluster.topic_metadata_once(topic, true).await).await?.partitions.len();
        let init_producer_id = async || {
            let response =
                cluster.call_any(&InitProducerIdRequest::default().with_transactional_id(None)).await?;
            check_error_code(response.error_code, None, "producing")
                .map(|()| types::ProducerIdAndEpoch::new(response.producer_id.0, response.producer_epoch))
        };
        let template = BatchHeader {
            producer: cluster.retry(init_producer_id).await?,
            ..BatchHeader::PLAIN.with_codec(codec)
        };
        let keyless_partition = template.producer.id.0 as usize;
        Ok(Self {
            cluster,
            topic,
            template,
            leaders: Vec::new(),
            sequences: vec![0; partitions.max(1)],
            keyless_partition,
            acknowledged: 0,
            in_doubt: 0,
        })
    }

    /// Produces `records`, and returns once all are acknowledged. After an error, some of them may have been
    /// written.
    pub async fn send(&mut self, records: Vec<ProducerRecord>) -> ClientResult<()> {
        let count = self.sequences.len();
        let mut queues = BTreeMap::<usize, PendingRecords>::new();
        self.keyless_partition = (self.keyless_partition + 1) % count;
        for record in records {
            let index = match (record.partition, &record.key) {
                (Some(index), _) => usize::try_from(index)
                    .ok()
                    .filter(|it| *it < count)
                    .ok_or_else(|| no_such_partition(self.topic, index))?,
                (None, Some(key)) => (murmur2(key) & 0x7fff_ffff) as usize % count,
                (None, None) => self.keyless_partition,
            };
            let queue = queues.entry(index).or_default();
            queue.records.push(record);
            queue.batch_len += 1;
        }
        let cluster = self.cluster;
        while !queues.is_empty() {
            cluster
                .retry_whole_attempts(async || {
                    self.send_once(&mut queues).await.inspect_err(|_| self.leaders.clear())
                })
                .await?;
        }
        Ok(())
    }

    /// Sends the next batch of every queue, and removes the acknowledged records from the queues.
    async fn send_once(&mut self, queues: &mut BTreeMap<usize, PendingRecords>) -> ClientResult<()> {
        if self.leaders.len() < self.sequences.len() {
            self.leaders = self
                .cluster
                .topic_metadata_once(self.topic, false)
                .await?
                .partitions
                .iter()
                .map(|it| it.leader_id.0)
                .collect();
        }
        let has_leader = |index: &usize| self.leaders.get(*index).is_some_and(|leader| *leader >= 0);
        let mut undecided: BTreeSet<usize> = queues.keys().copied().filter(has_leader).collect();
        let mut requests = BTreeMap::<_, Vec<_>>::new();
        for (index, queue) in queues.iter() {
            let batch = self.build_batch(self.sequences[*index], &queue.records[..queue.batch_len]);
            let data = PartitionProduceData::default()
                .with_index(*index as i32)
                .with_records(Some(batch.to_bytes()));
            requests.entry(self.leaders.get(*index).copied().unwrap_or(-1)).or_default().push(data);
        }
        let sends = requests.into_iter().map(async |(leader, partitions)| {
            let topic =
                TopicProduceData::default().with_name(text(self.topic)).with_partition_data(partitions);
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(self.cluster.timeout.as_millis().min(30_000) as i32);
            self.cluster.call_broker(leader, &request.with_topic_data(vec![topic])).await
        });
        let mut failures = Vec::<ClientError>::new();
        let mut throttle_ms = 0;
        for response in join_all(sends).await {
            let response = response.map_err(|error| failures.push(error)).unwrap_or_default();
            throttle_ms = throttle_ms.max(response.throttle_time_ms);
            for result in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                let Some(PendingRecords { records, batch_len, in_doubt }) =
                    queues.get_mut(&(result.index as usize))
                else {
                    continue;
                };
                if !may_follow_append(result.error_code) {
                    undecided.remove(&(result.index as usize));
                }
                match check_error_code(
                    result.error_code,
                    result
                        .record_errors
                        .first()
                        .map_or(&result.error_message, |it| &it.batch_index_error_message)
                        .as_ref(),
                    format_args!("topic {:?}", self.topic),
                ) {
                    Ok(()) => {
                        let sequence = &mut self.sequences[result.index as usize];
                        *sequence = sequence.wrapping_add(*batch_len as i32) & i32::MAX;
                        self.acknowledged += records.drain(..*batch_len).count() as u64;
                        *batch_len = records.len().min(*batch_len);
                        *in_doubt = 0;
                    }
                    Err(error)
                        if *batch_len > 1
                            && matches!(
                                error.code,
                                Some(ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge)
                            ) =>
                    {
                        *batch_len /= 2
                    }
                    Err(error) => failures.push(error),
                }
            }
        }
        queues.retain(|_, queue| !queue.records.is_empty());
        for (index, queue) in queues.iter_mut() {
            if undecided.contains(index) {
                queue.in_doubt = queue.batch_len;
            }
        }
        self.in_doubt = queues.values().map(|queue| queue.in_doubt).sum();
        if throttle_ms > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(throttle_ms as u64)).await;
        }
        // Report a fatal error in preference to a retriable one, so that the caller stops retrying.
        failures.into_iter().min_by_key(|error| error.is_retriable).map_or(Ok(()), Err)
    }

    fn build_batch(&self, base_sequence: i32, records: &[ProducerRecord]) -> records::RecordBatch {
        let mut builder = BatchBuilder::new(BatchHeader { base_sequence, ..self.template });
        for (offset, ProducerRecord { timestamp, key, value, headers, .. }) in (0..).zip(records) {
            let headers = &records::encode_headers(headers);
            builder.push(&Record {
                offset: Offset(offset),
                timestamp: *timestamp,
                key: key.as_deref(),
                value: value.as_deref(),
                headers,
            });
        }
        builder.finish(CompressionLevels::default())
    }
}

/// Whether a leader can return this error for a batch that it has already appended.
fn may_follow_append(error_code: i16) -> bool {
    matches!(
        ErrorCode::try_from_code(error_code),
        Some(
            ErrorCode::RequestTimedOut
                | ErrorCode::NotEnoughReplicasAfterAppend
                | ErrorCode::NotLeaderOrFollower
                | ErrorCode::KafkaStorageError
                | ErrorCode::UnknownServerError
        )
    )
}

/// Appleby's 32-bit MurmurHash2, with the seed that Kafka's Java client uses.
fn murmur2(bytes: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (word ^ (word >> 24)).wrapping_mul(FACTOR)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
    hash ^ (hash >> 15)
}
