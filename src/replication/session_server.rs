//! Serves the followers' fetch sessions on a leader: it keeps the sessions, takes in the positions of each
//! request, and makes a poll wait until a position is due a response.
//!
//! A session is soft state. If a follower gets any error, or no response, it opens a new session and sends
//! all of its positions again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::follower_fetch::FetchingReplica;
use super::follower_session::{FollowerSession, Priority, SessionLink};
use super::follower_state::FollowerState;
use super::session_reader::{PollResponse, SessionReader};
use super::session_wire::{MAX_PARTITIONS_PER_MESSAGE, PollLimits, PositionResponse, SessionFetch};
use super::{FollowerClaim, MetadataCache, ReplicationThrottles};
use crate::config::Config;
use crate::network::SenderIdentity;
use crate::platform::{FileSlice, Signal};
use crate::protocol::ErrorCode;
use crate::types::NodeId;

/// The most sessions that are kept for one follower. It has one for each of its fetchers, and leaves one
/// behind after each error.
const MAX_SESSIONS_PER_FOLLOWER: usize = 16;
/// A session that has had no request for this long is dropped when another is opened.
const SESSION_TIMEOUT: Duration = Duration::from_secs(60);
/// The most positions that may be queued in a session. A follower has one for each partition at most.
const MAX_QUEUED_POSITIONS: usize = 1 << 20;

/// The follower, its broker epoch, and the id that it gave the session.
type SessionKey = (NodeId, i64, u64);

/// The fetch sessions of all followers of this broker.
#[derive(Debug)]
pub struct FollowerSessions {
    metadata_cache: Arc<MetadataCache>,
    throttles: Arc<ReplicationThrottles>,
    is_high_watermark_urgent: bool,
    sessions: Mutex<BTreeMap<SessionKey, Arc<FollowerSession>>>,
}

impl FollowerSessions {
    pub fn new(
        config: &Config,
        metadata_cache: Arc<MetadataCache>,
        throttles: Arc<ReplicationThrottles>,
    ) -> Self {
        let is_high_watermark_urgent = config.broker.reads_from_followers();
        Self { metadata_cache, throttles, is_high_watermark_urgent, sessions: Mutex::default() }
    }

    /// Serves a poll or a report, and returns the response and the records that follow it. The caller must
    /// have checked that the client may act as a broker, and that it uses the inter-broker listener. Raising
    /// `stop_waiting` ends a poll early.
    pub async fn serve(
        &self,
        request: SessionFetch,
        sender: SenderIdentity,
        stop_waiting: &Signal,
    ) -> (Result<Vec<PositionResponse>, ErrorCode>, Vec<FileSlice>) {
        let poll = request.poll;
        let response = match (self.accept(request, sender), poll) {
            (Err(code), _) => return (Err(code), Vec::new()),
            (Ok(_), None) => PollResponse::default(),
            (Ok((session, follower)), Some(limits)) => {
                self.poll(&session, follower, limits, stop_waiting).await
            }
        };
        (Ok(response.partitions), response.records)
    }

    /// Records the progress that the request's positions show, and parks or queues each of them.
    fn accept(
        &self,
        request: SessionFetch,
        sender: SenderIdentity,
    ) -> Result<(Arc<FollowerSession>, FetchingReplica), ErrorCode> {
        let view = self.metadata_cache.view();
        let claim = FollowerClaim {
            node: sender.node,
            broker_epoch: request.broker_epoch,
            sender: Some(sender),
            is_on_inter_broker_listener: true,
        };
        let follower = FetchingReplica::verify(&claim, &view);
        if !follower.is_believed() {
            return Err(ErrorCode::StaleBrokerEpoch);
        }
        let now = Instant::now().into_std();
        let key = (sender.node, request.broker_epoch, request.session_id);
        if request.opens_session {
            self.open(key, now);
        }
        let session = self.sessions.lock().get(&key).cloned().ok_or(ErrorCode::FetchSessionIdNotFound)?;
        if request.positions.len().max(request.forgotten.len()) > MAX_PARTITIONS_PER_MESSAGE
            || session.queue_length() > MAX_QUEUED_POSITIONS
        {
            return Err(ErrorCode::InvalidRequest);
        }
        session.note_request(now);
        for (topic_id, index) in request.forgotten {
            if let Ok(partition) = view.leader_partition_by_id(topic_id, index) {
                partition.with_follower_in(&session, |follower| follower.set_link(None));
            }
        }
        for position in request.positions {
            match follower.check_progress(&view, &position.to_fetch_partition(0)) {
                Some((partition, progress)) => {
                    let link = Some(SessionLink::new(session.clone(), position));
                    partition.update_follower_fetch_state(position.current_leader_epoch, progress, link, now);
                }
                // The read finds out what is wrong with the position.
                None => session.enqueue(position, Priority::InSync),
            }
        }
        Ok((session, follower))
    }

    fn open(&self, key: SessionKey, now: std::time::Instant) {
        let mut sessions = self.sessions.lock();
        sessions
            .retain(|_, session| now.saturating_duration_since(session.last_request_at()) < SESSION_TIMEOUT);
        let of_follower = sessions.iter().filter(|(other, _)| other.0 == key.0);
        let mut by_age: Vec<_> =
            of_follower.map(|(key, session)| (session.last_request_at(), *key)).collect();
        by_age.sort();
        for (_, oldest) in by_age.iter().rev().skip(MAX_SESSIONS_PER_FOLLOWER - 1) {
            sessions.remove(oldest);
        }
        sessions.insert(key, FollowerSession::new(self.is_high_watermark_urgent, now));
    }

    /// Returns once there is a response to some position, or at the session's next refresh. Refreshes are
    /// `max_wait_ms` apart, so that a follower hears even the least urgent news within that time.
    async fn poll(
        &self,
        session: &Arc<FollowerSession>,
        follower: FetchingReplica,
        limits: PollLimits,
        stop_waiting: &Signal,
    ) -> PollResponse {
        let refresh_interval = Duration::from_millis(limits.max_wait_ms.max(0) as u64);
        loop {
            let view = self.metadata_cache.view();
            let to_refresh = session.run_timers(refresh_interval, Instant::now().into_std());
            for (topic_id, index) in to_refresh.iter().flatten() {
                if let Ok(partition) = view.leader_partition_by_id(*topic_id, *index) {
                    partition.with_follower_in(session, FollowerState::refresh);
                }
            }
            let reader = SessionReader { view: &view, throttles: &self.throttles, session, follower, limits };
            let response = reader.read().await;
            if !response.partitions.is_empty() || to_refresh.is_some() || stop_waiting.is_raised() {
                return response;
            }
            drop(view);
            tokio::select! {
                biased;
                () = session.queued.notified() => {}
                () = stop_waiting.raised() => {}
                () = tokio::time::sleep_until(Instant::from_std(session.next_timer(refresh_interval))) => {}
            }
        }
    }
}
