//! From a place in a log, as a person names it, to offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::{ClientResult, Cluster, Partition, check, per_topic};
use crate::types::Isolation;

pub type Offsets = BTreeMap<Partition, i64>;

const END: i64 = -1;
const BEGINNING: i64 = -2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Beginning,
    End,
    /// One outside the log means its nearer end.
    Offset(i64),
    BeforeEnd(i64),
    /// The first record at or after these milliseconds since 1970, or else the end.
    Time(i64),
}

impl Cluster {
    pub async fn offsets(
        &self,
        partitions: &[Partition],
        position: Position,
        isolation: Isolation,
    ) -> ClientResult<Offsets> {
        let list = async |timestamp| {
            self.retry(async || self.list_offsets(partitions, timestamp, isolation).await).await
        };
        let (wanted, ends) = match position {
            Position::Beginning => return list(BEGINNING).await,
            Position::End => return list(END).await,
            // The end comes first, so that a record which arrives in between is not passed over.
            Position::Time(time_ms) => {
                let (ends, found) = (list(END).await?, list(time_ms.max(0)).await?);
                return Ok(found
                    .into_iter()
                    .map(|(key, offset)| (key.clone(), if offset < 0 { ends[&key] } else { offset }))
                    .collect());
            }
            _ => (list(BEGINNING).await?, list(END).await?),
        };
        let within = |(key, start): (Partition, i64)| {
            let end = ends[&key];
            let offset = match position {
                Position::BeforeEnd(count) => end.saturating_sub(count),
                Position::Offset(offset) => offset,
                _ => start,
            };
            (key, offset.min(end).max(start))
        };
        Ok(wanted.into_iter().map(within).collect())
    }

    async fn list_offsets(
        &self,
        partitions: &[Partition],
        timestamp: i64,
        isolation: Isolation,
    ) -> ClientResult<Offsets> {
        let mut offsets: Offsets = partitions.iter().map(|key| (key.clone(), -1)).collect();
        for (leader, led) in self.by_leader(offsets.clone().keys()).await? {
            let topics = per_topic(
                led.into_iter().map(|key| (key, ())),
                |index, ()| {
                    ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
                },
                |name, partitions| ListOffsetsTopic::default().with_name(name).with_partitions(partitions),
            );
            let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
            let request = request.with_isolation_level((isolation == Isolation::ReadCommitted).into());
            for topic in self.call_broker(leader, &request).await?.topics {
                for answer in topic.partitions {
                    check(answer.error_code, None, format_args!("topic {:?}", topic.name.as_str()))?;
                    offsets.insert((topic.name.to_string(), answer.partition_index), answer.offset);
                }
            }
        }
        Ok(offsets)
    }
}
