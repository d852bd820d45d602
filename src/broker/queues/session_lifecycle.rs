//! Opens, continues and closes share sessions.
//!
//! A member's locks belong to its session. When the session ends, because the member closes it or its connection
//! ends, the records are released at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::manager::ShareManager;
use super::session::{SESSION_BYTES, SessionState, ShareSession};
use crate::network::ClientConnection;
use crate::platform::{Signal, spawn};
use crate::protocol::ErrorCode;
use crate::share::Holder;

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
