//! Measures consumer lag for a scrape, and for the description of a share group.
//!
//! A group's coordinator knows the committed offsets, but only a partition's leader knows the records after
//! them. So the coordinator sends the offsets to each leader, which looks up the first unread record and
//! returns the lag.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::broker::broker_channel::BrokerChannel;
use crate::group::GroupMetrics;
use crate::network::rpc;
use crate::platform::{MetricsPage, Now, blocking};
use crate::protocol::message;
use crate::replication::{MetadataCache, PartitionView};
use crate::share::ShareSnapshot;
use crate::types::{NodeId, Offset, TopicPartition};

/// How long a scrape waits for another broker. The partitions of a leader that takes longer get no lag
/// series.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);
/// If an unread record lies inside a batch, its exact age is known only by decompressing the batch. A request
/// does that only for this long. Afterwards the batch's first timestamp stands in for the record's.
const DECOMPRESSION_TIME: Duration = Duration::from_millis(50);
/// A batch that is larger than this is never decompressed for a record's age.
const MAX_DECOMPRESSED_BYTES: usize = 4 << 20;

/// A partition, and a group's committed offset or start offset in that partition.
pub(super) type CommittedPosition = (TopicPartition, Offset);

message! {
    /// A group coordinator's request to the leader of some partitions.
    pub struct MeasureLag {
        positions: Vec<CommittedPosition>,
    }
}

message! {
    /// How far one committed offset is behind. The first two fields are 0 if the group has caught up.
    pub struct Lag {
        /// The number of offsets from the first unread record to the high watermark.
        records: i64,
        /// The age of the first unread record, by its timestamp.
        pub age_ms: i64,
    } + tagged {
        0 => high_watermark: Offset,
    }
}

impl Lag {
    /// How many of the unread offsets a share group has not finished. The lag must be that of its start offset.
    pub fn queue_depth(&self, progress: &ShareSnapshot) -> i64 {
        progress.unfinished_in(self.high_watermark + -self.records..self.high_watermark)
    }
}

// The response has one entry for each position, in order. An entry is `None` if the broker does not lead that
// partition, or cannot read its log.
rpc!(MeasureLag: MeasureLag -> Vec<Option<Lag>>;);

/// Measures lag for the groups that this broker coordinates, and for other coordinators on the partitions
/// that this broker leads.
#[derive(Debug)]
pub struct LagMeter {
    pub node: NodeId,
    pub metadata_cache: Arc<MetadataCache>,
    pub(in crate::broker) channel: Arc<BrokerChannel>,
}

impl LagMeter {
    /// The lag of each position. One that no leader has measured is missing.
    pub async fn measure(&self, positions: Vec<&CommittedPosition>) -> HashMap<CommittedPosition, Lag> {
        let view = self.metadata_cache.view();
        let mut by_leader = BTreeMap::<NodeId, BTreeSet<&CommittedPosition>>::new();
        for position @ (name, _) in positions {
            if let Some(leader) = view.leader(&name.topic, name.partition) {
                by_leader.entry(leader).or_default().insert(position);
            }
        }
        let requests = by_leader.into_iter().map(|(leader, positions)| {
            (leader, MeasureLag { positions: positions.into_iter().cloned().collect() })
        });
        let responses = join_all(requests.map(|(leader, request)| self.measure_at_leader(leader, request)));
        responses.await.into_iter().flatten().collect()
    }

    async fn measure_at_leader(&self, leader: NodeId, request: MeasureLag) -> Vec<(CommittedPosition, Lag)> {
        let lags = if leader == self.node {
            self.serve(request.clone()).await
        } else {
            let response = tokio::time::timeout(LEADER_TIMEOUT, self.channel.call(leader, &request)).await;
            response.ok().flatten().unwrap_or_default()
        };
        request.positions.into_iter().zip(lags).filter_map(|(position, lag)| Some((position, lag?))).collect()
    }

    /// Measures lag in the partitions that this broker leads. The logs are read on a blocking thread.
    pub async fn serve(&self, request: MeasureLag) -> Vec<Option<Lag>> {
        let view = self.metadata_cache.view();
        let now_ms = Now::wall_ms();
        let began = Instant::now();
        let measure = move |position: &CommittedPosition| {
            let max_decompressed_bytes =
                if began.elapsed() < DECOMPRESSION_TIME { MAX_DECOMPRESSED_BYTES } else { 0 };
            measure_lag(&view, position, now_ms, max_decompressed_bytes)
        };
        blocking(move || request.positions.iter().map(measure).collect()).await
    }
}

/// The lag of one committed offset. Transaction markers take up offsets, but a consumer that has only markers
/// left to read has caught up. So the lag is counted from the first unread record that is not a marker.
fn measure_lag(
    view: &PartitionView,
    (name, offset): &CommittedPosition,
    now_ms: i64,
    max_decompressed_bytes: usize,
) -> Option<Lag> {
    let partition = view.leader_partition(&name.topic, name.partition).ok()?;
    let high_watermark = partition.offsets().ok()?.high_watermark;
    let unread = if let tiered @ Some(_) = partition.estimate_tiered_record(*offset) {
        tiered
    } else if *offset < high_watermark {
        partition.first_record_from(*offset, max_decompressed_bytes).ok()?
    } else {
        None
    };
    Some(match unread.filter(|first| first.offset < high_watermark) {
        None => Lag { records: 0, age_ms: 0, high_watermark },
        Some(first) => Lag {
            high_watermark,
            records: high_watermark.0 - first.offset.0,
            age_ms: if first.timestamp < 0 { 0 } else { (now_ms - first.timestamp).max(0) },
        },
    })
}

/// Writes the lag series of each group and partition that has been measured.
pub(super) fn write(page: &mut MetricsPage, groups: &[GroupMetrics], lags: &HashMap<CommittedPosition, Lag>) {
    let mut write = |name, help, value: fn(&Lag) -> f64| {
        let mut family = page.gauges(name, help);
        for group in groups {
            for position @ (TopicPartition { topic, partition }, _) in &group.offsets {
                if let Some(lag) = lags.get(position) {
                    family
                        .add(&[("group", &group.id), ("topic", topic), ("partition", partition)], value(lag));
                }
            }
        }
    };
    write("ottla_consumer_lag_records", "Offsets from a group's oldest unread record on.", |lag| {
        lag.records as f64
    });
    write("ottla_consumer_lag_seconds", "Age of a group's oldest unread record.", |lag| {
        lag.age_ms as f64 / 1e3
    });
}
