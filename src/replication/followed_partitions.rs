//! Keeps track of where each of a fetcher's partitions stands. It does no I/O, and is given the time.
//!
//! A partition goes round in *turns*. It is due, its position is sent, the response comes, and it may then be
//! busy for a while, to wait for the disk or after an error. Each turn has a ticket. Whatever names an
//! earlier ticket is ignored, such as a response to a position from before a change of the leader epoch.
//!
//! Only [`FollowedPartitions::start_again`] visits all partitions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Partition;
use super::fetch_wire::TopicIdAndIndex;
use super::fetcher_assignment::AssignmentChange;
use super::follower::SentPosition;
use crate::types::{LeaderEpoch, Offset};

/// The pause after a first error. Each further error in a row doubles it, up to `replica.fetch.backoff.ms`.
pub(super) const INITIAL_BACKOFF: Duration = Duration::from_millis(10);

/// One turn of one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub partition: TopicIdAndIndex,
    pub ticket: u64,
}

/// The partitions of one fetcher.
#[derive(Debug, Default)]
pub(super) struct FollowedPartitions {
    partitions: BTreeMap<TopicIdAndIndex, FollowedPartition>,
    /// The turns whose positions are to be sent, in that order.
    due: VecDeque<Turn>,
    /// The turns that end at a given time.
    paused: BTreeSet<(Instant, Turn)>,
    /// The partitions of which the leader is yet to hear that they are no longer fetched.
    forgotten: VecDeque<TopicIdAndIndex>,
    last_ticket: u64,
}

#[derive(Debug)]
struct FollowedPartition {
    partition: Arc<Partition>,
    leader_epoch: LeaderEpoch,
    ticket: u64,
    stage: Stage,
    /// How many turns in a row have ended in an error.
    failures: u16,
    /// Whether the leader has been sent a position, and has not been told since to forget the partition.
    is_known_to_leader: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Due,
    /// The position with this fetch offset awaits its response.
    Sent(Offset),
    /// The partition waits for the disk or backs off, or its response is being processed.
    Busy,
}

/// The pause after `failures` errors in a row.
pub(super) fn backoff(failures: u16, max_backoff: Duration) -> Duration {
    max_backoff.max(INITIAL_BACKOFF).min(INITIAL_BACKOFF * (1_u32 << failures.min(16)) / 2)
}

impl FollowedPartitions {
    pub fn reassign(&mut self, change: AssignmentChange) {
        for key in change.removed {
            if self.partitions.remove(&key).is_some_and(|followed| followed.is_known_to_leader) {
                self.forgotten.push_back(key);
            }
        }
        for (partition, leader_epoch) in change.added {
            let key = (partition.topic_id, partition.name.partition);
            self.last_ticket += 1;
            let followed = FollowedPartition {
                partition,
                leader_epoch,
                ticket: self.last_ticket,
                stage: Stage::Due,
                failures: 0,
                is_known_to_leader: false,
            };
            self.partitions.insert(key, followed);
            self.due.push_back(Turn { partition: key, ticket: self.last_ticket });
        }
        for key in change.moved {
            let Some(followed) = self.partitions.get(&key) else { continue };
            let turn = Turn { partition: key, ticket: followed.ticket };
            // In any other stage, the partition's next position is yet to be taken.
            if self.take_sent(turn).is_some() {
                self.begin_next_turn(turn);
            }
        }
    }

    /// Makes every position due again that has been sent, because its response may never come.
    pub fn start_again(&mut self) {
        self.due = VecDeque::new();
        self.forgotten = VecDeque::new();
        for (key, followed) in &mut self.partitions {
            if followed.stage != Stage::Busy {
                self.last_ticket += 1;
                followed.ticket = self.last_ticket;
                followed.stage = Stage::Due;
                self.due.push_back(Turn { partition: *key, ticket: self.last_ticket });
            }
        }
    }

    /// Any one of the partitions, to name in a warning.
    pub fn first(&self) -> Option<&Arc<Partition>> {
        self.partitions.values().next().map(|followed| &followed.partition)
    }

    /// The partition whose turn this is, unless the turn is over.
    pub fn get(&mut self, turn: Turn) -> Option<&Arc<Partition>> {
        self.current(turn).map(|followed| &followed.partition)
    }

    fn current(&mut self, turn: Turn) -> Option<&mut FollowedPartition> {
        self.partitions.get_mut(&turn.partition).filter(|followed| followed.ticket == turn.ticket)
    }

    /// Takes the next partition that is due. It is busy until the caller marks it as sent or ends its turn.
    pub fn take_due(&mut self) -> Option<(Turn, Arc<Partition>, LeaderEpoch)> {
        while let Some(turn) = self.due.pop_front() {
            if let Some(followed) = self.current(turn) {
                debug_assert_eq!(followed.stage, Stage::Due, "{} is due twice", followed.partition.name);
                followed.stage = Stage::Busy;
                return Some((turn, followed.partition.clone(), followed.leader_epoch));
            }
        }
        // A new session makes all partitions due at once. Do not keep that much memory.
        self.due.shrink_to(1024);
        None
    }

    /// Takes up to `limit` of the partitions that the leader is to forget.
    pub fn take_forgotten(&mut self, limit: usize) -> Vec<TopicIdAndIndex> {
        let count = limit.min(self.forgotten.len());
        let taken = self.forgotten.drain(..count).collect();
        self.forgotten.shrink_to(2 * self.forgotten.len());
        taken
    }

    pub fn mark_sent(&mut self, turn: Turn, fetch_offset: Offset) {
        if let Some(followed) = self.current(turn) {
            followed.stage = Stage::Sent(fetch_offset);
            followed.is_known_to_leader = true;
        }
    }

    /// Takes the partition that a response is for, unless the response is outdated. The partition is busy
    /// until the caller ends its turn.
    pub fn take_sent(&mut self, turn: Turn) -> Option<(Arc<Partition>, SentPosition)> {
        let followed = self.current(turn)?;
        let Stage::Sent(fetch_offset) = followed.stage else { return None };
        followed.stage = Stage::Busy;
        Some((followed.partition.clone(), SentPosition { leader_epoch: followed.leader_epoch, fetch_offset }))
    }

    /// Ends a turn that went well. The partition is due again.
    pub fn succeed(&mut self, turn: Turn) {
        if let Some(followed) = self.current(turn) {
            followed.failures = 0;
            self.begin_next_turn(turn);
        }
    }

    /// Pauses a partition after an error. Returns how many of its turns in a row have failed.
    pub fn fail(&mut self, turn: Turn, max_backoff: Duration, now: Instant) -> u16 {
        let Some(followed) = self.current(turn) else { return 0 };
        followed.failures = followed.failures.saturating_add(1);
        let failures = followed.failures;
        self.pause(turn, now + backoff(failures, max_backoff));
        failures
    }

    /// Keeps a partition busy until `until`.
    pub fn pause(&mut self, turn: Turn, until: Instant) {
        self.paused.insert((until, turn));
    }

    /// Pauses a partition that cannot take records, and has the leader forget it. The requests of the session
    /// then no longer pass for fetches of this partition.
    pub fn pause_and_forget(&mut self, turn: Turn, until: Instant) {
        if self.current(turn).is_some_and(|followed| std::mem::take(&mut followed.is_known_to_leader)) {
            self.forgotten.push_back(turn.partition);
        }
        self.pause(turn, until);
    }

    /// Makes the partitions due whose pauses have ended.
    pub fn end_pauses(&mut self, now: Instant) {
        while let Some((_, turn)) = self.paused.first().copied().filter(|(until, _)| *until <= now) {
            self.paused.pop_first();
            self.begin_next_turn(turn);
        }
    }

    pub fn next_pause_end(&self) -> Option<Instant> {
        self.paused.first().map(|(until, _)| *until)
    }

    fn begin_next_turn(&mut self, ended: Turn) {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        if let Some(followed) = self.current(ended) {
            debug_assert_eq!(followed.stage, Stage::Busy, "{} ends a turn twice", followed.partition.name);
            followed.ticket = ticket;
            followed.stage = Stage::Due;
            self.due.push_back(Turn { ticket, ..ended });
        }
    }
}
