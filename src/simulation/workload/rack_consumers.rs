//! The consumers that read from followers. Each reads one partition from its start, and now and then moves to
//! another rack, so that every replica serves it in turn. Now and then it goes back to an earlier offset, which in a
//! tiered topic has left the disks.

use std::sync::Arc;

use super::{WorkloadState, pause_up_to};
use crate::simulation::client::SimClient;
use crate::simulation::rack_consumer::RackConsumer;
use crate::simulation::topics::PartitionId;
use crate::types::Offset;

/// Consumes until the cluster has recovered, and then from the start up to the last record that was acknowledged by then.
/// `racks` are the nodes in whose racks the consumer can be.
pub(super) async fn run(
    state: Arc<WorkloadState>,
    client: SimClient,
    partition: PartitionId,
    racks: Vec<i32>,
) {
    let random_rack = || racks[fastrand::usize(..racks.len())];
    let mut consumer = RackConsumer::new(client, partition, random_rack());
    consumer.is_read_committed = partition.index == 0;
    while !state.ending.is_raised() {
        if fastrand::u8(..20) == 0 {
            consumer.move_to_rack(random_rack());
        }
        if fastrand::u8(..10) == 0 {
            consumer.position = Offset(fastrand::i64(0..=consumer.position.0));
        }
        poll(&state, &mut consumer, partition).await;
    }
    consumer.position = Offset(0);
    let last_offset = state.history.lock().acknowledged_in(partition).last().map(|record| record.offset);
    while consumer.position <= last_offset.unwrap_or(Offset::NONE) {
        poll(&state, &mut consumer, partition).await;
    }
}

async fn poll(state: &WorkloadState, consumer: &mut RackConsumer, partition: PartitionId) {
    // After any error, the next poll asks the leader.
    if let Ok(Some(fetch)) = consumer.poll().await {
        state.history.lock().rack_fetches.entry(partition).or_default().push(fetch);
    }
    pause_up_to(200).await;
}
