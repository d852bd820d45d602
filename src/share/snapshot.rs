//! The part of a window that is stored, and its encoding.
//!
//! Each write is a whole snapshot, so the log's last record for a partition is all that a new leader needs. A run of
//! offsets in one state takes about four bytes.

use std::ops::Range;

use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{Wire, message, variants};
use crate::types::Offset;

/// What a share group has done with an offset, as far as a new leader must know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoredState {
    /// The record is still to be delivered, or a member holds it.
    Available,
    /// The record is never delivered again.
    Finished,
    /// A member has rejected the record, and its dead letter is not yet known to have committed.
    Rejected,
    /// The record has had all its deliveries, and its dead letter is not yet known to have committed.
    Exhausted,
}

variants!(StoredState { 0 => Available, 1 => Finished, 2 => Rejected, 3 => Exhausted });

/// Consecutive offsets that have the same state and delivery count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct StoredRun {
    pub len: i64,
    pub state: StoredState,
    pub delivery_count: u8,
}

impl Wire for StoredRun {
    fn put(&self, writer: &mut Writer<'_>) {
        // The length is written as its two halves, because an unsigned varint has 32 bits.
        writer.unsigned_varint(self.len as u64 >> 32).unsigned_varint((self.len as u32).into());
        writer.i8(self.delivery_count as i8);
        self.state.put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let len = i64::from(reader.unsigned_varint()?) << 32 | i64::from(reader.unsigned_varint()?);
        let len = Some(len).filter(|len| *len > 0).ok_or(Malformed("a run of offsets is empty"))?;
        Ok(Self { len, delivery_count: reader.i8()? as u8, state: Wire::get(reader)? })
    }
}

message! {
    /// A share group's progress in one partition.
    #[derive(Default, PartialEq, Eq)]
    pub struct ShareSnapshot {
        /// Every offset below this one is finished. Kafka calls it the share-partition start offset.
        pub start_offset: Offset,
        /// The offsets from `start_offset` on, without gaps. Those after the last run have never been delivered.
        pub(super) runs: Vec<StoredRun>,
        /// How many deliveries have been of a record that had been delivered before.
        pub redeliveries: u64,
        /// How many dead letters have been written.
        pub dead_letters: u64,
        /// How many records have had their last delivery while the group had no dead-letter topic.
        pub dropped: u64,
    }
}

impl ShareSnapshot {
    /// The same counters, with everything below `start_offset` finished and nothing else delivered.
    pub fn reset_to(&self, start_offset: Offset) -> Self {
        Self { start_offset, runs: Vec::new(), ..*self }
    }

    /// Adds the next `len` offsets.
    pub fn push(&mut self, len: i64, state: StoredState, delivery_count: u8) {
        let delivery_count = if state == StoredState::Finished { 0 } else { delivery_count };
        match self.runs.last_mut() {
            _ if len <= 0 => {}
            None if state == StoredState::Finished => self.start_offset = self.start_offset + len,
            Some(last) if last.state == state && last.delivery_count == delivery_count => last.len += len,
            _ => self.runs.push(StoredRun { len, state, delivery_count }),
        }
    }

    /// Forgets all that concerns the offsets from `end` on, because the log does not have them.
    pub fn truncated(&self, end: Offset) -> Self {
        let mut kept = self.reset_to(self.start_offset.min(end));
        for (range, run) in self.ranges() {
            kept.push(range.end.min(end.0) - range.start, run.state, run.delivery_count);
        }
        kept
    }

    /// How many of the offsets in `offsets` are not finished. For the offsets that a log has, that is the lag.
    pub fn unfinished_in(&self, offsets: Range<Offset>) -> i64 {
        let from = offsets.start.max(self.start_offset).0;
        let overlap = |range: Range<i64>| (range.end.min(offsets.end.0) - range.start.max(from)).max(0);
        let finished = self.ranges().filter(|(_, run)| run.state == StoredState::Finished);
        (offsets.end.0 - from).max(0) - finished.map(|(range, _)| overlap(range)).sum::<i64>()
    }

    /// How many records wait for their dead letters to be written.
    pub fn waiting_dead_letters(&self) -> i64 {
        let waiting = self
            .runs
            .iter()
            .filter(|run| matches!(run.state, StoredState::Rejected | StoredState::Exhausted));
        waiting.map(|run| run.len).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = (Range<i64>, StoredRun)> {
        self.runs.iter().scan(self.start_offset.0, |next, run| {
            let first = std::mem::replace(next, next.saturating_add(run.len));
            Some((first..*next, *run))
        })
    }
}
