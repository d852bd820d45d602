//! A limit on how many of something a node holds, across several owners.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Meter;

/// A larger addition may fill only half of a limit on bytes, so that a few cannot crowd out all the ordinary ones.
const ORDINARY_BYTES: usize = 1 << 20;

/// One owner's part of the total. A clone is another owner, who holds nothing yet, and a drop gives its part back.
#[derive(Debug)]
pub struct Limit {
    shared: Arc<Shared>,
    held: usize,
}

#[derive(Debug)]
struct Shared {
    setting: &'static str,
    most: usize,
    total: AtomicUsize,
    meter: Arc<Meter>,
}

impl Limit {
    pub fn new(setting: &'static str, most: usize, meter: &Arc<Meter>) -> Self {
        Self {
            shared: Arc::new(Shared { setting, most, total: AtomicUsize::new(0), meter: meter.clone() }),
            held: 0,
        }
    }

    pub fn none() -> Self {
        Self::new("", usize::MAX, &Arc::new(Meter::new()))
    }

    /// Whether there is room for one more. If not, that is logged and counted.
    pub fn admits(&self, what: &str) -> bool {
        self.admits_more(1, what)
    }

    /// The same for `more`, which are bytes if that is what the limit counts. What adds nothing is always admitted.
    pub fn admits_more(&self, more: usize, what: &str) -> bool {
        self.admits_within(
            if more > ORDINARY_BYTES { self.shared.most / 2 } else { self.shared.most },
            more,
            what,
        )
    }

    /// The same for an addition that must leave half of the limit to others.
    pub fn admits_in_half(&self, more: usize, what: &str) -> bool {
        self.admits_within(self.shared.most / 2, more, what)
    }

    fn admits_within(&self, most: usize, more: usize, what: &str) -> bool {
        let Shared { setting, total, .. } = &*self.shared;
        let has_room = more == 0 || total.load(Ordering::Relaxed).saturating_add(more) <= most;
        if !has_room {
            self.refuse_for(setting, what);
        }
        has_room
    }

    /// Logs and counts a refusal that is due to `setting`.
    pub fn refuse_for(&self, setting: &'static str, what: &str) {
        self.shared.meter.refuse(setting, format_args!("{what}"));
    }

    /// Takes note that one thing of this owner's has gone from the size `before` to the size `after`.
    pub fn exchange(&mut self, before: usize, after: usize) {
        self.hold(self.held.saturating_sub(before) + after);
    }

    pub fn hold(&mut self, count: usize) {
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
        self.hold(0);
    }
}
