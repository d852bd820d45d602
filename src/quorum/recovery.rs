//! Rewrites a stopped node's metadata files for `ottla recover`: as the sole voter of a successor of its
//! cluster, or as a node that is to join such a successor with its replicas.
//!
//! The file `ottla-recovery` holds a [`Recovery`], sealed with a version and a checksum. It is written first and
//! removed last, and no node starts while it exists. Everything in between follows from it alone, so a recovery
//! that was interrupted at any step is finished by running it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::state_machine::{self, MetadataStateMachine};
use super::succession::{successor_of, supersedes};
use super::types::{
    LeaderId, LogId, QuorumMember, QuorumMemberInfo, QuorumMembership, SnapshotMeta, StoredMembership, Vote,
};
use super::{QuorumError, metadata_log};
use crate::metadata::MetadataImage;
use crate::platform::{Disk, DiskResult, IdGenerator};
use crate::protocol::wire::{self, Malformed};
use crate::protocol::{FROM_NEWER_RELEASE, Wire, message};
use crate::storage::{NodeIdentity, distrust_next_clean_up};
use crate::types::{Id, NodeId};

const FILE: &str = "ottla-recovery";
const VERSION: i16 = 1;
/// How far the recovered metadata log skips ahead. The lost voters may have had later entries, and neither
/// their indexes nor the broker epochs that follow from those may be used twice.
const INDEX_GAP: u64 = 1_000_000;

message! {
    /// A recovery of one data directory that has been decided.
    pub struct Recovery {
        /// The id of the successor cluster.
        pub cluster: Id,
        /// The other brokers whose replicas the successor keeps.
        pub kept: BTreeSet<NodeId>,
        /// What the directory knew of the old cluster. `None` for a node that only joins the successor.
        pub old: Option<StoredMetadata>,
    }

    /// What a controller's files hold, with every entry of its log applied. Some of those entries may never
    /// have committed, but some may have without this controller knowing it.
    pub struct StoredMetadata {
        pub image: Arc<MetadataImage>,
        pub voters: BTreeMap<QuorumMember, QuorumMemberInfo>,
        own_info: QuorumMemberInfo,
        term: u64,
        last_index: u64,
    }
}

impl StoredMetadata {
    /// Reads the files in `dir`, and changes nothing. Returns `None` if they hold no metadata, as on a node
    /// without the controller role.
    pub fn read(disk: &Arc<dyn Disk>, dir: &Path, node: NodeId) -> Result<Option<Self>, QuorumError> {
        let path = dir.join(metadata_log::FILE);
        let damaged = |why| QuorumError::Damaged { path: path.clone(), why };
        let log = metadata_log::load(&disk.read(&path)?.unwrap_or_default()).map_err(damaged)?.contents;
        let state_machine = MetadataStateMachine::open(disk.clone(), dir)?;
        let snapshot_id = state_machine.applied().last_log_id;
        if log.purged > snapshot_id {
            return Err(damaged(Malformed("the snapshot beside it is missing, or too old")));
        }
        for entry in log.entries.into_values().filter(|entry| Some(entry.log_id) > snapshot_id) {
            state_machine.apply_entry(entry).map_err(damaged)?;
        }
        let image = state_machine.images().borrow().clone();
        let SnapshotMeta { last_log_id, last_membership } = state_machine.applied();
        let Some(last) = last_log_id.filter(|_| image.cluster_id != Id::NONE) else { return Ok(None) };
        let membership = last_membership.membership();
        let voters = membership.voter_ids().filter_map(|it| Some((it, membership.get_node(&it)?.clone())));
        let own_info = membership.nodes().find(|(member, _)| member.node == node).map(|(_, info)| info);
        let is_broker = image.brokers.contains_key(&node);
        Ok(Some(Self {
            voters: voters.collect(),
            own_info: own_info.cloned().unwrap_or(QuorumMemberInfo { is_broker, ..Default::default() }),
            term: last.leader_id.term.max(log.vote.map_or(0, |vote| vote.leader_id.term)),
            last_index: last.index,
            image,
        }))
    }

    /// Whether the node that these files belong to is a broker too.
    pub fn is_broker(&self) -> bool {
        self.own_info.is_broker
    }
}

impl Recovery {
    /// The recovery that makes the node with this metadata the sole voter.
    pub fn as_sole_voter(old: StoredMetadata, kept: BTreeSet<NodeId>) -> Self {
        let cluster = successor_of(old.image.cluster_id, IdGenerator::from_os().next_id());
        Self { cluster, kept, old: Some(old) }
    }

    /// The recovery that lets a node of the cluster `own` join `cluster`. `None` unless `cluster` is a successor
    /// of `own`.
    pub fn to_rejoin(own: Id, cluster: Id, kept: BTreeSet<NodeId>) -> Option<Self> {
        supersedes(cluster, own).then_some(Self { cluster, kept, old: None })
    }

    /// The recovery of `dir` that has begun and not ended, if there is one.
    pub fn unfinished(disk: &dyn Disk, dir: &Path) -> Result<Option<Self>, QuorumError> {
        let path = dir.join(FILE);
        let decode = |bytes: Vec<u8>| match wire::read_checksum_header(&bytes)? {
            (VERSION, body) => Self::from_wire(body.rest()),
            _ => Err(FROM_NEWER_RELEASE),
        };
        disk.read(&path)?.map(decode).transpose().map_err(|why| QuorumError::Damaged { path, why })
    }

    /// Rewrites the directory, durably. `image` is the successor's metadata, which a recovery as the sole voter
    /// needs and no other has.
    pub fn execute(
        &self,
        disk: &dyn Disk,
        dir: &Path,
        identity: &NodeIdentity,
        image: Option<MetadataImage>,
    ) -> DiskResult<()> {
        disk.replace_private(&dir.join(FILE), &wire::add_checksum_header(VERSION, &self.to_wire()))?;
        match self.old.as_ref().zip(image) {
            Some((old, image)) => write_as_sole_voter(disk, dir, identity, old, image)?,
            None => {
                metadata_log::MetadataLog::create(disk, dir)?;
                disk.remove(&dir.join(state_machine::FILE))?;
            }
        }
        distrust_next_clean_up(disk, dir)?;
        NodeIdentity::remove_clean_shutdown_marker(disk, dir)?;
        identity.replace_cluster(self.cluster)?;
        disk.remove(&dir.join(FILE))?;
        disk.sync_dir(dir)
    }
}

/// Replaces the snapshot with `image` and a membership of this node alone, and the log with an empty one that
/// follows that snapshot.
fn write_as_sole_voter(
    disk: &dyn Disk,
    dir: &Path,
    identity: &NodeIdentity,
    old: &StoredMetadata,
    mut image: MetadataImage,
) -> DiskResult<()> {
    let member = QuorumMember { node: identity.node, directory: identity.directory_id };
    let last = LogId::new(LeaderId { term: old.term + 1, node_id: member }, old.last_index + INDEX_GAP);
    image.index = last.index;
    let members = BTreeMap::from([(member, old.own_info.clone())]);
    let membership = QuorumMembership::new(vec![[member].into()], members).expect("the voter is a member");
    let last_membership = StoredMembership::new(Some(last), membership);
    state_machine::write(disk, dir, SnapshotMeta { last_log_id: Some(last), last_membership }, image.into())?;
    metadata_log::MetadataLog::create_after(disk, dir, Vote::new_committed(old.term + 1, member), last)
}

/// Fails if `dir` holds an unfinished recovery.
pub(super) fn check_finished(disk: &dyn Disk, dir: &Path) -> Result<(), QuorumError> {
    if disk.size(&dir.join(FILE)).is_ok() { Err(QuorumError::HalfRecovered) } else { Ok(()) }
}
