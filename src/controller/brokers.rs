//! Broker registration, fencing, unfencing and unregistration, and what each does to the broker's partitions.
//!
//! The decision that fences a broker, registers it anew or unregisters it also removes it from every ISR and
//! elects new leaders. So in every committed image, all leaders and ISR members are unfenced.

use super::elections::partitions_where;
use super::{Decider, ReplicaReport};
use crate::metadata::{BrokerProcess, BrokerRegistration, BrokerState, MetadataRecord, PartitionState};
use crate::protocol::{ApiError, ErrorCode};
use crate::types::NodeId;

impl Decider<'_> {
    /// Registers a broker process in the `Starting` state, and returns its new broker epoch. A repeated
    /// request from the same process gets the same broker epoch, and changes nothing.
    ///
    /// `clean_shutdown_epoch` is the broker epoch under which the broker last shut down with every log synced
    /// to disk. If that is the epoch of the registration being replaced, the broker's replicas may be in the
    /// ELR. Otherwise they move to the last known ELR. With a new data directory they leave both.
    pub(super) fn register_broker(
        &mut self,
        node: NodeId,
        process: BrokerProcess,
        clean_shutdown_epoch: Option<i64>,
    ) -> Result<i64, ErrorCode> {
        let old = self.image.brokers.get(&node);
        match old {
            Some(old) if old.process.incarnation_id == process.incarnation_id => return Ok(old.epoch),
            // Another data directory may take over the node id only from a broker that is fenced or shut
            // down. If the directory is the same, the caller has made sure that the earlier process has
            // ended.
            Some(old)
                if old.process.directory_id != process.directory_id
                    && matches!(old.state, BrokerState::Starting | BrokerState::Unfenced) =>
            {
                return Err(ErrorCode::DuplicateBrokerRegistration);
            }
            // An imported broker must first register with its imported directory, which has a clean shutdown
            // under the placeholder's epoch. An empty directory must not be taken for the one that holds the
            // replicas.
            Some(old)
                if *old == BrokerRegistration::imported() && clean_shutdown_epoch != Some(old.epoch) =>
            {
                return Err(ErrorCode::InvalidRegistration);
            }
            _ => {}
        }
        let has_same_directory = old.is_some_and(|old| {
            old.process.directory_id == process.directory_id || *old == BrokerRegistration::imported()
        });
        let is_intact = old.is_some_and(|old| Some(old.epoch) == clean_shutdown_epoch);
        let epoch = self.image.index as i64 + 1;
        self.add_record(MetadataRecord::Broker(
            node,
            BrokerRegistration { epoch, state: BrokerState::Starting, process },
        ));
        if has_same_directory {
            self.remove_from_all_isrs(node, is_intact)
        } else {
            self.warn_of_lost_partitions(node);
            self.forget_replicas_of(node)
        }
        Ok(epoch)
    }

    /// Logs the partitions whose only replica was on the disk that `node` no longer has.
    fn warn_of_lost_partitions(&self, node: NodeId) {
        let mut lost = self.image.topics.values().flat_map(|topic| {
            partitions_where(topic, |state| state.is_hosted_by(node) && !state.is_hosted_by_other_than(node))
                .map(|(_, index)| (&topic.name, index))
        });
        if let Some((topic, index)) = lost.next() {
            tracing::warn!(
                "broker {node} has a new disk, and had the only replica of {} partition(s), such as \
                 {topic}-{index}; they begin again empty, and their records are only in a backup",
                1 + lost.count()
            );
        }
    }

    /// Handles a heartbeat from a broker that has recovered its logs. Unfences the broker, moves its offline
    /// replicas to the last known ELR, and retries the election of every leaderless partition.
    ///
    /// Does nothing if the broker epoch is stale, or after the broker's controlled shutdown.
    pub(super) fn unfence_and_apply_report(&mut self, node: NodeId, epoch: i64, report: &ReplicaReport) {
        let Some(broker) = self.registration(node, epoch).filter(|it| it.state != BrokerState::ShutDown)
        else {
            return;
        };
        if !broker.is_unfenced() {
            self.add_record(MetadataRecord::Broker(
                node,
                BrokerRegistration { state: BrokerState::Unfenced, ..broker },
            ));
        }
        for (topic_id, index) in &report.offline {
            if self.has_partition(*topic_id, *index) {
                self.change_partition(*topic_id, *index, |_, state| {
                    state.remove_from_isr(node, false);
                    if report.lost.contains(&(*topic_id, *index)) {
                        state.forget_replica(node);
                    }
                    // The broker may replace a damaged log only in a leader epoch in which that log never
                    // took part, so begin a new epoch. If the partition has no leader, its next election
                    // begins one.
                    let needs_new_epoch =
                        report.damaged.get(&(*topic_id, *index)) == Some(&state.leader_epoch);
                    // A log that is reopened may end earlier than it did, so even a leaderless epoch must
                    // end, and with it the validity of the log end offset that the broker has reported.
                    let is_reopening =
                        report.reopening.get(&(*topic_id, *index)) == Some(&state.leader_epoch);
                    state.leader_epoch.0 +=
                        i32::from(is_reopening || (needs_new_epoch && state.leader != NodeId::NONE));
                });
            }
        }
        self.elect_where_leaderless();
    }

    /// Fences a broker: moves it from every ISR to the ELR, and elects new leaders for the partitions that it
    /// led.
    ///
    /// `new_state` is `Fenced` when its session has ended, and `ShutDown` for a controlled shutdown. Does
    /// nothing if the broker epoch is stale, or if the broker is in `new_state` or shut down already.
    pub(super) fn fence_broker(&mut self, node: NodeId, epoch: i64, new_state: BrokerState) {
        if let Some(broker) = self
            .registration(node, epoch)
            .filter(|it| ![new_state, BrokerState::ShutDown].contains(&it.state))
        {
            self.add_record(MetadataRecord::Broker(node, BrokerRegistration { state: new_state, ..broker }));
            self.remove_from_all_isrs(node, true);
        }
    }

    /// Handles UnregisterBroker. The broker's replicas stay assigned, but are treated as if their disk were
    /// gone.
    pub fn unregister_broker(&mut self, node: NodeId) -> Result<(), ApiError> {
        if !self.image.brokers.contains_key(&node) {
            return Err(ApiError::new(
                ErrorCode::BrokerIdNotRegistered,
                format!("Broker {node} is not registered."),
            ));
        }
        self.add_record(MetadataRecord::UnregisterBroker(node));
        self.forget_replicas_of(node);
        Ok(())
    }

    /// The registration of `node`, if its broker epoch is `epoch`.
    fn registration(&self, node: NodeId, epoch: i64) -> Option<BrokerRegistration> {
        self.image.brokers.get(&node).filter(|broker| broker.epoch == epoch).cloned()
    }

    /// Takes `node` out of every ISR, ELR and last known ELR, because its logs are gone.
    fn forget_replicas_of(&mut self, node: NodeId) {
        self.change_partitions(|state| state.is_hosted_by(node), |_, state| state.forget_replica(node));
    }

    /// Takes `node` out of every ISR, and so ends its leaderships. Its replicas go to the ELR if `is_intact`,
    /// and otherwise to the last known ELR.
    fn remove_from_all_isrs(&mut self, node: NodeId, is_intact: bool) {
        let is_affected = |state: &PartitionState| state.isr.contains(&node) || state.elr.contains(&node);
        self.change_partitions(is_affected, |_, state| state.remove_from_isr(node, is_intact));
    }
}
