//! Counts what happened in the seeded runs. An audit of something that never happens would pass whatever the
//! broker did, so the seeded test also requires every count to be above zero.

use std::collections::BTreeMap;

/// How often each kind of event occurred, by its description.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Progress(BTreeMap<String, usize>);

impl Progress {
    /// Adds `occurrences` to the count of `event`. Call it with zero too: that makes the event required.
    pub fn count(&mut self, event: &str, occurrences: usize) {
        *self.0.entry(event.to_owned()).or_default() += occurrences;
    }

    pub fn merge(&mut self, other: &Self) {
        for (event, occurrences) in &other.0 {
            self.count(event, *occurrences);
        }
    }

    /// The events that never occurred.
    pub fn missing(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, occurrences)| **occurrences == 0).map(|(event, _)| event.as_str()).collect()
    }
}
