//! Share sessions: the partitions that one member fetches from this broker, and the order of its requests.
//!
//! A member's locks belong to its session. When the session ends, because the member closes it or its connection
//! ends, the records are released at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Attachment, ShareManager};
use crate::group::TopicIdPartition;
use crate::network::ClientConnection;
use crate::platform::{Limit, Signal, spawn};
use crate::protocol::ErrorCode;
use crate::share::Holder;

/// The memory of a session and its task, without its group id and its partitions.
const SESSION_BYTES: usize = 1024;
/// The memory of one partition in a session, and in a fetch that waits.
const PARTITION_BYTES: usize = 256;

/// A group id and a member id.
type SessionKey = (Arc<str>, String);

#[derive(Default)]
pub(in crate::broker) struct ShareSessions {
    by_member: Mutex<BTreeMap<SessionKey, Arc<ShareSession>>>,
    last_holder: AtomicU64,
}

pub(in crate::broker) struct ShareSession {
    key: SessionKey,
    pub holder: Holder,
    /// Raised when the session has been closed or replaced. Its fetches then stop waiting, and acquire nothing.
    pub(super) ended: Signal,
    pub(super) state: Mutex<SessionState>,
}

pub(super) struct SessionState {
    next_epoch: i32,
    pub partitions: BTreeMap<TopicIdPartition, SessionPartition>,
    /// The last partition that had records. The next fetch begins after it, so that none is starved.
    pub last_served: Option<TopicIdPartition>,
    memory: Limit,
}

#[derive(Default)]
pub(super) struct SessionPartition {
    /// Whether the member no longer fetches from the partition. It is kept while the member holds records of it.
    pub is_forgotten: bool,
    pub attachment: Option<Arc<Attachment>>,
}

impl ShareManager {
    /// Opens a session that ends with `client`'s connection. If the member has one already, the new one replaces it
    /// and keeps its locks.
    pub fn open_session(
        self: &Arc<Self>,
        group_id: &str,
        member_id: &str,
        client: &Arc<ClientConnection>,
    ) -> Result<Arc<ShareSession>, ErrorCode> {
        let key = (Arc::from(group_id), member_id.to_owned());
        let mut sessions = self.sessions.by_member.lock();
        let mut state = SessionState {
            next_epoch: 1,
            partitions: BTreeMap::new(),
            last_served: None,
            memory: self.memory.clone(),
        };
        let holder = match sessions.get(&key) {
            Some(replaced) => {
                let mut replaced_state = replaced.state.lock();
                replaced.ended.raise();
                state.partitions = std::mem::take(&mut replaced_state.partitions);
                state.partitions.values_mut().for_each(|partition| partition.is_forgotten = true);
                replaced.holder
            }
            None if sessions.len() >= self.config.broker.max_share_sessions => {
                self.meter.record_refusal(
                    "group.share.max.share.sessions",
                    format_args!("a share session for {}", client.peer),
                );
                return Err(ErrorCode::ShareSessionLimitReached);
            }
            None if !self.memory.admits_more(SESSION_BYTES + group_id.len(), "a share session") => {
                return Err(ErrorCode::ShareSessionLimitReached);
            }
            None => Holder(self.sessions.last_holder.fetch_add(1, Ordering::Relaxed)),
        };
        let session = Arc::new(ShareSession {
            key: key.clone(),
            holder,
            ended: Signal::default(),
            state: state.into(),
        });
        sessions.insert(key, session.clone());
        spawn(self.clone().close_with_connection(session.clone(), client.clone()));
        Ok(session)
    }

    async fn close_with_connection(
        self: Arc<Self>,
        session: Arc<ShareSession>,
        client: Arc<ClientConnection>,
    ) {
        tokio::select! {
            biased;
            () = session.ended.raised() => {}
            () = client.closed.raised() => self.close_session(&session),
        }
    }

    /// The member's session, if `epoch` is the next in it or is -1, which is for closing it.
    pub fn continue_session(
        &self,
        group_id: &str,
        member_id: &str,
        epoch: i32,
    ) -> Result<Arc<ShareSession>, ErrorCode> {
        let key = (Arc::from(group_id), member_id.to_owned());
        let session =
            self.sessions.by_member.lock().get(&key).cloned().ok_or(ErrorCode::ShareSessionNotFound)?;
        let mut state = session.state.lock();
        if epoch == state.next_epoch {
            state.next_epoch = epoch.checked_add(1).unwrap_or(1);
        } else if epoch != -1 {
            return Err(ErrorCode::InvalidShareSessionEpoch);
        }
        drop(state);
        Ok(session)
    }

    /// Ends a session, and releases its records. That counts as a delivery of each.
    pub fn close_session(&self, session: &Arc<ShareSession>) {
        let mut sessions = self.sessions.by_member.lock();
        if sessions.get(&session.key).is_some_and(|listed| Arc::ptr_eq(listed, session)) {
            sessions.remove(&session.key);
        }
        drop(sessions);
        let mut state = session.state.lock();
        session.ended.raise();
        for attachment in std::mem::take(&mut state.partitions).into_values().filter_map(|it| it.attachment) {
            attachment
                .0
                .with_window(|window, settings, _| window.release_all(session.holder, &settings.rules));
        }
    }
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
