//! A log's side of tiered storage: which segments wait for their upload, and what a replica must know of the records
//! that it never copies. The log itself knows nothing of the store.

use std::ops::Range;

use bytes::Bytes;

use super::leader_epochs::LeaderEpochCache;
use super::log::Log;
use super::producer_state::ProducerStateManager;
use super::{LogResult, producer_snapshot};
use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::Offset;

/// The part of a log that has not been uploaded.
#[derive(Debug, Default)]
pub struct Untiered {
    /// The first few closed segments.
    pub closed: Vec<UntieredSegment>,
    /// The size of all closed segments.
    pub closed_bytes: u64,
    pub active_base_offset: Offset,
    /// The size of the active segment, or 0 if all of it has been uploaded.
    pub active_bytes: u64,
}

/// A closed segment. A leader with other segment boundaries may have uploaded its first records.
#[derive(Debug, Clone, Copy)]
pub struct UntieredSegment {
    pub end_offset: Offset,
    pub bytes: u64,
    /// The time from which retention counts.
    pub newest_ms: i64,
}

/// The leader epochs and the producer state below some offset. A replica that begins at that offset gets them from
/// its leader, and so does not need the store.
#[derive(Debug, Default)]
pub struct LogHistory {
    pub(super) epochs: LeaderEpochCache,
    pub(super) producers: ProducerStateManager,
}

impl Log {
    /// Tells the log which offsets the metadata shows in tiered storage, or with `None` that it is not tiered.
    pub fn set_tiered(&self, tiered: Option<Range<Offset>>) {
        self.state.lock().set_tiered(tiered);
    }

    /// Describes the log from the offset `from` on, with up to `limit` closed segments. It may wait for the disk.
    pub fn untiered(&self, from: Offset, limit: usize) -> LogResult<Untiered> {
        let state = self.lock()?;
        let segments = state.segments();
        let closed = segments.index_of(from)..segments.len() - 1;
        let ages: Vec<_> = closed.clone().take(limit).map(|index| state.segment_age(index)).collect();
        let mut untiered = Untiered {
            closed: Vec::new(),
            closed_bytes: segments[closed].iter().map(|segment| segment.size).sum(),
            active_base_offset: state.active_segment().base_offset,
            active_bytes: if from < state.log_end_offset() { state.active_segment().size } else { 0 },
        };
        drop(state);
        for age in ages {
            let newest_ms = age.newest_ms()?;
            untiered.closed.push(UntieredSegment { end_offset: age.end_offset, bytes: age.size, newest_ms });
        }
        Ok(untiered)
    }

    /// Closes the active segment, if it still is the one that starts at `base_offset`.
    pub fn roll_segment(&self, base_offset: Offset) -> LogResult<()> {
        self.roll_if(|state| state.active_segment().base_offset == base_offset)
    }

    /// The history below `offset`, where a batch must begin.
    pub fn history_before(&self, offset: Offset) -> LogResult<LogHistory> {
        let state = self.lock()?;
        let mut epochs = state.epochs().clone();
        epochs.truncate_from_end(offset);
        Ok(LogHistory { epochs, producers: state.producers().before(offset) })
    }

    /// Whether the disk is about to refuse records. Uploaded segments then go, whatever the local retention.
    pub(super) fn is_disk_nearly_full(&self) -> bool {
        self.dir.store.space.get().is_some_and(|space| space.is_nearly_full())
    }
}

/// The encoding is that of the two files that hold the same in a partition's directory.
impl Wire for LogHistory {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.str(&self.epochs.encode()).bytes(&producer_snapshot::encode(&self.producers));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let epochs =
            LeaderEpochCache::decode(reader.bytes()?).ok_or(Malformed("the leader epochs are illegal"))?;
        Ok(Self { epochs, producers: producer_snapshot::decode(&Bytes::get(reader)?)? })
    }
}
