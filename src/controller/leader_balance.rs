//! Moves the leadership of partitions that have a leader: back to the preferred replica, and away from drained
//! nodes. The new leader is always a member of the ISR, so nothing is lost.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Controller, Decider};
use crate::metadata::{ConfigResource, MetadataImage, PartitionState};
use crate::platform::blocking;
use crate::types::NodeId;

impl PartitionState {
    /// The preferred replica, if it does not lead yet, is in the ISR and is not drained.
    fn returning_leader(&self, drained: &BTreeSet<NodeId>) -> Option<NodeId> {
        let preferred = self.replicas[0];
        (self.leader != preferred && self.isr.contains(&preferred) && !drained.contains(&preferred))
            .then_some(preferred)
    }

    /// If the leader is drained, the first replica in the ISR that is not.
    pub(super) fn successor_of_drained_leader(&self, drained: &BTreeSet<NodeId>) -> Option<NodeId> {
        let can_take_over = |node: &NodeId| self.isr.contains(node) && !drained.contains(node);
        drained.contains(&self.leader).then(|| self.replicas.iter().copied().find(can_take_over))?
    }
}

impl Decider<'_> {
    /// Preferred leader election: gives each partition to its first replica, if that replica is in the ISR
    /// and is not drained.
    pub(super) fn elect_preferred_leaders(&mut self) {
        self.move_leaders(PartitionState::returning_leader);
    }

    /// Gives each partition that a drained node leads to another replica, if one is in the ISR.
    pub(super) fn move_leaders_off_drained_nodes(&mut self) {
        self.move_leaders(PartitionState::successor_of_drained_leader);
    }

    fn move_leaders(&mut self, new_leader: fn(&PartitionState, &BTreeSet<NodeId>) -> Option<NodeId>) {
        let drained = self.topology.drained.clone();
        self.change_partitions(
            |state| new_leader(state, &drained).is_some(),
            |_, state| state.leader = new_leader(state, &drained).unwrap_or(state.leader),
        );
    }
}

impl Controller {
    /// Holds a preferred leader election `leader.imbalance.check.interval.seconds` after the metadata has
    /// changed, if a partition needs one and `auto.leader.rebalance.enable` is set. An idle cluster causes
    /// no work.
    pub(super) async fn balance_leaders(self: &Arc<Self>) {
        if !self.config.broker.balance_leaders {
            return;
        }
        let mut images = self.quorum.images();
        let mut checked = Arc::<MetadataImage>::default();
        while images.wait_for(|image| image.index > checked.index && image.brokers.len() > 1).await.is_ok() {
            tokio::time::sleep(Duration::from_secs(self.config.broker.balance_interval_seconds)).await;
            let image = self.quorum.image();
            let drained = image.config_layers(&self.config).topology().drained;
            let before = std::mem::replace(&mut checked, image.clone());
            if blocking(move || needs_preferred_election(&image, &before, &drained)).await {
                let _ = self.decide(|decider| decider.elect_preferred_leaders()).await;
            }
        }
    }
}

/// Whether a partition of `image` can go back to its preferred replica. Only the topics that have changed
/// since the image `before` are looked at, unless the drained nodes may have changed too.
fn needs_preferred_election(
    image: &MetadataImage,
    before: &MetadataImage,
    drained: &BTreeSet<NodeId>,
) -> bool {
    let has_same_settings =
        image.config(&ConfigResource::AllBrokers) == before.config(&ConfigResource::AllBrokers);
    let names = match has_same_settings {
        true => image.changed_topics(before),
        false => image.topics.keys().cloned().collect(),
    };
    let mut partitions = names.iter().filter_map(|name| image.topics.get(name)).flat_map(|it| &it.partitions);
    partitions.any(|state| state.returning_leader(drained).is_some())
}
