//! Checks that a request comes from the one real process of its node, and that this process runs on the
//! latest state of its data directory.
//!
//! Operators start a node twice by mistake, and restore old snapshots of its disk. Such a process has all of
//! the node's ids. The controller turns it away before it changes anything, and tells it why.

use std::sync::Arc;

use super::{Controller, Decider};
use crate::metadata::{
    BrokerProcess, BrokerState, DirectoryLineage, DirectoryStatus, MetadataImage, MetadataRecord,
};
use crate::network::{ClientConnection, RpcRejection, SenderIdentity};
use crate::quorum::ProcessVerification;
use crate::types::{ClusterLevel, NodeId};

/// Where a request to the controller comes from.
#[derive(Debug, Clone)]
pub struct ControllerCaller {
    /// The process that the request's header names. `None` for a node of the first release, which names none.
    pub sender: Option<SenderIdentity>,
    /// The connection on which the request came. `None` for the node in the controller's own process.
    pub connection: Option<Arc<ClientConnection>>,
}

impl ControllerCaller {
    /// Whether the caller is the very process that `image` has registered as its broker. A caller that names
    /// no process is believed only at the first cluster level.
    pub(super) fn is_registered(&self, image: &MetadataImage) -> bool {
        SenderIdentity::is_registered(self.sender.as_ref(), image)
    }
}

/// Compares the sender's directory with its recorded lineage. A node without a lineage counts as current.
fn directory_status(image: &MetadataImage, sender: &SenderIdentity) -> DirectoryStatus {
    let lineage = image.lineages.get(&sender.node);
    lineage.map_or(DirectoryStatus::Current, |it| {
        it.classify(sender.directory, sender.incarnation, sender.stamp)
    })
}

impl Controller {
    /// Returns whether the caller is confirmed as its node's process: by being local, by its registration, or
    /// by responding at the address of its quorum member.
    ///
    /// Fails if the caller's release is too old for the cluster level, or if another process responds as that
    /// member.
    pub(super) async fn verify_caller(
        &self,
        caller: &ControllerCaller,
    ) -> Result<ProcessVerification, RpcRejection> {
        let image = self.quorum.image();
        let level = image.cluster_level();
        if caller.sender.map_or(ClusterLevel::FIRST, |sender| sender.newest_level) < level {
            if let Some(connection) = caller.connection.as_ref().filter(|_| self.meter.may_log("level")) {
                let host = connection.peer.ip();
                tracing::warn!(
                    "a node at {host} is turned away, because its release is too old for level {level}; \
                     upgrade it"
                );
            }
            return Err(RpcRejection::WrongNode);
        }
        let Some(sender) = &caller.sender else { return Ok(ProcessVerification::Unknown) };
        if caller.connection.is_none() || caller.is_registered(&image) {
            return Ok(ProcessVerification::Confirmed);
        }
        // A broker may share its node id with a controller that is not a broker, as long as their directories
        // differ. Such a broker is not that quorum member, and must not be taken for its duplicate.
        let membership = self.quorum.membership();
        let is_member = membership.nodes().any(|(member, info)| {
            member.node == sender.node && (info.is_broker || member.directory == sender.directory)
        });
        if is_member {
            self.quorum.verifier.confirm(sender, None).await
        } else {
            Ok(ProcessVerification::Unknown)
        }
    }

    /// Fails unless this is the active controller and the caller is a node of this cluster, which may forward
    /// its clients' requests.
    pub async fn check_forwarder(&self, caller: &ControllerCaller) -> Result<(), RpcRejection> {
        if !self.quorum.is_active() {
            return Err(RpcRejection::NotActiveController);
        }
        let is_known =
            self.verify_caller(caller).await? == ProcessVerification::Confirmed || caller.sender.is_none();
        if is_known { Ok(()) } else { Err(RpcRejection::NotActiveController) }
    }

    /// Whether another process is registered as broker `node` and may still be alive, so that registering
    /// `process` would make a duplicate.
    pub(super) fn is_duplicate_registration(&self, node: NodeId, process: &BrokerProcess) -> bool {
        let image = self.quorum.image();
        let Some(old) =
            image.brokers.get(&node).filter(|old| old.process.incarnation_id != process.incarnation_id)
        else {
            return false;
        };
        // A closed connection does not prove a restart, because a live broker also closes its connection when
        // a heartbeat times out. So only a process with the same endpoints counts as the broker's restart.
        // Any other waits until the broker is fenced, which happens at once if its port refuses connections.
        matches!(old.state, BrokerState::Starting | BrokerState::Unfenced)
            && (old.process.endpoints != process.endpoints || self.sessions.is_connected(node, old.epoch))
    }

    /// Fails if the caller's data directory is outdated, has diverged or was removed. It fails with `NotActive`, so that
    /// the caller retries, while too few of the other voters respond for the quorum to do without the caller.
    ///
    /// Returns true if the directory is not the latest but is let in all the same, because the voters on
    /// current directories are no majority. Returns false if the directory is current.
    pub(super) async fn check_directory_lineage(
        self: &Arc<Self>,
        caller: &ControllerCaller,
    ) -> Result<bool, RpcRejection> {
        let image = self.quorum.image();
        if caller.sender.is_some_and(|it| image.removed_directories.contains(&(it.node, it.directory))) {
            return Err(RpcRejection::RemovedNode);
        }
        let is_suspect = |sender: &SenderIdentity| {
            !caller.is_registered(&image) && directory_status(&image, sender) != DirectoryStatus::Current
        };
        let Some(sender) = caller.sender.filter(is_suspect) else { return Ok(false) };
        let node = sender.node;
        match self.quorum.can_do_without(&sender) {
            Some(true) => {}
            Some(false) => return Err(RpcRejection::NotActiveController),
            None => {
                let warning = format_args!(
                    "node {node} runs on an old copy of its directory, and the quorum cannot do without it; \
                     it is let in, and what it alone held since that copy is lost"
                );
                self.quorum.locator.warn_once(&sender, warning);
                return Ok(true);
            }
        }
        // Write the lineage again, unchanged, before turning the caller away. Only a commit proves that this
        // controller is still the active one, and so that no later controller has recorded later stamps.
        let classify = move |decider: &mut Decider<'_>| {
            decider.add_record(MetadataRecord::Lineage(node, decider.image.lineages[&node].clone()));
            directory_status(&decider.image, &sender)
        };
        match self.decide_or_decline(classify).await? {
            DirectoryStatus::Current => Ok(false),
            DirectoryStatus::Outdated => Err(RpcRejection::OutdatedDirectory),
            DirectoryStatus::Diverged => Err(RpcRejection::DivergedDirectory),
        }
    }
}

impl Decider<'_> {
    /// Records the stamp of `sender`'s data directory, unless the request is a duplicate or late, or the
    /// directory is not current. With `is_excused`, the directory is recorded as the latest although it is
    /// not.
    pub(super) fn record_stamp(&mut self, sender: &SenderIdentity, is_excused: bool) {
        let before = self.image.lineages.get(&sender.node);
        let is_known = before.filter(|it| it.directory == sender.directory).is_some_and(
            |DirectoryLineage { stamp, .. }| {
                *stamp == sender.stamp
                    || (stamp.writer == sender.incarnation && stamp.count >= sender.stamp.count)
            },
        );
        let is_admitted = is_excused
            || SenderIdentity::is_registered(Some(sender), &self.image)
            || directory_status(&self.image, sender) == DirectoryStatus::Current;
        if is_admitted && !is_known && self.image.cluster_level() >= ClusterLevel::STAMPS {
            self.add_record(MetadataRecord::Lineage(
                sender.node,
                DirectoryLineage::after_stamp(before, sender.directory, sender.stamp),
            ));
        }
    }
}
