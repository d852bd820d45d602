//! Partition reassignment (KIP-455). The old replicas are removed only once all adding replicas are in the
//! ISR.

use super::Decider;
use crate::metadata::PartitionState;
use crate::protocol::{ApiError, ErrorCode};
use crate::types::NodeId;

impl Decider<'_> {
    /// Handles AlterPartitionReassignments for one partition. Starts a reassignment to `target`, in place of
    /// any that is in progress, or cancels the one in progress if `target` is `None`. Unless `may_resize`,
    /// the replication factor must stay the same.
    pub fn alter_reassignment(
        &mut self,
        topic: &str,
        index: i32,
        target: Option<Vec<NodeId>>,
        may_resize: bool,
    ) -> Result<(), ApiError> {
        let topic_id =
            self.image.topic_with_partition(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?.id;
        self.change_partition(topic_id, index, |decider, state| {
            let original = without(&state.replicas, &state.adding_replicas);
            let Some(target) = target else {
                if !state.is_reassigning() {
                    return Err(ErrorCode::NoReassignmentInProgress.into());
                }
                return state.set_reassignment(&original, &original);
            };
            decider.check_replicas(std::slice::from_ref(&target), target.len())?;
            if !may_resize && target.len() != state.replicas.len() - state.removing_replicas.len() {
                return Err(ApiError::new(
                    ErrorCode::InvalidReplicationFactor,
                    "The move would change the number of replicas.",
                ));
            }
            state.set_reassignment(&original, &target)
        })
    }
}

impl PartitionState {
    /// Sets the replicas, the adding replicas and the removing replicas for a reassignment from `original` to
    /// `target`.
    ///
    /// A replica in neither list was being added by an earlier reassignment, and is dropped. Fails, and
    /// changes nothing, if the ISR consists only of such replicas.
    fn set_reassignment(&mut self, original: &[NodeId], target: &[NodeId]) -> Result<(), ApiError> {
        let adding_replicas = without(target, original);
        let removing_replicas = without(original, target);
        let dropped = without(&without(&self.replicas, original), target);
        if !self.isr.is_empty() && without(&self.isr, &dropped).is_empty() {
            let why = "Only replicas that are being added are in sync, so they cannot be dropped.";
            return Err(ApiError::new(ErrorCode::InvalidReplicaAssignment, why));
        }
        dropped.into_iter().for_each(|node| self.remove_from_isr(node, true));
        self.replicas = target.iter().chain(&removing_replicas).copied().collect();
        self.adding_replicas = adding_replicas.into();
        self.removing_replicas = removing_replicas.into();
        Ok(())
    }

    /// Completes the reassignment, if one is in progress and all its adding replicas are in the ISR. Removing
    /// replicas that were in the ISR move to the ELR. If one of them led, the first target replica in the ISR
    /// takes over.
    ///
    /// Completion also waits until it would not make the ISR smaller than it is without the adding replicas,
    /// unless the target itself has fewer replicas than that.
    pub(super) fn maybe_complete_reassignment(&mut self) {
        if !self.is_reassigning() {
            return;
        }
        let target = self.target_replicas();
        let remaining_isr = without(&self.isr, &self.removing_replicas);
        let required_isr_size = target.len().min(without(&self.isr, &self.adding_replicas).len()).max(1);
        if !without(&self.adding_replicas, &self.isr).is_empty() || remaining_isr.len() < required_isr_size {
            return;
        }
        self.adding_replicas.clear();
        let removed = std::mem::take(&mut self.removing_replicas);
        for node in &removed {
            self.replicas.remove(*node);
            self.remove_from_isr(*node, true);
        }
        if self.leader == NodeId::NONE {
            self.leader =
                target.into_iter().find(|node| remaining_isr.contains(node)).expect("one stays in sync");
        }
    }
}

fn without(nodes: &[NodeId], unwanted: &[NodeId]) -> Vec<NodeId> {
    nodes.iter().copied().filter(|node| !unwanted.contains(node)).collect()
}
