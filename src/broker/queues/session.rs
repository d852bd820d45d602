//! A share session: the partitions that one member fetches from this broker, and the order of its requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::partition::Attachment;
use crate::group::TopicIdPartition;
use crate::platform::{Limit, Signal};
use crate::protocol::ErrorCode;
use crate::share::Holder;

/// The memory of a session and its task, without its group id and its partitions.
pub(super) const SESSION_BYTES: usize = 1024;
/// The memory of one partition in a session, and in a fetch that waits.
const PARTITION_BYTES: usize = 256;

/// A group id and a member id.
type SessionKey = (Arc<str>, String);

#[derive(Default)]
pub(in crate::broker) struct ShareSessions {
    pub(super) by_member: Mutex<BTreeMap<SessionKey, Arc<ShareSession>>>,
    pub(super) last_holder: AtomicU64,
}

pub(in crate::broker) struct ShareSession {
    pub(super) key: SessionKey,
    pub holder: Holder,
    /// Raised when the session has been closed or replaced. Its fetches then stop waiting, and acquire nothing.
    pub(super) ended: Signal,
    pub(super) state: Mutex<SessionState>,
}

pub(super) struct SessionState {
    pub(super) next_epoch: i32,
    pub partitions: BTreeMap<TopicIdPartition, SessionPartition>,
    /// The last partition that had records. The next fetch begins after it, so that none is starved.
    pub last_served: Option<TopicIdPartition>,
    pub(super) memory: Limit,
}

#[derive(Default)]
pub(super) struct SessionPartition {
    /// Whether the member no longer fetches from the partition. It is kept while the member holds records of it.
    pub is_forgotten: bool,
    pub attachment: Option<Arc<Attachment>>,
}

impl ShareSession {
    pub(super) fn group_id(&self) -> &Arc<str> {
        &self.key.0
    }

    /// Adds and forgets partitions. Fails if `max.share.bytes` has no room for the new ones, and the caller must then
    /// close the session.
    pub fn update(
        &self,
        added: &[TopicIdPartition],
        forgotten: &[TopicIdPartition],
    ) -> Result<(), ErrorCode> {
        let state = &mut *self.state.lock();
        let new = added.iter().filter(|key| !state.partitions.contains_key(key)).count();
        if !state.memory.admits_more(new * PARTITION_BYTES, "more partitions in a share session") {
            return Err(ErrorCode::ShareSessionLimitReached);
        }
        added.iter().for_each(|key| state.partitions.entry(*key).or_default().is_forgotten = false);
        for key in forgotten {
            state.partitions.entry(*key).and_modify(|partition| partition.is_forgotten = true);
        }
        let holds_records = |attachment: &Arc<Attachment>| {
            let held = attachment.0.with_window(|window, _, _| window.is_any_held_by(self.holder));
            held.is_some_and(|(is_held, _)| is_held)
        };
        state
            .partitions
            .retain(|_, it| !it.is_forgotten || it.attachment.as_ref().is_some_and(holds_records));
        state.memory.set_held(SESSION_BYTES + self.key.0.len() + state.partitions.len() * PARTITION_BYTES);
        Ok(())
    }
}
