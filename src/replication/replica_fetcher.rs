//! A replica fetcher: the task that copies some of this broker's follower replicas from one leader, like
//! Kafka's `ReplicaFetcherThread`.
//!
//! It has one poll in flight, appends the records of the response, and sends the new positions with the next
//! poll. A partition that must wait for the disk steps out of that loop. When it comes back, a report brings
//! its position to the leader at once. [`session_wire`](super::session_wire) describes these requests.
//!
//! At cluster level 1 there is no session and no report. The leader then responds to every position of a
//! poll, so each poll names all partitions that are not busy.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::ReplicationThrottles;
use super::fetch_wire::{ReplicaPartitionResponse, TopicIdAndIndex};
use super::fetcher_assignment::{AssignmentChange, FetcherId};
use super::followed_partitions::{FollowedPartitions, INITIAL_BACKOFF, Turn, backoff};
use super::follower_disk_work::{DiskWork, LARGE_RECORDS_BYTES};
use super::leader_client::{FetchResult, LeaderClient};
use super::session_wire::{FetchPosition, MAX_PARTITIONS_PER_MESSAGE, PollLimits, SessionFetch};
use crate::config::{Config, is_internal_topic};

/// How long a throttled fetcher pauses when the throttle has too few bytes left.
const THROTTLED_BACKOFF: Duration = Duration::from_millis(100);
/// The longest that a poll is put off for partitions that have just stepped out. Without a session, it is
/// also how long a poll waits at the leader while some are out.
const DISK_WAIT: Duration = Duration::from_millis(20);
/// Syncs that take less than this are worth putting off a poll for.
const QUICK_SYNC: Duration = Duration::from_millis(5);
/// How many errors in a row there are before a warning is logged. A few are normal while the leader and the
/// follower have different metadata.
const WARN_AFTER_FAILURES: u16 = 10;
/// One warning in this time stands for all partitions, because they usually fail for the same reason.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

type RequestInFlight = Option<BoxFuture<'static, FetchResult>>;

pub(super) struct ReplicaFetcher {
    id: FetcherId,
    client: Arc<LeaderClient>,
    config: Arc<Config>,
    throttles: Arc<ReplicationThrottles>,
    partitions: FollowedPartitions,
    disk_work: DiskWork,
    poll: RequestInFlight,
    report: RequestInFlight,
    /// The fetcher's serial number in the upper half, and the number of its failed requests in the lower.
    session_id: u64,
    is_session_open: bool,
    /// How many requests have failed since a poll last succeeded.
    failures: u16,
    /// No request is sent before this time.
    retry_at: Instant,
    /// When a partition last stepped out while a response was processed.
    disk_work_started_at: Instant,
    /// Whether all partitions that last stepped out were back within [`QUICK_SYNC`].
    is_disk_quick: bool,
    warned_at: Option<Instant>,
}

impl ReplicaFetcher {
    /// `serial` tells this fetcher's sessions from those of the process's other fetchers.
    pub fn new(
        id: FetcherId,
        serial: u32,
        client: LeaderClient,
        config: Arc<Config>,
        throttles: Arc<ReplicationThrottles>,
    ) -> Self {
        Self {
            id,
            client: Arc::new(client),
            config,
            throttles,
            partitions: FollowedPartitions::default(),
            disk_work: DiskWork::new(),
            poll: None,
            report: None,
            session_id: u64::from(serial) << 32,
            is_session_open: false,
            failures: 0,
            retry_at: Instant::now(),
            disk_work_started_at: Instant::now(),
            is_disk_quick: false,
            warned_at: None,
        }
    }

    /// Fetches until the sender of `changes` is dropped.
    pub async fn run(mut self, mut changes: mpsc::UnboundedReceiver<AssignmentChange>) {
        loop {
            let wake_at = self.send_requests(Instant::now());
            tokio::select! {
                biased;
                change = changes.recv() => match change {
                    Some(change) => self.reassign(change),
                    None => return,
                },
                finished = self.disk_work.finished() => {
                    for work in finished {
                        self.end_turn(work.turn, work.outcome);
                    }
                    self.is_disk_quick = self.disk_work.count() == 0 && self.disk_work_started_at.elapsed() < QUICK_SYNC;
                }
                result = completion(&mut self.report) => match result {
                    Ok(_) => self.is_session_open = true,
                    Err(reason) => self.start_again(&reason),
                },
                result = completion(&mut self.poll) => match result {
                    Ok(responses) => self.process_responses(responses),
                    Err(reason) => self.start_again(&reason),
                },
                () = sleep_until(wake_at) => {}
            }
        }
    }

    fn reassign(&mut self, change: AssignmentChange) {
        self.partitions.reassign(change);
        // Without a session, only a new poll can name the new partitions. A throttled poll is left to finish,
        // because the leader may have counted its response against the throttle already.
        if !self.client.route.uses_session && self.id.throttle_rate.is_none() && self.poll.take().is_some() {
            self.partitions.start_again();
        }
    }

    /// Gives up the session after a request has failed. It is not known which positions the leader still has.
    fn start_again(&mut self, reason: &str) {
        self.poll = None;
        self.report = None;
        self.session_id += 1;
        if std::mem::take(&mut self.is_session_open) || !self.client.route.uses_session {
            self.partitions.start_again();
        }
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Instant::now() + backoff(self.failures, self.config.broker.replica_fetch_backoff);
        if self.failures == WARN_AFTER_FAILURES
            && let Some(partition) = self.partitions.first()
        {
            tracing::warn!("cannot follow the leader of {}: {reason}", partition.name);
        }
    }

    /// Starts whichever requests are due. Returns when to call this again if nothing else happens.
    fn send_requests(&mut self, now: Instant) -> Option<Instant> {
        if now < self.retry_at {
            return Some(self.retry_at);
        }
        let uses_session = self.client.route.uses_session;
        if uses_session && !self.is_session_open {
            if self.report.is_none() {
                self.report = Some(self.session_request(None, Vec::new(), Vec::new()));
            }
            return None;
        }
        self.partitions.end_pauses(now);
        let mut poll_at = None;
        if self.poll.is_none() && !self.disk_work.is_full() {
            match self.allowance(now) {
                Ok(max_bytes) => self.send_poll(max_bytes, now),
                Err(retry_at) => poll_at = Some(retry_at),
            }
        }
        if uses_session && self.report.is_none() {
            let positions = self.take_positions(MAX_PARTITIONS_PER_MESSAGE, now);
            let forgotten = self.partitions.take_forgotten(MAX_PARTITIONS_PER_MESSAGE);
            if !positions.is_empty() || !forgotten.is_empty() {
                self.report = Some(self.session_request(None, positions, forgotten));
            }
        }
        poll_at.into_iter().chain(self.partitions.next_pause_end()).min()
    }

    /// The most bytes that a poll may ask for now, or else the time at which to try again.
    fn allowance(&self, now: Instant) -> Result<i32, Instant> {
        // Without a session, only a poll can bring a partition back. With one, a poll that waits for quick
        // syncs saves a report, and the records that it would have fetched meanwhile could not have been
        // synced yet.
        let waits_for_disk =
            !self.client.route.uses_session || (self.id.syncs_before_fetch && self.is_disk_quick);
        let awaited_until = self.disk_work_started_at + DISK_WAIT;
        if waits_for_disk && self.disk_work.count() > 0 && now < awaited_until {
            return Err(awaited_until);
        }
        let max_bytes = self.config.broker.replica_fetch_response_max_bytes;
        let Some(rate) = self.id.throttle_rate else { return Ok(max_bytes) };
        let allowance = self.throttles.follower.allowance(rate, now.into_std());
        if allowance as u64 <= rate / 50 {
            return Err(now + THROTTLED_BACKOFF);
        }
        // Take only half of what is allowed, so that a second poll follows at once. A follower joins the ISR
        // by fetching from the high watermark, and after a pause it would be behind again.
        Ok(allowance.div_ceil(2).min(max_bytes as usize) as i32)
    }

    fn send_poll(&mut self, max_bytes: i32, now: Instant) {
        let fetch_wait = self.config.broker.replica_fetch_wait;
        let partition_max_bytes = self.config.broker.replica_fetch_max_bytes;
        let limits_for = |max_wait: Duration| PollLimits {
            max_wait_ms: max_wait.as_millis().max(1) as i32,
            max_bytes,
            partition_max_bytes,
        };
        if self.client.route.uses_session {
            let positions = self.take_positions(MAX_PARTITIONS_PER_MESSAGE, now);
            let forgotten = self.partitions.take_forgotten(MAX_PARTITIONS_PER_MESSAGE);
            self.poll = Some(self.session_request(Some(limits_for(fetch_wait)), positions, forgotten));
            return;
        }
        let positions = self.take_positions(usize::MAX, now);
        // Without a session, a leader forgets each partition that a poll does not name.
        self.partitions.take_forgotten(usize::MAX);
        if !positions.is_empty() {
            // The partitions that are busy can be fetched again only when this poll has ended.
            let pause = self.partitions.next_pause_end().map(|end| end.saturating_duration_since(now));
            let disk_wait = (self.disk_work.count() > 0).then_some(DISK_WAIT);
            let limits = limits_for(pause.into_iter().chain(disk_wait).fold(fetch_wait, Duration::min));
            let is_throttled = self.id.throttle_rate.is_some();
            self.poll =
                Some(self.client.clone().fetch_without_session(limits, positions, is_throttled).boxed());
        }
    }

    fn session_request(
        &self,
        poll: Option<PollLimits>,
        positions: Vec<FetchPosition>,
        forgotten: Vec<TopicIdAndIndex>,
    ) -> BoxFuture<'static, FetchResult> {
        let request = SessionFetch {
            broker_epoch: self.client.route.broker_epoch,
            session_id: self.session_id,
            opens_session: !self.is_session_open,
            poll,
            forgotten,
            positions,
        };
        self.client.clone().fetch_in_session(request).boxed()
    }

    /// The positions of up to `limit` partitions that are due. The caller must send them.
    fn take_positions(&mut self, limit: usize, now: Instant) -> Vec<FetchPosition> {
        let retry_at = now + self.config.broker.replica_fetch_wait;
        let must_sync = self.id.syncs_before_fetch;
        let mut positions = Vec::new();
        while positions.len() < limit {
            let Some((turn, partition, leader_epoch)) = self.partitions.take_due() else { break };
            // The internal topics may use the disk's reserve, so that offsets and transactions still commit.
            if partition.log_dir().gate.is_full() && !is_internal_topic(&partition.name.topic) {
                self.partitions.pause_and_forget(turn, retry_at);
                continue;
            }
            match partition.fetch_position(leader_epoch, turn.ticket, must_sync) {
                Ok(Some(position)) => {
                    self.partitions.mark_sent(turn, position.fetch_offset);
                    positions.push(position);
                }
                Ok(None) => self.disk_work.await_position(turn, partition, must_sync),
                Err(_) => self.partitions.pause_and_forget(turn, retry_at),
            }
        }
        positions
    }

    /// Hands each partition its part of a poll's response.
    fn process_responses(&mut self, responses: Vec<(Turn, ReplicaPartitionResponse)>) {
        self.failures = 0;
        let now = Instant::now();
        let busy_before = self.disk_work.count();
        for (turn, response) in responses {
            if self.id.throttle_rate.is_some() {
                self.throttles.follower.spend(response.records.len());
            }
            self.process_response(turn, response, now);
        }
        if self.disk_work.count() > busy_before {
            self.disk_work_started_at = Instant::now();
        }
    }

    fn process_response(&mut self, turn: Turn, mut response: ReplicaPartitionResponse, now: Instant) {
        let Some((partition, mut sent)) = self.partitions.take_sent(turn) else { return };
        let bytes = response.records.len();
        if bytes > 0 {
            // The position may have been sent long before the disk filled up.
            if partition.log_dir().gate.is_full() && !is_internal_topic(&partition.name.topic) {
                return self.partitions.pause_and_forget(turn, now + self.config.broker.replica_fetch_wait);
            }
            // These records are appended even if the gate refuses them. The call counts them against the free
            // space, so that the gate is closed for the next response.
            partition.log_dir().gate.admit(bytes);
        }
        if bytes >= LARGE_RECORDS_BYTES {
            return self.disk_work.process_response(turn, partition, sent, response);
        }
        let may_bring_nothing = bytes == 0 && self.client.route.uses_session;
        let offsets_before = may_bring_nothing.then(|| partition.offsets().ok());
        match partition.try_process_fetch_response(&mut sent, &mut response) {
            None => self.disk_work.process_response(turn, partition, sent, response),
            // The leader might respond to the same position at once again, and that must not make a busy
            // loop.
            Some(Ok(())) if offsets_before.is_some_and(|before| before == partition.offsets().ok()) => {
                self.partitions.pause(turn, now + INITIAL_BACKOFF)
            }
            Some(outcome) => self.end_turn(turn, outcome.map_err(|error| error.to_string())),
        }
    }

    /// Makes a partition due again, or has it wait for its sync or back off first.
    fn end_turn(&mut self, turn: Turn, outcome: Result<(), String>) {
        let Some(partition) = self.partitions.get(turn).cloned() else { return };
        let is_unsynced = || partition.offsets().is_ok_and(|it| it.synced_offset < it.log_end_offset);
        match outcome {
            Ok(()) if self.id.syncs_before_fetch && is_unsynced() => {
                self.disk_work.await_position(turn, partition, true)
            }
            Ok(()) => self.partitions.succeed(turn),
            Err(reason) => {
                let now = Instant::now();
                let failures = self.partitions.fail(turn, self.config.broker.replica_fetch_backoff, now);
                if failures == WARN_AFTER_FAILURES
                    && self.warned_at.is_none_or(|at| now > at + WARNING_INTERVAL)
                {
                    self.warned_at = Some(now);
                    tracing::warn!("cannot follow the leader of {}: {reason}", partition.name);
                }
            }
        }
    }
}

/// Waits for a request and empties its slot. Never returns if there is none. It may be cancelled.
async fn completion(slot: &mut RequestInFlight) -> FetchResult {
    let Some(request) = slot.as_mut() else { return std::future::pending().await };
    let result = request.await;
    *slot = None;
    result
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
