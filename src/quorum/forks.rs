//! Stops a controller whose Raft leader has a log that contradicts what the controller has already applied.
//!
//! Raft rules that out, unless voters have forgotten their entries and votes, as they do when they are
//! restored from old copies. Without this check openraft would panic, or would truncate committed entries
//! whose changes stay in this node's image.

use std::cmp::Ordering;

use super::metadata_log::MetadataLogContents;
use super::types::{LogId, Vote};
use super::{Quorum, QuorumError};
use crate::network::RpcRejection;

impl Quorum {
    /// Stops this node, and declines the message, if any of the log `ids` that `leader` has sent cannot be in
    /// one log with the entries that this node has applied.
    pub(super) fn check_for_fork(
        &self,
        leader: &Vote,
        ids: impl IntoIterator<Item = LogId>,
    ) -> Result<(), RpcRejection> {
        // Read the applied entry before the vote, so that the vote is at least that of the leader which
        // committed the entry.
        let Some(applied) = self.state_machine.applied().last_log_id else { return Ok(()) };
        let log = self.log.contents.lock();
        // A deposed leader may hold entries that were never committed. That is no fork, and Raft rejects its
        // message.
        let is_deposed = log.vote.is_some_and(|own| own.leader_id > leader.leader_id);
        if is_deposed || !ids.into_iter().any(|id| contradicts(id, applied, &log)) {
            return Ok(());
        }
        self.locator.fail(QuorumError::DivergedDirectory);
        Err(RpcRejection::WrongNode)
    }
}

/// Whether an entry with `id` cannot be in the same log as the entry `applied`. Along one log, leader ids
/// never fall.
fn contradicts(id: LogId, applied: LogId, log: &MetadataLogContents) -> bool {
    let logged = |index| log.entries.get(&index).map(|entry| entry.log_id);
    match id.index.cmp(&applied.index) {
        Ordering::Equal => id != applied,
        Ordering::Greater => id.leader_id < applied.leader_id,
        // Just after a snapshot has been installed, this node's log may still hold entries that were never
        // committed, so they prove nothing.
        Ordering::Less if logged(applied.index) != Some(applied) => id.leader_id > applied.leader_id,
        Ordering::Less => logged(id.index).map_or(id.leader_id > applied.leader_id, |own| own != id),
    }
}
