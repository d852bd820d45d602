//! A node-wide limit on a count or on bytes, such as `max.groups`, that several owners share.
//!
//! Checking for room reserves nothing: an owner checks first and reports what it holds afterwards. Owners
//! that check at the same moment can therefore take the total slightly over the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Meter;

/// An addition larger than this is admitted only while the total stays within half of the limit, so that a
/// few large additions cannot crowd out all the ordinary ones.
const LARGE_ADDITION_BYTES: usize = 1 << 20;

/// One owner's share of a limited total. A clone is a new owner that holds nothing yet. Dropping an owner
/// subtracts its share from the total.
#[derive(Debug)]
pub struct Limit {
    shared: Arc<LimitState>,
    held: usize,
}

/// The state that all owners of one limit share.
#[derive(Debug)]
struct LimitState {
    /// The name of the setting, for the log and the refusal metric.
    setting: &'static str,
    max: usize,
    total: AtomicUsize,
    meter: Arc<Meter>,
}

impl Limit {
    pub fn new(setting: &'static str, max: usize, meter: &Arc<Meter>) -> Self {
        Self {
            shared: Arc::new(LimitState { setting, max, total: AtomicUsize::new(0), meter: meter.clone() }),
            held: 0,
        }
    }

    /// Returns a limit that admits everything.
    pub fn unlimited() -> Self {
        Self::new("", usize::MAX, &Arc::new(Meter::new()))
    }

    /// Whether there is room for one more. A refusal is counted and logged, with `what` as the description of
    /// the refused thing.
    pub fn admits_one(&self, what: &str) -> bool {
        self.admits_more(1, what)
    }

    /// Whether there is room for `amount` more, in the limit's own unit. An amount of 0 is always admitted,
    /// even when the total is over the limit. A refusal is counted and logged.
    pub fn admits_more(&self, amount: usize, what: &str) -> bool {
        self.admits_within(
            if amount > LARGE_ADDITION_BYTES { self.shared.max / 2 } else { self.shared.max },
            amount,
            what,
        )
    }

    /// Like [`Self::admits_more`], for an addition that must leave half of the limit free for others.
    pub fn admits_within_half(&self, amount: usize, what: &str) -> bool {
        self.admits_within(self.shared.max / 2, amount, what)
    }

    fn admits_within(&self, max: usize, amount: usize, what: &str) -> bool {
        let LimitState { setting, total, .. } = &*self.shared;
        let has_room = amount == 0 || total.load(Ordering::Relaxed).saturating_add(amount) <= max;
        if !has_room {
            self.record_refusal(setting, what);
        }
        has_room
    }

    /// Logs and counts a refusal that is due to `setting`.
    pub fn record_refusal(&self, setting: &'static str, what: &str) {
        self.shared.meter.record_refusal(setting, format_args!("{what}"));
    }

    /// Records that one of this owner's items has changed in size from `before` to `after`.
    pub fn record_resize(&mut self, before: usize, after: usize) {
        self.set_held(self.held.saturating_sub(before) + after);
    }

    /// Sets this owner's share to `count`, without checking the limit.
    pub fn set_held(&mut self, count: usize) {
        if count != self.held {
            self.shared.total.fetch_add(count.wrapping_sub(self.held), Ordering::Relaxed);
            self.held = count;
        }
    }
}

impl Clone for Limit {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), held: 0 }
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        self.set_held(0);
    }
}
