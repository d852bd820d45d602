//! An admin client that sends DeleteRecords now and then, and notes the deletions that must never be undone.
//!
//! A leader acknowledges DeleteRecords once the new log start offset is durable on the ISR. A replica in the
//! ELR can be elected before it learns of the deletion, and then serves the deleted records again, as in
//! Kafka. So a deletion binds all later leaders only if every replica was in the ISR. A client cannot see
//! that, so this one looks into the leader's metadata.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{WorkloadState, pause_up_to};
use crate::metadata::PartitionState;
use crate::simulation::audit::BROKEN_GUARANTEE;
use crate::simulation::client::SimClient;
use crate::simulation::cluster::is_fully_replicated;
use crate::simulation::history::{History, ReplicatedDeletion};
use crate::simulation::network::SimNetwork;
use crate::simulation::topics::DELETE_RECORDS_PARTITION as PARTITION;
use crate::types::{NodeId, Offset};

pub(super) async fn run(state: Arc<WorkloadState>, mut client: SimClient, network: Arc<Mutex<SimNetwork>>) {
    // The response waits for two fetches of each follower.
    client.timeout = Duration::from_secs(3);
    while !state.ending.is_raised() {
        pause_up_to(3000).await;
        let Ok(leader) = client.find_leader(PARTITION).await else { continue };
        let Some(offset) = choose_offset(&mut state.history.lock()) else { continue };

        let before = state_at_leader(&network, leader);
        let Ok(low_watermark) = client.delete_records_at(leader, PARTITION, offset).await else { continue };
        assert!(
            low_watermark >= offset,
            "{BROKEN_GUARANTEE}: DeleteRecords below {offset} returned the low watermark {low_watermark}"
        );
        // Every change raises the partition epoch, so equal states mean that the ISR was the same throughout.
        if let Some(after) = state_at_leader(&network, leader)
            && before.as_ref() == Some(&after)
            && is_fully_replicated(&after)
        {
            let deletion = ReplicatedDeletion { low_watermark, leader_epoch: after.leader_epoch };
            state.history.lock().deletions.push(deletion);
        }
    }
}

/// Chooses the offset after one of the latest acknowledged records, and notes that it was requested. The
/// offset often lies inside a batch, and sometimes at the log end offset.
fn choose_offset(history: &mut History) -> Option<Offset> {
    let record = history.acknowledged_in(PARTITION).iter().nth_back(fastrand::usize(..12))?;
    let offset = record.offset + 1;
    history.highest_delete_offset = history.highest_delete_offset.max(offset);
    Some(offset)
}

/// The partition's state in the metadata of `node`, if the node runs and takes itself for the leader.
fn state_at_leader(network: &Mutex<SimNetwork>, node: i32) -> Option<PartitionState> {
    let view = network.lock().running.get(&node)?.view();
    view.image
        .partition(PARTITION.topic, PARTITION.index)
        .filter(|state| state.leader == NodeId(node))
        .cloned()
}
