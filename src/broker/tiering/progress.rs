//! What a leader remembers of a tiered partition: how long its uploads have waited, and when to sweep it next.

use std::time::Duration;

use tokio::time::Instant;

use super::plan::Plan;
use crate::metadata::TieredLog;
use crate::types::{Id, LeaderEpoch, Offset};

/// After each sweep, the wait for the next grows by this factor, up to this many intervals. The early sweeps find what
/// a replaced leader has written late. The longest wait is a day by default.
const SWEEP_BACKOFF_FACTOR: u32 = 8;
const MAX_SWEEP_INTERVALS: u32 = 2880;

/// What a leader remembers of one partition from round to round.
#[derive(Debug, Clone)]
pub(super) struct Progress {
    pub leader_epoch: LeaderEpoch,
    pub is_tiered: bool,
    /// Whether a copier runs, which may be one of an earlier leader epoch.
    pub is_busy: bool,
    /// The base offset of the active segment, and since when it has had records that are not uploaded.
    active_since: Option<(Offset, Instant)>,
    /// An offset up to which uploads were due, and since when. It stays until the uploads have reached that offset.
    due_since: Option<(Offset, Instant)>,
    pub lag_bytes: u64,
    sweep_at: Instant,
    intervals_to_next_sweep: u32,
    /// The owners that could be deleted from at the last sweep.
    swept_owners: Vec<Id>,
}

impl Progress {
    pub fn new(leader_epoch: LeaderEpoch, is_tiered: bool, is_busy: bool) -> Self {
        Self {
            leader_epoch,
            is_tiered,
            is_busy,
            active_since: None,
            due_since: None,
            lag_bytes: 0,
            sweep_at: Instant::now(),
            intervals_to_next_sweep: 1,
            swept_owners: Vec::new(),
        }
    }

    /// How long the oldest segment that is due has waited for its upload.
    pub fn waited(&self) -> Duration {
        self.due_since.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// Notes that objects may have been left behind.
    pub fn sweep_soon(&mut self) {
        self.sweep_at = Instant::now();
        self.intervals_to_next_sweep = 1;
    }

    /// Returns whether a sweep is due, and if so schedules the next.
    pub fn begin_sweep(&mut self, deletable: &[Id], interval: Duration) -> bool {
        if self.swept_owners != deletable {
            self.swept_owners = deletable.to_vec();
            self.sweep_soon();
        }
        let is_due = Instant::now() >= self.sweep_at;
        if is_due {
            self.intervals_to_next_sweep =
                (self.intervals_to_next_sweep * SWEEP_BACKOFF_FACTOR).min(MAX_SWEEP_INTERVALS);
            self.sweep_at = Instant::now() + interval * self.intervals_to_next_sweep;
        }
        is_due
    }

    /// Takes over what `plan` shows. Returns how long the active segment has had records.
    pub fn note(&mut self, plan: &Plan, log: &TieredLog) -> Duration {
        let now = Instant::now();
        self.lag_bytes = plan.untiered.closed_bytes;
        self.due_since.take_if(|(offset, _)| *offset <= log.next_offset() || plan.due_until.is_none());
        self.due_since = self.due_since.or(plan.due_until.map(|offset| (offset, now)));
        let base_offset = plan.untiered.active_base_offset;
        self.active_since.take_if(|(offset, _)| *offset != base_offset);
        self.active_since =
            self.active_since.or(Some((base_offset, now))).filter(|_| plan.untiered.active_bytes > 0);
        self.active_since.map_or(Duration::ZERO, |(_, since)| now - since)
    }
}
