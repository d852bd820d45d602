//! A limit on how many of something a node holds, across several owners.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Meter;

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
        let Shared { setting, most, total, meter } = &*self.shared;
        let has_room = total.load(Ordering::Relaxed) < *most;
        if !has_room {
            meter.refuse(setting, format_args!("{what}"));
        }
        has_room
    }

    pub fn held(&self) -> usize {
        self.held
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
