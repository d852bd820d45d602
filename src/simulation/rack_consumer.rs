//! A consumer with a `client.rack`, which reads one partition from the replica that the leader prefers for it
//! (KIP-392). Node `N` is alone in the rack `rack-N`.
//!
//! The consumer goes back to the leader only after an error. A real one also does so every few minutes, which
//! would hide a follower that keeps a consumer without serving it.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

use super::batches::{DecodedRecord, decode_records};
use super::client::{SimClient, to_result};
use super::cluster::SimCluster;
use super::topics::PartitionId;
use crate::protocol::{ErrorCode, text};
use crate::records::RecordBatch;
use crate::types::Offset;

const SELECTOR_SETTING: &str = "replica.selector.class";
const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

impl SimCluster {
    /// Gives each node a rack of its own and the rack-aware selector, with effect from its next start.
    pub fn enable_follower_reads(&mut self) {
        for (id, node) in &mut self.nodes {
            node.settings.insert("broker.rack".into(), format!("rack-{id}"));
            node.settings.insert(SELECTOR_SETTING.into(), RACK_AWARE_SELECTOR.into());
        }
    }

    pub fn has_follower_reads(&self) -> bool {
        self.nodes.values().any(|node| node.settings.contains_key(SELECTOR_SETTING))
    }
}

/// A Fetch request for one partition, from a consumer in the rack of the node `rack`. It does not wait.
pub fn fetch_from_rack(rack: i32, partition: PartitionId, offset: Offset) -> FetchRequest {
    let fetch_partition = FetchPartition::default()
        .with_partition(partition.index)
        .with_fetch_offset(offset.0)
        .with_partition_max_bytes(1 << 20);
    let topic =
        FetchTopic::default().with_topic(text(partition.topic)).with_partitions(vec![fetch_partition]);
    FetchRequest::default().with_rack_id(text(&format!("rack-{rack}"))).with_topics(vec![topic])
}

pub struct RackConsumer {
    client: SimClient,
    partition: PartitionId,
    /// The node in whose rack the consumer is.
    rack: i32,
    pub is_read_committed: bool,
    pub max_wait: Duration,
    /// The next offset to fetch.
    pub position: Offset,
    preferred_read_replica: Option<i32>,
}

/// A Fetch response that had neither an error nor a preferred read replica.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServedFetch {
    pub node: i32,
    pub fetch_offset: Offset,
    /// Whether a leader had sent the consumer to `node`.
    pub is_from_preferred_replica: bool,
    /// The response's high watermark, or its last stable offset under `read_committed`.
    pub visible_end_offset: Offset,
    /// The records from the fetch offset on, transaction markers included.
    pub records: Vec<DecodedRecord>,
    /// The first offset of each aborted transaction among the records. `None` unless under `read_committed`.
    pub aborted_first_offsets: Option<Vec<Offset>>,
}

impl RackConsumer {
    pub fn new(client: SimClient, partition: PartitionId, rack: i32) -> Self {
        Self {
            client,
            partition,
            rack,
            is_read_committed: false,
            max_wait: Duration::from_millis(300),
            position: Offset(0),
            preferred_read_replica: None,
        }
    }

    /// Goes on from the same position in another rack, as after a rebalance.
    pub fn move_to_rack(&mut self, rack: i32) {
        self.rack = rack;
        self.preferred_read_replica = None;
    }

    /// Sends one Fetch request, and moves past its records. Returns `None` if the consumer was sent on to
    /// another replica.
    pub async fn poll(&mut self) -> Result<Option<ServedFetch>, ErrorCode> {
        let preferred = self.preferred_read_replica.take();
        let node = match preferred {
            Some(node) => node,
            None => self.client.find_leader(self.partition).await?,
        };
        let request = fetch_from_rack(self.rack, self.partition, self.position)
            .with_isolation_level(i8::from(self.is_read_committed))
            .with_min_bytes(1)
            .with_max_wait_ms(self.max_wait.as_millis() as i32);
        let timeout = self.client.timeout + self.max_wait;
        let response = self.client.call_with_timeout(node, 12, &request, timeout).await?;
        let result = &response.responses[0].partitions[0];
        to_result(result.error_code)?;
        if result.preferred_read_replica.0 >= 0 {
            self.preferred_read_replica = Some(result.preferred_read_replica.0);
            return Ok(None);
        }
        self.preferred_read_replica = preferred;

        let mut bytes = result.records.clone().unwrap_or_default();
        let mut records = Vec::new();
        while let Some(batch) = RecordBatch::take(&mut bytes) {
            records.extend(decode_records(&batch));
        }
        records.retain(|record| record.offset >= self.position);
        let fetch_offset = self.position;
        self.position = records.last().map_or(self.position, |last| last.offset + 1);
        let visible_end =
            if self.is_read_committed { result.last_stable_offset } else { result.high_watermark };
        let aborted = result.aborted_transactions.iter().flatten().map(|it| Offset(it.first_offset));
        Ok(Some(ServedFetch {
            node,
            fetch_offset,
            is_from_preferred_replica: preferred.is_some(),
            visible_end_offset: Offset(visible_end),
            records,
            aborted_first_offsets: self.is_read_committed.then(|| aborted.collect()),
        }))
    }
}
