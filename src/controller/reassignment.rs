//! Moving a partition to other brokers (KIP-455). The new replicas catch up before the old ones go.

use super::Decider;
use super::elections::remove;
use crate::metadata::PartitionState;
use crate::protocol::{ErrorCode, Refusal};
use crate::types::NodeId;

impl Decider<'_> {
    /// Begins a move, in place of any that is under way. With no `target`, it cancels that.
    pub fn reassign(
        &mut self,
        topic: &str,
        index: i32,
        target: Option<Vec<NodeId>>,
        may_resize: bool,
    ) -> Result<(), Refusal> {
        let topic_id = self.image.topic_with(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?.id;
        self.change_partition(topic_id, index, |decider, state| {
            let original = without(&state.replicas, &state.adding);
            let Some(target) = target else {
                if !state.is_moving() {
                    return Err(ErrorCode::NoReassignmentInProgress.into());
                }
                return state.move_between(&original, &original);
            };
            decider.check_replicas(std::slice::from_ref(&target), target.len())?;
            if !may_resize && target.len() != state.replicas.len() - state.removing.len() {
                return Err(Refusal::new(
                    ErrorCode::InvalidReplicationFactor,
                    "The move would change the number of replicas.",
                ));
            }
            state.move_between(&original, &target)
        })
    }
}

impl PartitionState {
    /// Replicas that are in neither list were being added, and are let go.
    fn move_between(&mut self, original: &[NodeId], target: &[NodeId]) -> Result<(), Refusal> {
        let (adding, removing) = (without(target, original), without(original, target));
        let dropped = without(&without(&self.replicas, original), target);
        if !self.in_sync.is_empty() && without(&self.in_sync, &dropped).is_empty() {
            let why = "Only replicas that are being added are in sync, so they cannot be dropped.";
            return Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, why));
        }
        dropped.into_iter().for_each(|node| self.leave(node, true));
        (self.replicas, self.adding, self.removing) = ([target, &removing].concat(), adding, removing);
        Ok(())
    }

    /// A move never leaves fewer replicas in sync than there were, unless it asks for fewer.
    pub(super) fn finish_move_if_caught_up(&mut self) {
        let (target, staying) =
            (without(&self.replicas, &self.removing), without(&self.in_sync, &self.removing));
        let enough = target.len().min(without(&self.in_sync, &self.adding).len()).max(1);
        if !self.is_moving() || !without(&self.adding, &self.in_sync).is_empty() || staying.len() < enough {
            return;
        }
        self.adding.clear();
        for node in std::mem::take(&mut self.removing) {
            remove(&mut self.replicas, node);
            self.leave(node, true);
        }
        if self.leader == NodeId::NONE {
            self.leader = target.into_iter().find(|node| staying.contains(node)).expect("one stays in sync");
        }
    }
}

fn without(nodes: &[NodeId], unwanted: &[NodeId]) -> Vec<NodeId> {
    nodes.iter().copied().filter(|node| !unwanted.contains(node)).collect()
}
