//! The consumer groups of a seeded run: one for each rebalance protocol, both subscribed to the append-only
//! topics. During the faults their members come, leave and crash. Afterwards the members stay, and the groups
//! must settle.

mod classic;
mod consumer;
mod member;
mod offsets;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::member::GroupMember;
pub(super) use self::offsets::fetch_final_offsets;
use super::{WorkloadState, pause_up_to};
use crate::simulation::client::SimClient;
use crate::simulation::history::{GroupProtocol, History};
use crate::simulation::topics::{APPEND_ONLY_TOPICS, PartitionId, partitions_of};

pub(super) const MEMBERS_PER_GROUP: usize = 3;
/// The members' rebalance timeout. It is long enough for a member whose requests do not time out.
const REBALANCE_TIMEOUT_MS: i32 = 3000;
/// Several times the session timeout, after which the members that have crashed are gone.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs one member after another, with a pause in between, until the task is aborted.
pub(super) async fn run_members(state: Arc<WorkloadState>, mut client: SimClient, protocol: GroupProtocol) {
    loop {
        pause_up_to(2000).await;
        GroupMember::new(&state, &mut client, protocol).run().await;
    }
}

/// Waits for the groups to settle, and notes in the history whether each did. The producers must have ended.
pub(super) async fn await_settled(state: &WorkloadState) {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    for protocol in GroupProtocol::ALL {
        let has_settled = loop {
            let has_settled = is_settled(&state.history.lock(), protocol);
            if has_settled || Instant::now() >= deadline {
                break has_settled;
            }
            sleep(Duration::from_millis(50)).await;
        };
        state.history.lock().groups.entry(protocol).or_default().has_settled = has_settled;
    }
}

/// Whether all members are in one epoch, each partition has exactly one owner, and the group has committed an
/// offset past the last acknowledged record of each partition.
fn is_settled(history: &History, protocol: GroupProtocol) -> bool {
    let Some(group) = history.groups.get(&protocol) else { return false };
    let assignments = &group.current_assignments;
    let epochs: BTreeSet<i32> = assignments.values().map(|assignment| assignment.epoch).collect();
    let has_one_owner = |partition: PartitionId| {
        assignments.values().filter(|assignment| assignment.partitions.contains(&partition)).count() == 1
    };
    let is_consumed = |partition: PartitionId| {
        let last_record = history.acknowledged_in(partition).last().map(|record| record.offset);
        let mut acknowledged =
            group.commits.iter().filter(|commit| commit.is_acknowledged_before(Duration::MAX));
        acknowledged.any(|commit| commit.offsets.get(&partition).copied() > last_record)
    };
    assignments.len() == MEMBERS_PER_GROUP
        && epochs.len() == 1
        && partitions_of(&APPEND_ONLY_TOPICS)
            .into_iter()
            .all(|partition| has_one_owner(partition) && is_consumed(partition))
}

/// The indexes of those `partitions` that belong to `topic`.
fn indexes_in(topic: &str, partitions: &BTreeSet<PartitionId>) -> Vec<i32> {
    partitions.iter().filter(|partition| partition.topic == topic).map(|partition| partition.index).collect()
}
