//! The second phase of a transaction: a durable marker in each of its partitions, written by that one's leader.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::api::Services;
use crate::network::rpc;
use crate::platform::{Now, spawn};
use crate::protocol::{ErrorCode, message};
use crate::records::Marker;
use crate::replication::append_refusal;
use crate::storage::{Origin, Verified};
use crate::transaction::Decided;
use crate::types::{CONSUMER_OFFSETS, NodeId, TopicPartition};

const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(1);

message! {
    pub struct WriteMarkers {
        marker: Marker,
        raises_epoch: bool,
        partitions: Vec<TopicPartition>,
    }
}

rpc!(WriteMarkers: WriteMarkers -> Vec<Result<(), ErrorCode>>;);

/// Completes each transaction that is decided, for as long as the broker runs.
///
/// A shard that is loaded again announces its decisions again. One id's are therefore taken in turn, and
/// each is looked up when its turn comes: a late second marker could end the next transaction.
pub async fn finish_decided(services: Arc<Services>, mut decided: mpsc::UnboundedReceiver<String>) {
    let mut running: HashMap<String, JoinHandle<()>> = HashMap::new();
    while let Some(id) = decided.recv().await {
        running.retain(|_, task| !task.is_finished());
        let earlier = running.remove(&id);
        running.insert(id.clone(), spawn(finish(services.clone(), id, earlier)));
    }
}

/// If any step fails, whoever loads the shard next finds the decision and begins again.
async fn finish(services: Arc<Services>, id: String, earlier: Option<JoinHandle<()>>) {
    if let Some(earlier) = earlier {
        let _ = earlier.await;
    }
    let mut changes = services.replicas.changes();
    let shard = loop {
        match services.transactions.coordinator.shard_for(&id) {
            Ok(shard) => break shard,
            Err(ErrorCode::CoordinatorNotAvailable) => _ = changes.changed().await,
            Err(_) => return,
        }
    };
    let Ok(Some(decided)) = shard.run(move |shard, _| shard.decided(&id)).await else { return };
    let (mut unwritten, mut rest) = (decided.partitions.clone(), FIRST_REST);
    while shard.is_current() {
        changes.mark_unchanged();
        let Some(left) = services.send_markers(&decided, unwritten).await else { return };
        if left.is_empty() {
            let _ = shard.run(move |shard, step| shard.complete(step, &decided)).await;
            return;
        }
        let _ = tokio::time::timeout(rest, changes.changed()).await;
        (unwritten, rest) = (left, LONGEST_REST.min(2 * rest));
    }
}

impl Services {
    /// Returns the partitions that are still to do, or `None` if a later coordinator has taken over.
    async fn send_markers(
        &self,
        decided: &Decided,
        partitions: Vec<TopicPartition>,
    ) -> Option<Vec<TopicPartition>> {
        let (view, mut by_leader) = (self.replicas.view(), BTreeMap::<_, Vec<_>>::new());
        for name in partitions {
            match view.image.partition(&name.topic, name.partition) {
                Some(state) => by_leader.entry(state.leader).or_default().push(name),
                // The topic is deleted, unless this broker has yet to hear of it.
                None if self.membership.is_up_to_date().await
                    && self.replicas.view().image.partition(&name.topic, name.partition).is_none() => {}
                None => by_leader.entry(NodeId::NONE).or_default().push(name),
            }
        }
        let send = async |(leader, partitions)| {
            let request =
                WriteMarkers { marker: decided.marker, raises_epoch: decided.raises_epoch, partitions };
            let results = match leader == view.node {
                true => Some(self.write_markers_here(&request).await),
                false => self.call_broker(leader, &request).await,
            };
            let results = results
                .unwrap_or_default()
                .into_iter()
                .chain(std::iter::repeat(Err(ErrorCode::NotLeaderOrFollower)));
            request.partitions.into_iter().zip(results)
        };
        let mut left = Vec::new();
        for (name, result) in join_all(by_leader.into_iter().map(send)).await.into_iter().flatten() {
            match result {
                // The second means that the partition has since heard from a successor.
                Ok(()) | Err(ErrorCode::InvalidProducerEpoch) => {}
                Err(ErrorCode::TransactionCoordinatorFenced) => return None,
                Err(_) => left.push(name),
            }
        }
        Some(left)
    }

    pub(in crate::api) async fn write_markers_here(
        &self,
        request: &WriteMarkers,
    ) -> Vec<Result<(), ErrorCode>> {
        let origin = if request.raises_epoch {
            Origin::RaisingMarker
        } else {
            Origin::Coordinator(Verified::NotRequired)
        };
        join_all(
            request
                .partitions
                .iter()
                .map(|name| self.write_marker(&name.topic, name.partition, request.marker, origin)),
        )
        .await
    }

    /// Resolves once the marker is committed, and synced on this broker in every durability mode.
    pub(super) async fn write_marker(
        &self,
        topic: &str,
        index: i32,
        marker: Marker,
        origin: Origin,
    ) -> Result<(), ErrorCode> {
        let (partition, now_ms) = (self.replicas.view().partition(topic, index)?.clone(), Now::wall_ms());
        let (epoch, batch) = (partition.committing_epoch()?, marker.to_batch(now_ms));
        if topic == CONSUMER_OFFSETS {
            return self.groups.shard(index)?.append(origin, |_| Ok(batch)).await;
        }
        let (_, commit) = partition
            .append(epoch, &batch, origin, now_ms)
            .await
            .map_err(|error| append_refusal(&error).code)?;
        if let Some(waiting) = partition.committed(commit)? { waiting.await } else { Ok(()) }
    }
}
