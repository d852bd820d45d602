//! A shard's timers: at most one for each group id or transactional id.
//!
//! A timer only ever moves earlier. So postponing a deadline, as every heartbeat does, costs nothing here.
//! The timer fires at the old time, and its owner finds that nothing is due and sets the timer again.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

/// The time at which each id must next be looked at.
#[derive(Debug, Default)]
pub struct ShardTimers {
    by_time: BTreeSet<(Instant, String)>,
    by_id: HashMap<String, Instant>,
}

impl ShardTimers {
    /// Sets the id's timer to `deadline`, unless it is already set to that time or an earlier one.
    pub fn schedule_no_later_than(&mut self, id: &str, deadline: Instant) {
        if self.by_id.get(id).is_none_or(|set| deadline < *set) {
            self.cancel(id);
            self.by_id.insert(id.to_owned(), deadline);
            self.by_time.insert((deadline, id.to_owned()));
        }
    }

    pub fn cancel(&mut self, id: &str) {
        if let Some((id, deadline)) = self.by_id.remove_entry(id) {
            self.by_time.remove(&(deadline, id));
        }
    }

    /// When the earliest timer fires.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    /// Removes the timers that are due, and returns their ids, earliest first.
    pub fn take_due(&mut self, now: Instant) -> Vec<String> {
        let due = self.by_time.iter().take_while(|(deadline, _)| *deadline <= now);
        let ids: Vec<_> = due.map(|(_, id)| id.clone()).collect();
        ids.iter().for_each(|id| self.cancel(id));
        ids
    }
}
