//! The leader's side of one follower's fetch session: the queue of positions that are due a response.
//!
//! A position for which the leader has no news is not here. It is *parked* in its partition, in a
//! [`SessionLink`], and the partition moves it to the queue when it changes. So a session does no work and
//! has no memory for an idle partition. No position is ever lost: a link that is dropped queues its position,
//! and the read then finds the reason.
//!
//! Partitions call a session while they hold their own lock, so a session never locks a partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::fetch_wire::TopicIdAndIndex;
use super::session_wire::FetchPosition;
use crate::storage::LogOffsets;

/// How many partitions of one session and one [`Priority`] class may be read from the disk ahead of being
/// sent. With many more, their pages could be evicted again before the follower takes them.
const COLD_READS: usize = 8;
/// How long a position is set aside when the leader's throttle has no bytes left for it.
const THROTTLED_BACKOFF: Duration = Duration::from_millis(100);

/// One fetcher's session on its leader.
#[derive(Debug)]
pub(super) struct FollowerSession {
    /// Whether consumers read from followers, so that a follower must hear of a new high watermark at once.
    is_high_watermark_urgent: bool,
    in_sync_cold_reads: Arc<Semaphore>,
    catching_up_cold_reads: Arc<Semaphore>,
    state: Mutex<SessionState>,
    /// Notified when a position is queued.
    pub queued: Notify,
}

#[derive(Debug)]
struct SessionState {
    /// The one sign of life for all parked positions.
    last_request_at: Instant,
    /// The queue, by priority and then by order of arrival.
    ready: BTreeMap<(Priority, u64), ReadyPosition>,
    arrivals: u64,
    /// Flips with each response, and says whether a partition that is catching up goes first in it.
    is_turn_of_catching_up: bool,
    /// The partitions whose parked positions have news that can wait for the next refresh.
    to_refresh: BTreeSet<TopicIdAndIndex>,
    refreshed_at: Instant,
    /// The positions that the leader's throttle holds back, and until when.
    throttled: Option<(Instant, Vec<ReadyPosition>)>,
}

/// Which position is served first. Commits wait for the followers in the ISR, so those come first. The others
/// are served by how many offsets they lack, so that they join the ISR one after another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    InSync,
    CatchingUp(i64),
}

/// A position that is due a response.
#[derive(Debug)]
pub(super) struct ReadyPosition {
    pub position: FetchPosition,
    place: (Priority, u64),
    /// Set once the records have been read into the page cache for this position.
    pub cold_read: Option<OwnedSemaphorePermit>,
}

impl FollowerSession {
    pub fn new(is_high_watermark_urgent: bool, now: Instant) -> Arc<Self> {
        Arc::new(Self {
            is_high_watermark_urgent,
            in_sync_cold_reads: Arc::new(Semaphore::new(COLD_READS)),
            catching_up_cold_reads: Arc::new(Semaphore::new(COLD_READS)),
            state: Mutex::new(SessionState {
                last_request_at: now,
                ready: BTreeMap::new(),
                arrivals: 0,
                is_turn_of_catching_up: false,
                to_refresh: BTreeSet::new(),
                refreshed_at: now,
                throttled: None,
            }),
            queued: Notify::new(),
        })
    }

    pub fn note_request(&self, now: Instant) {
        self.state.lock().last_request_at = now;
    }

    pub fn last_request_at(&self) -> Instant {
        self.state.lock().last_request_at
    }

    /// How many positions wait for their turn or for the throttle.
    pub fn queue_length(&self) -> usize {
        let state = self.state.lock();
        state.ready.len() + state.throttled.as_ref().map_or(0, |(_, positions)| positions.len())
    }

    /// Queues `position` behind the others of its priority.
    pub fn enqueue(&self, position: FetchPosition, priority: Priority) {
        let mut state = self.state.lock();
        state.arrivals += 1;
        let place = (priority, state.arrivals);
        state.ready.insert(place, ReadyPosition { position, place, cold_read: None });
        drop(state);
        self.queued.notify_one();
    }

    /// Returns a position to the place in the queue from which it was taken.
    pub fn put_back(&self, ready: ReadyPosition) {
        self.state.lock().ready.insert(ready.place, ready);
        self.queued.notify_one();
    }

    /// Takes the next position from the queue. Every second response starts with a partition that is catching
    /// up, because the partitions in the ISR could otherwise fill all responses.
    pub fn take_ready(&self, starts_response: bool) -> Option<ReadyPosition> {
        let mut state = self.state.lock();
        state.is_turn_of_catching_up ^= starts_response;
        if starts_response && state.is_turn_of_catching_up {
            let first_catching_up = (Priority::CatchingUp(i64::MIN), 0);
            let place = state.ready.range(first_catching_up..).next().map(|(place, _)| *place);
            if let Some(place) = place {
                return state.ready.remove(&place);
            }
        }
        state.ready.pop_first().map(|(_, ready)| ready)
    }

    /// The permits of which a read from the disk for `ready` must hold one.
    pub fn cold_read_permits(&self, ready: &ReadyPosition) -> Arc<Semaphore> {
        match ready.place.0 {
            Priority::InSync => self.in_sync_cold_reads.clone(),
            Priority::CatchingUp(_) => self.catching_up_cold_reads.clone(),
        }
    }

    /// Keeps a position out of the queue for a moment, because the leader's throttle is used up.
    pub fn hold_back(&self, ready: ReadyPosition, now: Instant) {
        let mut state = self.state.lock();
        let (_, positions) = state.throttled.get_or_insert_with(|| (now + THROTTLED_BACKOFF, Vec::new()));
        positions.push(ReadyPosition { cold_read: None, ..ready });
    }

    /// Queues the throttled positions again if their time has come. Once in each `refresh_interval`, it also
    /// returns the partitions whose positions are to be taken out of parking.
    pub fn run_timers(&self, refresh_interval: Duration, now: Instant) -> Option<BTreeSet<TopicIdAndIndex>> {
        let mut state = self.state.lock();
        if let Some((_, positions)) = state.throttled.take_if(|(until, _)| *until <= now) {
            state.ready.extend(positions.into_iter().map(|ready| (ready.place, ready)));
        }
        if now < state.refreshed_at + refresh_interval {
            return None;
        }
        state.refreshed_at = now;
        Some(std::mem::take(&mut state.to_refresh))
    }

    /// When [`Self::run_timers`] next has something to do.
    pub fn next_timer(&self, refresh_interval: Duration) -> Instant {
        let state = self.state.lock();
        let refresh_at = state.refreshed_at + refresh_interval;
        state.throttled.as_ref().map_or(refresh_at, |(until, _)| refresh_at.min(*until))
    }
}

/// A partition's tie to the session in which one follower fetches it.
#[derive(Debug)]
pub(super) struct SessionLink {
    pub session: Arc<FollowerSession>,
    /// The follower's position, for as long as it is not due a response.
    parked: Option<FetchPosition>,
    /// Whether the session has this partition on its list for the next refresh.
    awaits_refresh: bool,
}

impl SessionLink {
    pub fn new(session: Arc<FollowerSession>, position: FetchPosition) -> Self {
        Self { session, parked: Some(position), awaits_refresh: false }
    }

    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    pub fn awaits_refresh(&self) -> bool {
        self.awaits_refresh
    }

    /// Whether the parked position must get its response now. If it has only news that can wait, the
    /// partition is listed for the session's next refresh.
    ///
    /// A follower outside the ISR is always listed. The position that it then sends is its next chance to
    /// join, whatever has kept it out.
    pub fn note_leader_offsets(&mut self, offsets: LogOffsets, is_in_isr: bool) -> bool {
        let Some(position) = self.parked else { return false };
        let lacks_high_watermark = position.high_watermark < offsets.high_watermark;
        let is_due = position.fetch_offset < offsets.log_end_offset
            || position.log_start_offset < offsets.local_log_start_offset
            || (lacks_high_watermark && self.session.is_high_watermark_urgent);
        if !is_due && !self.awaits_refresh && (lacks_high_watermark || !is_in_isr) {
            self.awaits_refresh = true;
            self.session.state.lock().to_refresh.insert((position.topic_id, position.index));
        }
        is_due
    }

    /// Moves the position, if it is still parked, to the session's queue.
    pub fn unpark(&mut self, priority: Priority) {
        if let Some(position) = self.parked.take() {
            self.session.enqueue(position, priority);
        }
    }
}

impl Drop for SessionLink {
    fn drop(&mut self) {
        self.unpark(Priority::InSync);
    }
}
