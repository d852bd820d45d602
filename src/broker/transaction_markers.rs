//! The second phase of a transaction: once the coordinator has logged its decision, a commit or abort marker
//! is written to each of the transaction's partitions by that partition's leader.
//!
//! The coordinator logs the transaction as complete only after every marker has committed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::broker_channel::BrokerChannel;
use super::marker_gate::MarkerGate;
use crate::config::CONSUMER_OFFSETS;
use crate::coordinator::Coordinator;
use crate::group::GroupShard;
use crate::membership::LifecycleManager;
use crate::network::rpc;
use crate::platform::{Now, spawn};
use crate::protocol::{ErrorCode, message};
use crate::records::EndTxnMarker;
use crate::replication::{MetadataCache, append_api_error};
use crate::storage::{AppendOrigin, TxnVerification};
use crate::transaction::{PreparedTransaction, TransactionCoordinator};
use crate::types::{NodeId, TopicPartition};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

message! {
    /// A coordinator's request to the leader of some of a transaction's partitions.
    pub struct WriteTxnMarkers {
        marker: EndTxnMarker,
        /// Under transaction version 2, the marker carries the producer's next epoch (KIP-890).
        bumps_epoch: bool,
        partitions: Vec<TopicPartition>,
    }
}

rpc!(WriteTxnMarkers: WriteMarkers -> Vec<Result<(), ErrorCode>>;);

/// Sends markers for this broker's transaction coordinator, and writes them for the partitions that this
/// broker leads.
pub(super) struct TransactionMarkers {
    pub metadata_cache: Arc<MetadataCache>,
    pub membership: Arc<LifecycleManager>,
    pub channel: Arc<BrokerChannel>,
    pub groups: Arc<Coordinator<GroupShard>>,
    pub transactions: Arc<TransactionCoordinator>,
    pub gate: Arc<MarkerGate>,
}

impl TransactionMarkers {
    /// Completes the transaction of each id that `prepared_ids` yields, for as long as the broker runs.
    ///
    /// A coordinator shard that is loaded again announces its prepared transactions again. So the tasks for
    /// one id run one after another, and each looks the transaction up afresh. Otherwise a late second marker
    /// could end the producer's next transaction.
    pub async fn complete_prepared(self: Arc<Self>, mut prepared_ids: mpsc::UnboundedReceiver<String>) {
        let mut running: HashMap<String, JoinHandle<()>> = HashMap::new();
        while let Some(id) = prepared_ids.recv().await {
            running.retain(|_, task| !task.is_finished());
            let earlier = running.remove(&id);
            running.insert(id.clone(), spawn(self.clone().complete(id, earlier)));
        }
    }

    /// Writes one transaction's markers and logs its completion. It gives up if the shard is lost: the
    /// coordinator that loads the shard next finds the decision in the log, and begins again.
    async fn complete(self: Arc<Self>, id: String, earlier: Option<JoinHandle<()>>) {
        if let Some(earlier) = earlier {
            let _ = earlier.await;
        }
        let mut changes = self.metadata_cache.changes();
        let shard = loop {
            match self.transactions.coordinator.shard_for(&id) {
                Ok(shard) => break shard,
                Err(ErrorCode::CoordinatorNotAvailable) => _ = changes.changed().await,
                Err(_) => return,
            }
        };
        let Ok(Some(prepared)) = shard.run(move |shard, _| shard.prepared_transaction(&id)).await else {
            return;
        };
        let mut unwritten = prepared.partitions.clone();
        let mut backoff = FIRST_BACKOFF;
        let inside_gate = self.gate.enter().await;
        while shard.is_current() {
            changes.mark_unchanged();
            let Some(left) = self.send(&prepared, unwritten).await else { return };
            if left.is_empty() {
                drop(inside_gate);
                let _ = shard.run(move |shard, step| shard.complete(step, &prepared)).await;
                return;
            }
            let _ = tokio::time::timeout(backoff, changes.changed()).await;
            unwritten = left;
            backoff = MAX_BACKOFF.min(2 * backoff);
        }
    }

    /// Sends the marker once to each partition's leader. Returns the partitions that still lack it, or `None`
    /// if a partition has heard from a newer coordinator, which then completes the transaction instead.
    async fn send(
        &self,
        prepared: &PreparedTransaction,
        partitions: Vec<TopicPartition>,
    ) -> Option<Vec<TopicPartition>> {
        let view = self.metadata_cache.view();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for name in partitions {
            match view.image.partition(&name.topic, name.partition) {
                Some(state) => by_leader.entry(state.leader).or_default().push(name),
                // A deleted topic needs no marker. But the topic may also be one that this broker has yet to
                // hear of, so catch up with the controller before leaving it out.
                None if self.membership.catch_up_with_controller().await
                    && self.metadata_cache.view().image.partition(&name.topic, name.partition).is_none() => {}
                None => by_leader.entry(NodeId::NONE).or_default().push(name),
            }
        }
        let send_to_leader = async |(leader, partitions)| {
            let request =
                WriteTxnMarkers { marker: prepared.marker, bumps_epoch: prepared.bumps_epoch, partitions };
            let results = match leader == view.node {
                true => Some(self.serve(&request).await),
                false => self.channel.call(leader, &request).await,
            };
            let no_response = std::iter::repeat(Err(ErrorCode::NotLeaderOrFollower));
            request.partitions.into_iter().zip(results.unwrap_or_default().into_iter().chain(no_response))
        };
        let mut left = Vec::new();
        for (name, result) in join_all(by_leader.into_iter().map(send_to_leader)).await.into_iter().flatten()
        {
            match result {
                // INVALID_PRODUCER_EPOCH means that the partition has since seen a later epoch of the
                // producer. The transaction is then over there, and needs no marker.
                Ok(()) | Err(ErrorCode::InvalidProducerEpoch) => {}
                Err(ErrorCode::TransactionCoordinatorFenced) => return None,
                Err(_) => left.push(name),
            }
        }
        Some(left)
    }

    /// Writes a coordinator's marker to partitions that this broker leads, and returns one result for each.
    pub async fn serve(&self, request: &WriteTxnMarkers) -> Vec<Result<(), ErrorCode>> {
        let origin = if request.bumps_epoch {
            AppendOrigin::EpochBumpingMarker
        } else {
            AppendOrigin::Coordinator(TxnVerification::NotRequired)
        };
        let writes = request
            .partitions
            .iter()
            .map(|name| self.write(&name.topic, name.partition, request.marker, origin));
        join_all(writes).await
    }

    /// Appends a marker. Resolves once it is committed, and synced to this broker's disk in every durability
    /// mode.
    pub async fn write(
        &self,
        topic: &str,
        index: i32,
        marker: EndTxnMarker,
        origin: AppendOrigin,
    ) -> Result<(), ErrorCode> {
        let partition = self.metadata_cache.view().leader_partition(topic, index)?.clone();
        let leader_epoch = partition.leader_epoch_if_min_isr()?;
        let now_ms = Now::wall_ms();
        let batch = marker.to_batch(now_ms);
        if topic == CONSUMER_OFFSETS {
            // The group shard must replay the marker, to commit or drop the offsets that the transaction
            // wrote.
            return self.groups.shard(index)?.append(origin, |_| Ok(batch)).await;
        }
        let appended = partition.append_as_leader(leader_epoch, &batch, origin, now_ms).await;
        let (_, commit) = appended.map_err(|error| append_api_error(&error).code)?;
        if let Some(pending) = partition.delay_until_committed(commit)? { pending.await } else { Ok(()) }
    }
}
