//! Notices a leader whose log contradicts what this node has applied.
//!
//! Raft rules that out, unless voters have forgotten what they promised, as they do when they are restored from old copies.
//! openraft would then panic, or cut committed entries whose changes stay in this node's image.

use std::cmp::Ordering;

use super::journal::Held;
use super::types::{LogId, Vote};
use super::{Quorum, QuorumError};
use crate::network::Declined;

impl Quorum {
    /// Stops this node if `leader` has entries with `ids` that cannot share a log with the applied ones.
    pub(super) fn check_for_fork(
        &self,
        leader: &Vote,
        ids: impl IntoIterator<Item = LogId>,
    ) -> Result<(), Declined> {
        // Read first, so that the vote is at least that of the leader who committed it.
        let Some(applied) = self.machine.applied().last_log_id else { return Ok(()) };
        let held = self.journal.held.lock();
        // A deposed leader may hold entries that were never committed, and Raft turns it down.
        let is_deposed = held.vote.is_some_and(|own| own.leader_id > leader.leader_id);
        if is_deposed || !ids.into_iter().any(|id| contradicts(id, applied, &held)) {
            return Ok(());
        }
        self.contacts.fail(QuorumError::Diverged);
        Err(Declined::OtherNode)
    }
}

fn contradicts(id: LogId, applied: LogId, held: &Held) -> bool {
    let logged = |index| held.entries.get(&index).map(|entry| entry.log_id);
    match id.index.cmp(&applied.index) {
        Ordering::Equal => id != applied,
        Ordering::Greater => id.leader_id < applied.leader_id,
        // Just after a snapshot has arrived, the log may still hold entries that were never committed.
        Ordering::Less if logged(applied.index) != Some(applied) => id.leader_id > applied.leader_id,
        Ordering::Less => logged(id.index).map_or(id.leader_id > applied.leader_id, |own| own != id),
    }
}
