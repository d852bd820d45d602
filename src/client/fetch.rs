//! Sends Fetch requests to partition leaders, and picks the records that a consumer may see out of the
//! responses.
//!
//! Control batches are never shown, nor are the aborted transactions that a `read_committed` response lists.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use bytes::Bytes;
use futures_util::future::try_join_all;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::{
    ClientError, ClientResult, ClusterClient, Offsets, PartitionKey, check_error_code, group_by_topic,
};
use crate::protocol::ErrorCode;
use crate::records::{BatchHeader, Record, RecordBatch};
use crate::types::Isolation;

/// Fetches from any set of partitions, without a fetch session.
#[derive(Debug)]
pub struct Fetcher<'a> {
    cluster: &'a ClusterClient,
    isolation: Isolation,
    pub partition_max_bytes: i32,
    /// The cached leader of each partition. Cleared after any error.
    leaders: BTreeMap<PartitionKey, i32>,
}

/// One partition's part of a Fetch response.
#[derive(Debug)]
pub struct FetchedPartition {
    pub partition: PartitionKey,
    data: PartitionData,
}

impl<'a> Fetcher<'a> {
    pub fn new(cluster: &'a ClusterClient, isolation: Isolation, partition_max_bytes: i32) -> Self {
        Self { cluster, isolation, partition_max_bytes, leaders: BTreeMap::new() }
    }

    /// Fetches each partition from its offset in `positions`, waiting briefly if there are no records.
    /// Retries until the client's timeout. OFFSET_OUT_OF_RANGE is not returned as an error: the caller must
    /// check [`FetchedPartition::is_out_of_range`].
    pub async fn fetch(&mut self, positions: &Offsets) -> ClientResult<Vec<FetchedPartition>> {
        let cluster = self.cluster;
        cluster.retry(async || self.fetch_once(positions).await.inspect_err(|_| self.leaders.clear())).await
    }

    async fn fetch_once(&mut self, positions: &Offsets) -> ClientResult<Vec<FetchedPartition>> {
        for (leader, partitions) in
            self.cluster.group_by_leader(positions.keys().filter(|it| !self.leaders.contains_key(it))).await?
        {
            self.leaders.extend(partitions.into_iter().map(|partition| (partition.clone(), leader)));
        }
        let leaders: BTreeSet<_> = positions.keys().map(|partition| self.leaders[partition]).collect();
        let fetches = leaders.iter().map(async |leader| {
            let topics = group_by_topic(
                positions.iter().filter(|(partition, _)| self.leaders[*partition] == *leader),
                |index, offset| {
                    FetchPartition::default()
                        .with_partition(index)
                        .with_fetch_offset(*offset)
                        .with_partition_max_bytes(self.partition_max_bytes)
                },
                |name, partitions| FetchTopic::default().with_topic(name).with_partitions(partitions),
            );
            // All leaders' responses are awaited together, so a leader with no new records delays the others'
            // records by the maximum wait. Keep that wait short when there are several leaders.
            let request = FetchRequest::default()
                .with_max_wait_ms(if leaders.len() > 1 { 50 } else { 300 })
                .with_min_bytes(1);
            let request = request
                .with_isolation_level((self.isolation == Isolation::ReadCommitted).into())
                .with_topics(topics);
            self.cluster.call_broker(*leader, &request).await
        });
        let mut fetched_partitions = Vec::new();
        for response in try_join_all(fetches).await? {
            check_error_code(response.error_code, None, "a fetch")?;
            if response.responses.is_empty() {
                tokio::time::sleep(std::time::Duration::from_millis(response.throttle_time_ms.max(0) as u64))
                    .await;
            }
            for (topic, data) in
                response.responses.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
            {
                let fetched = FetchedPartition {
                    partition: (topic.topic.to_string(), data.partition_index),
                    data: data.clone(),
                };
                if !fetched.is_out_of_range() {
                    check_error_code(data.error_code, None, format_args!("topic {:?}", fetched.partition.0))?;
                }
                fetched_partitions.extend(positions.contains_key(&fetched.partition).then_some(fetched));
            }
        }
        Ok(fetched_partitions)
    }
}

impl FetchedPartition {
    /// Wraps batches that came in another kind of response.
    pub(super) fn of_batches(partition: PartitionKey, batches: Bytes) -> Self {
        Self { partition, data: PartitionData::default().with_records(Some(batches)) }
    }

    pub fn is_out_of_range(&self) -> bool {
        self.data.error_code == ErrorCode::OffsetOutOfRange.code()
    }

    /// Calls `visit` for each record from `position` up to but excluding `end`, and advances `position` past
    /// each record visited or skipped. Returns `Break` if `visit` did, with `position` just after that
    /// record.
    pub fn visit_records<E: From<ClientError>>(
        &self,
        position: &mut i64,
        end: i64,
        mut visit: impl FnMut(&BatchHeader, &Record<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<ControlFlow<()>, E> {
        let mut upcoming_aborts: Vec<_> = self.data.aborted_transactions.iter().flatten().collect();
        let mut bytes = self.data.records.clone().unwrap_or_default();
        let mut aborted_producers = BTreeSet::new();
        while let Some(batch) = RecordBatch::take(&mut bytes).filter(|_| *position < end) {
            let header = &batch.header;
            let (topic, index) = &self.partition;
            let damaged = || {
                ClientError::new(format!(
                    "the batch at offset {} of {topic}-{index} is damaged; \
                     run `ottla log verify` on its broker",
                    header.base_offset
                ))
            };
            // A producer's transactional batches are skipped from the first offset of its aborted transaction
            // until its next marker.
            aborted_producers.extend(
                upcoming_aborts
                    .extract_if(.., |it| it.first_offset <= header.last_offset().0)
                    .map(|it| it.producer_id.0),
            );
            if !batch.crc_matches() {
                return Err(damaged().into());
            } else if header.is_control() {
                aborted_producers.remove(&header.producer.id.0);
            } else if !(header.is_transactional() && aborted_producers.contains(&header.producer.id.0)) {
                for record in batch.decompress_stored().map_err(|_| damaged())?.records() {
                    let record = record.map_err(|_| damaged())?;
                    if (*position..end).contains(&record.offset.0) {
                        let flow = visit(
                            header,
                            &Record {
                                timestamp: header.log_append_time().unwrap_or(record.timestamp),
                                ..record
                            },
                        )?;
                        *position = record.offset.0 + 1;
                        if flow.is_break() {
                            return Ok(flow);
                        }
                    }
                }
            }
            *position = header.next_offset().0.min(end).max(*position);
        }
        Ok(ControlFlow::Continue(()))
    }
}
