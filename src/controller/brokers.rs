//! Registering, fencing and removing brokers, and what each does to their partitions.

use super::{Decider, Report};
use crate::metadata::{Broker, PartitionState, Process, Record, Standing};
use crate::protocol::{ErrorCode, Refusal};
use crate::types::NodeId;

impl Decider<'_> {
    /// Returns the broker's epoch. `clean_stop` is the last one under which it stopped with everything synced.
    pub(super) fn register(
        &mut self,
        node: NodeId,
        process: Process,
        clean_stop: Option<i64>,
    ) -> Result<i64, ErrorCode> {
        let old = self.image.brokers.get(&node);
        match old {
            Some(old) if old.process.incarnation == process.incarnation => return Ok(old.epoch),
            // With the same directory, the caller has made sure that the earlier process has ended.
            Some(old)
                if old.process.directory != process.directory
                    && matches!(old.standing, Standing::Starting | Standing::Active) =>
            {
                return Err(ErrorCode::DuplicateBrokerRegistration);
            }
            // An empty directory must not be taken for the one that holds its replicas.
            Some(old) if *old == Broker::imported() && clean_stop != Some(old.epoch) => {
                return Err(ErrorCode::InvalidRegistration);
            }
            _ => {}
        }
        let has_its_disk =
            old.is_some_and(|old| old.process.directory == process.directory || *old == Broker::imported());
        let is_intact = old.is_some_and(|old| Some(old.epoch) == clean_stop);
        let epoch = self.image.index as i64 + 1;
        self.record(Record::Broker(node, Broker { epoch, standing: Standing::Starting, process }));
        if has_its_disk {
            self.take_partitions_from(node, is_intact)
        } else {
            self.forget_replicas_of(node)
        }
        Ok(epoch)
    }

    /// Takes in a heartbeat from a broker that is ready to serve.
    pub(super) fn activate(&mut self, node: NodeId, epoch: i64, report: &Report) {
        let Some(broker) = self.registration(node, epoch).filter(|it| it.standing != Standing::Stopped)
        else {
            return;
        };
        if !broker.is_active() {
            self.record(Record::Broker(node, Broker { standing: Standing::Active, ..broker }));
        }
        for (topic_id, index) in &report.offline {
            if self.has_partition(*topic_id, *index) {
                self.change_partition(*topic_id, *index, |_, state| {
                    state.leave(node, false);
                    let is_its_last = report.damaged.get(&(*topic_id, *index)) == Some(&state.leader_epoch);
                    state.leader_epoch.0 += i32::from(is_its_last && state.leader != NodeId::NONE);
                });
            }
        }
        self.elect_where_leaderless();
    }

    pub(super) fn fence(&mut self, node: NodeId, epoch: i64, standing: Standing) {
        if let Some(broker) =
            self.registration(node, epoch).filter(|it| ![standing, Standing::Stopped].contains(&it.standing))
        {
            self.record(Record::Broker(node, Broker { standing, ..broker }));
            self.take_partitions_from(node, true);
        }
    }

    pub fn unregister(&mut self, node: NodeId) -> Result<(), Refusal> {
        if !self.image.brokers.contains_key(&node) {
            return Err(Refusal::new(
                ErrorCode::BrokerIdNotRegistered,
                format!("Broker {node} is not registered."),
            ));
        }
        self.record(Record::RemoveBroker(node));
        self.forget_replicas_of(node);
        Ok(())
    }

    fn registration(&self, node: NodeId, epoch: i64) -> Option<Broker> {
        self.image.brokers.get(&node).filter(|broker| broker.epoch == epoch).cloned()
    }

    fn forget_replicas_of(&mut self, node: NodeId) {
        self.change_partitions(|state| state.is_hosted_by(node), |_, state| state.forget(node));
    }

    fn take_partitions_from(&mut self, node: NodeId, is_intact: bool) {
        let concerns =
            |state: &PartitionState| state.in_sync.contains(&node) || state.eligible.contains(&node);
        self.change_partitions(concerns, |_, state| state.leave(node, is_intact));
    }
}
