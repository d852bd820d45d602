//! The second phase of a transaction: a durable marker in each of its partitions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};

use crate::api::Services;
use crate::platform::Now;
use crate::protocol::ErrorCode;
use crate::records::Marker;
use crate::replication::append_refusal;
use crate::storage::{Origin, Verified};
use crate::types::CONSUMER_OFFSETS;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Completes each transaction that is decided, for as long as the broker runs.
///
/// A shard that is loaded again announces its decisions again. One id's are therefore taken in turn, and
/// each is looked up when its turn comes: a late second marker could end the next transaction.
pub async fn finish_decided(services: Arc<Services>, mut decided: mpsc::UnboundedReceiver<String>) {
    let mut running: HashMap<String, JoinHandle<()>> = HashMap::new();
    while let Some(id) = decided.recv().await {
        running.retain(|_, task| !task.is_finished());
        let earlier = running.remove(&id);
        running.insert(id.clone(), tokio::spawn(finish(services.clone(), id, earlier)));
    }
}

async fn finish(services: Arc<Services>, id: String, earlier: Option<JoinHandle<()>>) {
    if let Some(earlier) = earlier {
        let _ = earlier.await;
    }
    let (coordinator, key) = (&services.transactions.coordinator, id.clone());
    // If this or the completion fails, whoever loads the shard next finds the decision and begins again.
    let Ok(Some(decided)) = coordinator.run(&id, move |shard, _| shard.decided(&key)).await else { return };
    let mut writes = JoinSet::new();
    for name in decided.partitions.clone() {
        let (services, marker) = (services.clone(), decided.marker);
        writes.spawn(async move {
            loop {
                match write_marker(&services, &name.topic, name.partition, marker).await {
                    // The topic is deleted, or the partition has since heard from a successor.
                    Ok(()) | Err(ErrorCode::UnknownTopicOrPartition | ErrorCode::InvalidProducerEpoch) => {
                        return true;
                    }
                    Err(ErrorCode::TransactionCoordinatorFenced) => return false,
                    Err(_) => tokio::time::sleep(RETRY_AFTER).await,
                }
            }
        });
    }
    if writes.join_all().await.into_iter().all(|written| written) {
        let _ = coordinator.run(&id, move |shard, step| shard.complete(step, &decided)).await;
    }
}

/// Resolves once the marker is synced, in every durability mode: nothing would ever write it again.
pub(super) async fn write_marker(
    services: &Services,
    topic: &str,
    index: i32,
    marker: Marker,
) -> Result<(), ErrorCode> {
    let partition = services.replicas.view().partition(topic, index)?.clone();
    let (now_ms, origin) = (Now::wall_ms(), Origin::Coordinator(Verified::NotRequired));
    let batch = marker.to_batch(now_ms);
    if topic == CONSUMER_OFFSETS {
        return services.groups.shard(index)?.append(origin, |_| Ok(batch)).await;
    }
    let (appended, _) =
        partition.append(&batch, origin, now_ms).await.map_err(|error| append_refusal(&error).code)?;
    partition.synced(appended.next_offset).await
}
