//! Fetching, and picking out of the answer the records that a consumer may see.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use futures_util::future::try_join_all;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::{ClientError, ClientResult, Cluster, Offsets, Partition, check, per_topic};
use crate::protocol::ErrorCode;
use crate::records::{Batch, Record};
use crate::types::Isolation;

#[derive(Debug)]
pub struct Fetcher<'a> {
    cluster: &'a Cluster,
    isolation: Isolation,
    partition_bytes: i32,
    leaders: BTreeMap<Partition, i32>,
}

/// One partition's answer.
#[derive(Debug)]
pub struct Fetched {
    pub partition: Partition,
    data: PartitionData,
}

impl<'a> Fetcher<'a> {
    pub fn new(cluster: &'a Cluster, isolation: Isolation, partition_bytes: i32) -> Self {
        Self { cluster, isolation, partition_bytes, leaders: BTreeMap::new() }
    }

    /// Waits a moment for records. An offset outside its log is no error here.
    pub async fn fetch(&mut self, from: &Offsets) -> ClientResult<Vec<Fetched>> {
        let cluster = self.cluster;
        cluster.retry(async || self.attempt(from).await.inspect_err(|_| self.leaders.clear())).await
    }

    async fn attempt(&mut self, from: &Offsets) -> ClientResult<Vec<Fetched>> {
        for (leader, led) in
            self.cluster.by_leader(from.keys().filter(|it| !self.leaders.contains_key(it))).await?
        {
            self.leaders.extend(led.into_iter().map(|partition| (partition.clone(), leader)));
        }
        let leaders: BTreeSet<_> = from.keys().map(|partition| self.leaders[partition]).collect();
        let fetches = leaders.iter().map(async |leader| {
            let topics = per_topic(
                from.iter().filter(|(partition, _)| self.leaders[*partition] == *leader),
                |index, offset| {
                    FetchPartition::default()
                        .with_partition(index)
                        .with_fetch_offset(*offset)
                        .with_partition_max_bytes(self.partition_bytes)
                },
                |name, partitions| FetchTopic::default().with_topic(name).with_partitions(partitions),
            );
            // A broker with nothing new holds up the others' records for this long.
            let request = FetchRequest::default()
                .with_max_wait_ms(if leaders.len() > 1 { 50 } else { 300 })
                .with_min_bytes(1);
            let request = request
                .with_isolation_level((self.isolation == Isolation::ReadCommitted).into())
                .with_topics(topics);
            self.cluster.call_broker(*leader, &request).await
        });
        let mut all = Vec::new();
        for response in try_join_all(fetches).await? {
            check(response.error_code, None, "a fetch")?;
            if response.responses.is_empty() {
                tokio::time::sleep(std::time::Duration::from_millis(response.throttle_time_ms.max(0) as u64))
                    .await;
            }
            for (topic, data) in
                response.responses.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
            {
                let fetched = Fetched {
                    partition: (topic.topic.to_string(), data.partition_index),
                    data: data.clone(),
                };
                if !fetched.is_out_of_range() {
                    check(data.error_code, None, format_args!("topic {:?}", fetched.partition.0))?;
                }
                all.extend(from.contains_key(&fetched.partition).then_some(fetched));
            }
        }
        Ok(all)
    }
}

impl Fetched {
    pub fn is_out_of_range(&self) -> bool {
        self.data.error_code == ErrorCode::OffsetOutOfRange.code()
    }

    /// Visits the records from `position` on and below `end`, and moves `position` past each. Returns whether `visit`
    /// asked to stop after one.
    pub fn read<E: From<ClientError>>(
        &self,
        position: &mut i64,
        end: i64,
        mut visit: impl FnMut(&Record<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<ControlFlow<()>, E> {
        let mut pending: Vec<_> = self.data.aborted_transactions.iter().flatten().collect();
        let (mut bytes, mut aborting) = (self.data.records.clone().unwrap_or_default(), BTreeSet::new());
        while let Some(batch) = Batch::take(&mut bytes).filter(|_| *position < end) {
            let (header, (topic, index)) = (&batch.header, &self.partition);
            let damaged = || {
                ClientError::new(format!(
                    "the batch at offset {} of {topic}-{index} is damaged; run `ottla log verify` on its broker",
                    header.base_offset
                ))
            };
            aborting.extend(
                pending
                    .extract_if(.., |it| it.first_offset <= header.last_offset().0)
                    .map(|it| it.producer_id.0),
            );
            if !batch.crc_matches() {
                return Err(damaged().into());
            } else if header.is_control() {
                aborting.remove(&header.producer.id.0);
            } else if !(header.is_transactional() && aborting.contains(&header.producer.id.0)) {
                for record in batch.open_stored().map_err(|_| damaged())?.records() {
                    let record = record.map_err(|_| damaged())?;
                    if (*position..end).contains(&record.offset.0) {
                        let flow = visit(&Record {
                            timestamp: header.log_append_time().unwrap_or(record.timestamp),
                            ..record
                        })?;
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
