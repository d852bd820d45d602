//! Consumer lag. A group's coordinator knows its offsets, and asks each partition's leader what lies beyond them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::broker::broker_channel::BrokerChannel;
use crate::group::Figures;
use crate::network::rpc;
use crate::platform::{Now, Page, blocking};
use crate::protocol::message;
use crate::replication::{MetadataCache, View};
use crate::types::{NodeId, Offset, TopicPartition};

/// A leader that is silent for this long is left out.
const PATIENCE: Duration = Duration::from_secs(3);
/// Batches are opened, for an exact age, only during this long and up to this size.
const OPENING_TIME: Duration = Duration::from_millis(50);
const MAX_OPENED_BYTES: usize = 4 << 20;

type Position = (TopicPartition, Offset);

message! {
    pub struct MeasureLag {
        positions: Vec<Position>,
    }
}

message! {
    pub struct Lag {
        records: i64,
        age_ms: i64,
    }
}

// One for each position, unless the broker does not lead its partition.
rpc!(MeasureLag: MeasureLag -> Vec<Option<Lag>>;);

/// Measures lag for the groups that this broker coordinates, and for other coordinators on the partitions that it leads.
#[derive(Debug)]
pub struct LagMeter {
    pub node: NodeId,
    pub metadata_cache: Arc<MetadataCache>,
    pub(in crate::broker) channel: Arc<BrokerChannel>,
}

impl LagMeter {
    pub(super) async fn measure_groups(&self, groups: &[Figures]) -> HashMap<Position, Lag> {
        let (view, mut by_leader) =
            (self.metadata_cache.view(), BTreeMap::<NodeId, BTreeSet<&Position>>::new());
        for position @ (name, _) in groups.iter().flat_map(|group| &group.offsets) {
            if let Some(leader) = view.leader(&name.topic, name.partition) {
                by_leader.entry(leader).or_default().insert(position);
            }
        }
        let requests = by_leader.into_iter().map(|(leader, positions)| {
            (leader, MeasureLag { positions: positions.into_iter().cloned().collect() })
        });
        let answers = join_all(requests.map(|(leader, request)| self.ask_leader(leader, request)));
        answers.await.into_iter().flatten().collect()
    }

    async fn ask_leader(&self, leader: NodeId, request: MeasureLag) -> Vec<(Position, Lag)> {
        let lags = if leader == self.node {
            self.serve(request.clone()).await
        } else {
            let answer = tokio::time::timeout(PATIENCE, self.channel.call(leader, &request)).await;
            answer.ok().flatten().unwrap_or_default()
        };
        request.positions.into_iter().zip(lags).filter_map(|(position, lag)| Some((position, lag?))).collect()
    }

    pub async fn serve(&self, request: MeasureLag) -> Vec<Option<Lag>> {
        let (view, now_ms, began) = (self.metadata_cache.view(), Now::wall_ms(), Instant::now());
        let measure = move |position: &Position| {
            measure(
                &view,
                position,
                now_ms,
                if began.elapsed() < OPENING_TIME { MAX_OPENED_BYTES } else { 0 },
            )
        };
        blocking(move || request.positions.iter().map(measure).collect()).await
    }
}

/// Transaction markers take offsets, but a consumer that has only those left has caught up.
fn measure(view: &View, (name, offset): &Position, now_ms: i64, max_opened_bytes: usize) -> Option<Lag> {
    let partition = view.partition(&name.topic, name.partition).ok()?;
    let end = partition.offsets().ok()?.high_watermark;
    let unread =
        if *offset < end { partition.first_record_from(*offset, max_opened_bytes).ok()? } else { None };
    Some(match unread.filter(|first| first.offset < end) {
        None => Lag { records: 0, age_ms: 0 },
        Some(first) => Lag {
            records: end.0 - first.offset.0,
            age_ms: if first.timestamp < 0 { 0 } else { (now_ms - first.timestamp).max(0) },
        },
    })
}

pub(super) fn write(page: &mut Page, groups: &[Figures], lags: &HashMap<Position, Lag>) {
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
    write("ottla_consumer_lag_records", "Offsets from a group's oldest unread record on.", |it| {
        it.records as f64
    });
    write("ottla_consumer_lag_seconds", "Age of a group's oldest unread record.", |it| {
        it.age_ms as f64 / 1e3
    });
}
