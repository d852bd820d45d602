//! Counts a disk's writes and syncs as they begin and end, so that a watcher can see when they make no
//! progress. It reads no clock.

use std::sync::atomic::{AtomicU64, Ordering};

/// The operations on one data directory. Writes and syncs are counted apart, because the page cache goes on
/// taking writes for a while after the device has stopped.
#[derive(Debug, Default)]
pub struct DiskActivity {
    pub writes: Operations,
    pub syncs: Operations,
}

/// How many operations of one kind have begun, and how many have ended.
#[derive(Debug, Default)]
pub struct Operations {
    begun: AtomicU64,
    ended: AtomicU64,
}

/// One operation in progress. Dropping it ends the operation.
#[derive(Debug)]
pub struct RunningOperation<'a>(&'a Operations);

impl Operations {
    pub fn begin(&self) -> RunningOperation<'_> {
        self.begun.fetch_add(1, Ordering::Relaxed);
        RunningOperation(self)
    }
}

impl Drop for RunningOperation<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Ordering::Relaxed);
    }
}

/// Compares successive samples of a [`DiskActivity`].
#[derive(Debug, Default)]
pub struct HangDetector {
    writes: Stall,
    syncs: Stall,
}

/// For how many samples one kind of operation has made no progress.
#[derive(Debug, Default)]
struct Stall {
    /// How many operations had ended at the last sample, if another was running then.
    waiting_after: Option<u64>,
    samples: u32,
}

impl HangDetector {
    /// Returns for how many intervals between samples in a row a write has been running while none ended, or
    /// the same of syncs if that is more.
    pub fn sample(&mut self, activity: &DiskActivity) -> u32 {
        self.writes.sample(&activity.writes).max(self.syncs.sample(&activity.syncs))
    }
}

impl Stall {
    fn sample(&mut self, operations: &Operations) -> u32 {
        let ended = operations.ended.load(Ordering::Relaxed);
        let is_running = operations.begun.load(Ordering::Relaxed) > ended;
        self.samples = if self.waiting_after == Some(ended) { self.samples.saturating_add(1) } else { 0 };
        self.waiting_after = is_running.then_some(ended);
        self.samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_lasts_while_an_operation_runs_and_none_of_its_kind_ends() {
        let activity = DiskActivity::default();
        let mut detector = HangDetector::default();
        assert_eq!([detector.sample(&activity), detector.sample(&activity)], [0, 0]);

        let slow_sync = activity.syncs.begin();
        for expected in 0..3 {
            drop(activity.writes.begin());
            assert_eq!(detector.sample(&activity), expected);
        }
        drop(activity.syncs.begin());
        assert_eq!([detector.sample(&activity), detector.sample(&activity)], [0, 1]);

        drop(slow_sync);
        assert_eq!([detector.sample(&activity), detector.sample(&activity)], [0, 0]);
    }
}
