//! Resolves a position as a user gives it, such as "beginning" or a time, to offsets with ListOffsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::{ClientResult, ClusterClient, PartitionKey, check_error_code, group_by_topic};
use crate::types::Isolation;

/// An offset for each partition.
pub type Offsets = BTreeMap<PartitionKey, i64>;

/// The ListOffsets timestamp that asks for the latest offset.
const LATEST_TIMESTAMP: i64 = -1;
/// The ListOffsets timestamp that asks for the log start offset.
const EARLIEST_TIMESTAMP: i64 = -2;

/// A position in a partition's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetSpec {
    /// The log start offset.
    Earliest,
    /// The high watermark or, under `read_committed`, the last stable offset.
    Latest,
    /// This offset, clamped to the range from the earliest to the latest offset.
    Offset(i64),
    /// This many offsets before the latest, but not before the earliest.
    BeforeLatest(i64),
    /// The first record whose timestamp is at or after these milliseconds since the Unix epoch. If there is
    /// none, the latest offset.
    Timestamp(i64),
}

impl ClusterClient {
    /// Resolves `position` in each of `partitions`, with retries.
    pub async fn resolve_offsets(
        &self,
        partitions: &[PartitionKey],
        position: OffsetSpec,
        isolation: Isolation,
    ) -> ClientResult<Offsets> {
        let list = async |timestamp| {
            self.retry(async || self.list_offsets(partitions, timestamp, isolation).await).await
        };
        let (starts, ends) = match position {
            OffsetSpec::Earliest => return list(EARLIEST_TIMESTAMP).await,
            OffsetSpec::Latest => return list(LATEST_TIMESTAMP).await,
            // List the latest offsets before searching by time. In the other order, a record that arrived
            // between the two requests would be skipped.
            OffsetSpec::Timestamp(time_ms) => {
                let ends = list(LATEST_TIMESTAMP).await?;
                let found = list(time_ms.max(0)).await?;
                return Ok(found
                    .into_iter()
                    .map(|(key, offset)| (key.clone(), if offset < 0 { ends[&key] } else { offset }))
                    .collect());
            }
            _ => (list(EARLIEST_TIMESTAMP).await?, list(LATEST_TIMESTAMP).await?),
        };
        let resolve = |(key, start): (PartitionKey, i64)| {
            let end = ends[&key];
            let offset = match position {
                OffsetSpec::BeforeLatest(count) => end.saturating_sub(count),
                OffsetSpec::Offset(offset) => offset,
                _ => start,
            };
            (key, offset.min(end).max(start))
        };
        Ok(starts.into_iter().map(resolve).collect())
    }

    /// Returns the log start offsets and the high watermarks of `partitions`, in one attempt.
    pub async fn log_bounds_once(&self, partitions: &[PartitionKey]) -> ClientResult<(Offsets, Offsets)> {
        let starts = self.list_offsets(partitions, EARLIEST_TIMESTAMP, Isolation::ReadUncommitted).await?;
        let ends = self.list_offsets(partitions, LATEST_TIMESTAMP, Isolation::ReadUncommitted).await?;
        Ok((starts, ends))
    }

    /// Sends ListOffsets for one timestamp, in one attempt. A partition with no such offset gets -1.
    pub async fn list_offsets(
        &self,
        partitions: &[PartitionKey],
        timestamp: i64,
        isolation: Isolation,
    ) -> ClientResult<Offsets> {
        let mut offsets: Offsets = partitions.iter().map(|key| (key.clone(), -1)).collect();
        for (leader, led_partitions) in self.group_by_leader(offsets.clone().keys()).await? {
            let topics = group_by_topic(
                led_partitions.into_iter().map(|key| (key, ())),
                |index, ()| {
                    ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
                },
                |name, partitions| ListOffsetsTopic::default().with_name(name).with_partitions(partitions),
            );
            let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
            let request = request.with_isolation_level((isolation == Isolation::ReadCommitted).into());
            for topic in self.call_broker(leader, &request).await?.topics {
                for partition in topic.partitions {
                    check_error_code(
                        partition.error_code,
                        None,
                        format_args!("topic {:?}", topic.name.as_str()),
                    )?;
                    offsets.insert((topic.name.to_string(), partition.partition_index), partition.offset);
                }
            }
        }
        Ok(offsets)
    }
}
