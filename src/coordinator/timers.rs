//! When to look at each of a shard's ids again.
//!
//! A timer only moves earlier. Putting a deadline off, as every heartbeat does, therefore costs nothing
//! here; the owner finds nothing due when the timer fires, and sets it anew.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

#[derive(Debug, Default)]
pub struct Timers {
    by_time: BTreeSet<(Instant, String)>,
    by_id: HashMap<String, Instant>,
}

impl Timers {
    pub fn no_later_than(&mut self, id: &str, deadline: Instant) {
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

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<String> {
        let due = self.by_time.iter().take_while(|(deadline, _)| *deadline <= now);
        let ids: Vec<_> = due.map(|(_, id)| id.clone()).collect();
        ids.iter().for_each(|id| self.cancel(id));
        ids
    }
}
