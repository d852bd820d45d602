//! `ottla recover`: gets a cluster going again after a majority of its voters have lost their disks.
//!
//! One stopped controller becomes the sole voter of a successor cluster, which clients know under the same id.
//! The successor has only the survivors as brokers, and only their replicas. [`RecoveryPlan::prepare`] only
//! reads, and says what each partition may have lost. No record is changed or deleted by either step.

mod losses;
mod successor;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::losses::{Loss, Losses};
use crate::config::Address;
use crate::platform::Disk;
use crate::quorum::{Recovery, StoredMetadata};
use crate::storage::{DirList, NodeIdentity};
use crate::types::{Id, NodeId};

/// What the operator has asked for.
#[derive(Debug, Clone, Default)]
pub struct RecoveryRequest {
    /// The other brokers whose disks have survived.
    pub kept: BTreeSet<NodeId>,
    /// For one of those brokers: the id of the successor cluster that it is to join.
    pub rejoin: Option<Id>,
}

/// A checked recovery of one data directory.
#[derive(Debug)]
pub struct RecoveryPlan {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    identity: NodeIdentity,
    recovery: Recovery,
}

impl RecoveryPlan {
    /// Reads and checks the directory, which the caller must have locked. Returns `None` if it is already as
    /// the request wants it. If an earlier recovery was interrupted, the plan is to finish that one.
    pub fn prepare(
        disk: Arc<dyn Disk>,
        dir: &Path,
        request: RecoveryRequest,
    ) -> Result<Option<Self>, String> {
        let shown = dir.display();
        let identity = NodeIdentity::read_any(&disk, dir).map_err(|error| error.to_string())?;
        let Some((own, identity)) = identity.and_then(|identity| Some((identity.cluster()?, identity)))
        else {
            return Err(format!("{shown} has never been part of a cluster; name a survivor's directory"));
        };
        let node = identity.node;
        let unfinished = Recovery::unfinished(&*disk, dir).map_err(|error| error.to_string())?;
        let recovery = match (unfinished, request.rejoin) {
            (Some(unfinished), _) => unfinished,
            (None, Some(cluster)) if cluster == own => return Ok(None),
            (None, Some(_)) if !request.kept.contains(&node) => {
                return Err(format!(
                    "{shown} belongs to node {node}, which --keep does not name, so the recovered cluster has \
                     dropped it; move the directory aside, and start the node with an empty one"
                ));
            }
            (None, Some(cluster)) => Recovery::to_rejoin(own, cluster, request.kept).ok_or(format!(
                "{cluster} was not recovered from the cluster of {shown}; give --rejoin the id that \
                 `ottla recover` printed"
            ))?,
            (None, None) => {
                let old = StoredMetadata::read(&disk, dir, node).map_err(|error| error.to_string())?;
                let old = old.ok_or(format!(
                    "{shown} holds no metadata, because node {node} was only a broker; recover a surviving \
                     controller with --keep {node}, or if there is none, use `ottla restore`"
                ))?;
                let kept = &request.kept - &[node].into();
                if !needs_recovery(&old, &identity, &kept)? {
                    return Ok(None);
                }
                Recovery::as_sole_voter(old, kept)
            }
        };
        Ok(Some(Self { disk, dir: dir.into(), identity, recovery }))
    }

    pub fn node(&self) -> NodeId {
        self.identity.node
    }

    /// The internal id of the successor cluster, and the other brokers that it keeps.
    pub fn successor(&self) -> (Id, &BTreeSet<NodeId>) {
        (self.recovery.cluster, &self.recovery.kept)
    }

    /// The cluster id that clients see. `None` if this node only rejoins.
    pub fn cluster_name(&self) -> Option<&str> {
        self.recovery.old.as_ref().map(|old| &*old.image.cluster_name)
    }

    /// The nodes of the old cluster that the successor does without, each with an address at which it listened.
    pub fn dropped_nodes(&self) -> Vec<(NodeId, Option<Address>)> {
        let Some(old) = &self.recovery.old else { return Vec::new() };
        let brokers = old.image.brokers.iter().map(|(node, it)| (*node, it.inter_broker_address().cloned()));
        let voters = old.voters.iter().map(|(member, info)| (member.node, info.address.clone()));
        let nodes: std::collections::BTreeMap<_, _> = brokers.chain(voters).collect();
        let is_dropped = |node: &NodeId| *node != self.node() && !self.recovery.kept.contains(node);
        nodes.into_iter().filter(|(node, _)| is_dropped(node)).collect()
    }

    /// What each partition may have lost. It reads the end of each log from the real file system.
    pub fn losses(&self) -> Result<Losses, String> {
        let Some(old) = &self.recovery.old else { return Ok(Losses::default()) };
        let list = DirList::read(&*self.disk, &self.dir).map_err(|error| error.to_string())?;
        let further = list.iter().flat_map(DirList::paths).filter(|path| self.disk.list(path).is_ok());
        let dirs: Vec<&Path> = further.chain([&*self.dir]).collect();
        losses::assess(&old.image, &self.surviving_brokers(old), self.node(), &dirs)
            .map_err(|error| format!("cannot read {error}; run the command as the user who runs the node"))
    }

    pub fn execute(&self) -> Result<(), String> {
        let successor_image = |old: &StoredMetadata| {
            successor::image(&old.image, self.recovery.cluster, &self.surviving_brokers(old))
        };
        let image = self.recovery.old.as_ref().map(successor_image);
        self.recovery
            .execute(&*self.disk, &self.dir, &self.identity, image)
            .map_err(|error| format!("cannot write {error}; mend that, and run the command again"))
    }

    fn surviving_brokers(&self, old: &StoredMetadata) -> BTreeSet<NodeId> {
        self.recovery.kept.iter().copied().chain(old.is_broker().then_some(self.node())).collect()
    }
}

/// Returns false for a node that is a cluster by itself. Fails if a recovery would be the wrong tool, or would
/// leave no broker.
fn needs_recovery(
    old: &StoredMetadata,
    identity: &NodeIdentity,
    kept: &BTreeSet<NodeId>,
) -> Result<bool, String> {
    let node = identity.node;
    if old.image.removed_directories.contains(&(node, identity.directory_id)) {
        return Err(format!(
            "node {node} was removed from its cluster, and its replicas went to other nodes; recover one of \
             those, or use `ottla restore`"
        ));
    }
    let others: BTreeSet<_> = old.image.brokers.keys().copied().filter(|other| *other != node).collect();
    if let Some(unknown) = kept.difference(&others).next() {
        return Err(format!(
            "node {node} knows of no broker {unknown}, or an earlier recovery has dropped it; correct --keep"
        ));
    }
    if old.voters.keys().all(|voter| (voter.node, voter.directory) == (node, identity.directory_id)) {
        return match others.is_subset(kept) {
            true => Ok(false),
            false => Err(format!(
                "node {node} is the only voter already, so the cluster needs no recovery; start the node, and \
                 drop each lost broker with `ottla cluster remove`"
            )),
        };
    }
    if kept.is_empty() && !old.is_broker() {
        return Err(format!(
            "node {node} is only a controller, and holds no records; name the brokers whose disks have survived \
             with --keep"
        ));
    }
    Ok(true)
}
