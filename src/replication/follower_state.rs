//! The leader's record of one follower of one partition, like Kafka's `Replica`: how far the follower has
//! come, when it last caught up or was heard from, and for how long it has made no progress.
//!
//! A follower in a fetch session says nothing about a partition that does not change. For such a partition,
//! each request in the session stands for a fetch from the same position.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::follower_session::{FollowerSession, Priority, SessionLink};
use crate::storage::LogOffsets;
use crate::types::{NodeId, Offset};

/// What one fetch tells the leader about a follower.
#[derive(Debug, Clone, Copy)]
pub(super) struct FollowerProgress {
    pub node: NodeId,
    pub broker_epoch: i64,
    /// Whether the follower's broker is unfenced under `broker_epoch`. A fenced broker may not join the ISR.
    pub is_unfenced: bool,
    /// The follower's log start offset.
    pub log_start_offset: Offset,
    /// The follower's log end offset, which is the offset that it fetches from.
    pub log_end_offset: Offset,
}

/// One follower, in one leader epoch.
#[derive(Debug)]
pub(super) struct FollowerState {
    pub node: NodeId,
    /// `None` until the follower has fetched in this leader epoch.
    last_fetch: Option<LastFetch>,
    /// The latest time at which the leader had no record that the follower now lacks. It is reset to the
    /// present when the leader first learns of the follower, and when the follower joins the ISR. It is not
    /// kept up while a position is parked: see [`Self::caught_up_at`].
    last_caught_up_at: Instant,
    /// `None` unless the follower fetches this partition in a session.
    link: Option<SessionLink>,
    /// Since when the follower has lacked records without making any progress.
    pub waiting_since: Option<Instant>,
    /// Whether the follower was found to be stalled, and has made no progress since.
    pub is_stalled: bool,
}

/// A follower's latest fetch.
#[derive(Debug, Clone, Copy)]
struct LastFetch {
    progress: FollowerProgress,
    received_at: Instant,
    /// The leader's log end offset at `received_at`.
    leader_log_end_offset: Offset,
}

impl FollowerState {
    pub fn new(node: NodeId, now: Instant) -> Self {
        Self {
            node,
            last_fetch: None,
            last_caught_up_at: now,
            link: None,
            waiting_since: None,
            is_stalled: false,
        }
    }

    /// A follower joins the ISR at the high watermark. This gives it the whole of `replica.lag.time.max.ms`
    /// to reach the log end offset.
    pub fn note_joined_isr(&mut self, now: Instant) {
        self.last_caught_up_at = now;
        self.waiting_since = None;
    }

    /// What the latest fetch showed. `None` if the follower has not fetched in this leader epoch.
    pub fn progress(&self) -> Option<FollowerProgress> {
        self.last_fetch.map(|fetch| fetch.progress)
    }

    /// When the follower last fetched, by sending a position or through any request of its session. `None` if it has not fetched in this
    /// leader epoch.
    pub fn heard_at(&self) -> Option<Instant> {
        let received_at = self.last_fetch?.received_at;
        Some(self.link.as_ref().map_or(received_at, |link| received_at.max(link.session.last_request_at())))
    }

    /// The latest time at which the leader had no record that the follower now lacks.
    pub fn caught_up_at(&self) -> Instant {
        match (&self.link, self.last_fetch) {
            (Some(link), Some(fetch))
                if link.is_parked() && fetch.progress.log_end_offset >= fetch.leader_log_end_offset =>
            {
                self.last_caught_up_at.max(link.session.last_request_at())
            }
            _ => self.last_caught_up_at,
        }
    }

    /// If `progress` differs from the latest fetch, ends the follower's wait and returns how long it has
    /// lasted. Call this before [`Self::record_fetch`].
    pub fn end_wait(&mut self, progress: FollowerProgress, now: Instant) -> Option<Duration> {
        let extent = |progress: FollowerProgress| (progress.log_start_offset, progress.log_end_offset);
        if self.progress().map(extent) == Some(extent(progress)) {
            return None;
        }
        self.is_stalled = false;
        Some(self.waiting_since.take().map_or(Duration::ZERO, |since| now.saturating_duration_since(since)))
    }

    pub fn record_fetch(&mut self, progress: FollowerProgress, leader_log_end_offset: Offset, now: Instant) {
        let fetch = LastFetch { progress, received_at: now, leader_log_end_offset };
        match self.last_fetch.replace(fetch) {
            _ if progress.log_end_offset >= leader_log_end_offset => self.last_caught_up_at = now,
            // Under steady writes a follower never fetches from the log end offset. If it has all that the
            // leader had at its previous fetch, it counts as caught up at the time of that fetch.
            Some(previous) if progress.log_end_offset >= previous.leader_log_end_offset => {
                self.last_caught_up_at = self.last_caught_up_at.max(previous.received_at)
            }
            _ => {}
        }
    }

    /// Replaces the link to the follower's session. A position that was parked in the old link gets its
    /// response. So if a late request displaces a newer position, the follower sends that one again.
    pub fn set_link(&mut self, link: Option<SessionLink>) {
        self.last_caught_up_at = self.caught_up_at();
        self.link = link;
    }

    pub fn is_in_session(&self, session: &Arc<FollowerSession>) -> bool {
        self.link.as_ref().is_some_and(|link| Arc::ptr_eq(&link.session, session))
    }

    /// Takes note of the leader's offsets, which may start the follower's wait or make its position due.
    /// `is_in_isr` refers to the maximal ISR.
    pub fn note_leader_offsets(
        &mut self,
        offsets: LogOffsets,
        is_in_isr: bool,
        now: impl FnOnce() -> Instant,
    ) {
        let follower_offset = self.progress().map_or(offsets.high_watermark, |it| it.log_end_offset);
        let lag = offsets.log_end_offset - follower_offset;
        self.waiting_since = (lag > 0).then(|| self.waiting_since.unwrap_or_else(now));
        if self.link.as_mut().is_some_and(|link| link.note_leader_offsets(offsets, is_in_isr)) {
            self.unpark(if is_in_isr { Priority::InSync } else { Priority::CatchingUp(lag) });
        }
    }

    /// Has the parked position responded to, if it waits for its session's refresh.
    pub fn refresh(&mut self) {
        if self.link.as_ref().is_some_and(SessionLink::awaits_refresh) {
            // Records may arrive while the position is queued, and a commit may then wait for it.
            self.unpark(Priority::InSync);
        }
    }

    fn unpark(&mut self, priority: Priority) {
        self.last_caught_up_at = self.caught_up_at();
        if let Some(link) = &mut self.link {
            link.unpark(priority);
        }
    }
}
