//! Whether a request is from the process that it must be from, and whether that one's directory is the latest.
//!
//! People start a node twice, and put back old snapshots of its disk. The controller turns such a process away before
//! it changes anything, and tells it why.

use std::sync::Arc;

use super::{Controller, Decider};
use crate::metadata::{Descent, Image, Lineage, Process, Record, Standing};
use crate::network::{Client, Declined, Sender};
use crate::quorum::Presence;
use crate::types::{Level, NodeId};

/// Who a request to the controller is from.
#[derive(Debug, Clone)]
pub struct Caller {
    /// `None` for a node of the first release.
    pub sender: Option<Sender>,
    /// `None` for the node in the controller's own process.
    pub connection: Option<Arc<Client>>,
}

impl Caller {
    pub(super) fn is_registered(&self, image: &Image) -> bool {
        Sender::is_registered(self.sender.as_ref(), image)
    }
}

fn descent(image: &Image, sender: &Sender) -> Descent {
    let lineage = image.lineages.get(&sender.node);
    lineage.map_or(Descent::Current, |it| it.judge(sender.directory, sender.incarnation, sender.stamp))
}

impl Controller {
    /// Fails if the caller's release is too old for the cluster, or if another controller answers as its node.
    pub(super) async fn identify(&self, caller: &Caller) -> Result<Presence, Declined> {
        let image = self.quorum.image();
        let level = image.cluster_level();
        if caller.sender.map_or(Level::FIRST, |sender| sender.newest_level) < level {
            if let Some(connection) = caller.connection.as_ref().filter(|_| self.meter.may_log("level")) {
                let host = connection.peer.ip();
                tracing::warn!(
                    "a node at {host} is turned away, because its release is too old for level {level}; upgrade it"
                );
            }
            return Err(Declined::OtherNode);
        }
        let Some(sender) = &caller.sender else { return Ok(Presence::Unknown) };
        if caller.connection.is_none() || caller.is_registered(&image) {
            return Ok(Presence::Confirmed);
        }
        // A broker may share its id with a controller that is no broker, as long as their directories differ.
        let membership = self.quorum.membership();
        let is_member = membership.nodes().any(|(member, seat)| {
            member.node == sender.node && (seat.is_broker || member.directory == sender.directory)
        });
        if is_member { self.quorum.verifier.confirm(sender, None).await } else { Ok(Presence::Unknown) }
    }

    /// Fails unless the caller is a node of this cluster, and so may pass on its clients' requests.
    pub async fn check_forwarder(&self, caller: &Caller) -> Result<(), Declined> {
        if !self.quorum.is_active() {
            return Err(Declined::NotActive);
        }
        let is_known = self.identify(caller).await? == Presence::Confirmed || caller.sender.is_none();
        if is_known { Ok(()) } else { Err(Declined::NotActive) }
    }

    /// Whether the broker that is registered as `node` may still run, so that `process` would be its double.
    pub(super) fn may_still_run(&self, node: NodeId, process: &Process) -> bool {
        let image = self.quorum.image();
        let Some(old) = image.brokers.get(&node).filter(|old| old.process.incarnation != process.incarnation)
        else {
            return false;
        };
        // A live broker also closes its connection, when a heartbeat times out. So only a process at the same addresses
        // counts as its restart. Any other waits until the broker is fenced, which is at once if its port refuses.
        matches!(old.standing, Standing::Starting | Standing::Active)
            && (old.process.endpoints != process.endpoints || self.sessions.is_connected(node, old.epoch))
    }

    /// Fails if the caller's directory is not the latest of its id. Returns true if it is not, and must do all the same.
    pub(super) async fn check_descent(self: &Arc<Self>, caller: &Caller) -> Result<bool, Declined> {
        let image = self.quorum.image();
        let is_suspect =
            |sender: &Sender| !caller.is_registered(&image) && descent(&image, sender) != Descent::Current;
        let Some(sender) = caller.sender.filter(is_suspect) else { return Ok(false) };
        let node = sender.node;
        match self.quorum.can_spare(&sender) {
            Some(true) => {}
            Some(false) => return Err(Declined::NotActive),
            None => {
                let warning = format_args!(
                    "node {node} runs on an old copy of its directory, and the quorum cannot do without it; it is let in, \
                     and what it alone held since that copy is lost"
                );
                self.quorum.contacts.warn_once(&sender, warning);
                return Ok(true);
            }
        }
        // Only a commit proves that no later controller has recorded later stamps.
        let judge = move |decider: &mut Decider<'_>| {
            decider.record(Record::Lineage(node, decider.image.lineages[&node].clone()));
            descent(&decider.image, &sender)
        };
        match self.decide_or_decline(judge).await? {
            Descent::Current => Ok(false),
            Descent::Outdated => Err(Declined::Outdated),
            Descent::Diverged => Err(Declined::Diverged),
        }
    }
}

impl Decider<'_> {
    /// Records the stamp of `sender`'s directory, unless the request is a late copy. With `is_excused`, the directory is
    /// taken for the latest although it is not.
    pub(super) fn note_stamp(&mut self, sender: &Sender, is_excused: bool) {
        let before = self.image.lineages.get(&sender.node);
        let is_known =
            before.filter(|it| it.directory == sender.directory).is_some_and(|Lineage { stamp, .. }| {
                *stamp == sender.stamp
                    || (stamp.writer == sender.incarnation && stamp.count >= sender.stamp.count)
            });
        let is_admitted = is_excused
            || Sender::is_registered(Some(sender), &self.image)
            || descent(&self.image, sender) == Descent::Current;
        if is_admitted && !is_known && self.image.cluster_level() >= Level::STAMPS {
            self.record(Record::Lineage(sender.node, Lineage::after(before, sender.directory, sender.stamp)));
        }
    }
}
