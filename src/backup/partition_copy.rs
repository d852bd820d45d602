//! The backup's copy of one partition: which batches it has, and whether they still match the source.
//!
//! A copy only grows at its end, and loses whole segments at its start. When it can no longer be continued,
//! it begins again as a new *generation*, in other files, so the last finished backup stays as it is. Nothing
//! here does I/O.

use bytes::Bytes;

use crate::broker::backup_requests::LogStatus;
use crate::protocol::message;
use crate::records::{BatchHeader, RecordBatch};
use crate::types::{LeaderEpoch, Offset};

/// The size from which a segment is not appended to. Retention frees a backup's space in steps of this size.
const SEGMENT_BYTES: u64 = 128 << 20;
/// By how much a copy may exceed twice the size of its compacted source.
const TOLERATED_EXCESS_BYTES: u64 = 1 << 20;

message! {
    #[derive(PartialEq, Eq)]
    pub struct PartitionCopy {
        pub generation: u64,
        pub log_start_offset: Offset,
        /// The offset from which the copy goes on.
        pub end_offset: Offset,
        /// The leader epoch of the batch that ends at `end_offset`, or `NONE` if there is no such batch.
        pub last_batch_epoch: LeaderEpoch,
        /// The last leader epoch in which a fetch has shown that the copy has not diverged.
        pub confirmed_epoch: LeaderEpoch,
        pub source: SourceState,
        pub segments: Vec<SegmentCopy>,
    }

    /// The source's log when the copy was last compared with it.
    #[derive(Copy, PartialEq, Eq)]
    pub struct SourceState {
        pub leader_epoch: LeaderEpoch,
        pub is_compacted: bool,
        pub purged_to: Offset,
        pub purge_count: u64,
    }

    /// One file of batches, in the format of Kafka's `.log` files.
    #[derive(Copy, PartialEq, Eq)]
    pub struct SegmentCopy {
        /// The base offset of the first batch.
        pub base_offset: Offset,
        /// The offset after the last batch.
        pub end_offset: Offset,
        /// How many of the file's bytes are valid.
        pub bytes: u64,
        /// A hash of each batch's CRC, and of the fields that the CRC does not cover.
        pub header_hash: u64,
    }
}

/// Why a copy had to begin again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Restart {
    #[error("retention has deleted all that the backup had of it")]
    Expired,
    #[error("the cluster has lost or replaced records that the backup had")]
    Diverged,
    #[error("compaction has removed tombstones or transaction markers that the backup had not copied")]
    Purged,
    #[error("compaction has made it far smaller than its copy")]
    Outgrown,
    #[error("a file of its copy is missing or too short")]
    Incomplete,
}

/// Batches that a copy has taken on, and that must now be written to one of its segments.
#[derive(Debug)]
pub struct SegmentWrite {
    pub base_offset: Offset,
    /// The file is new if this is 0.
    pub position: u64,
    pub bytes: Bytes,
}

impl PartitionCopy {
    /// A copy that has nothing, and has not been compared with its source.
    pub fn empty(generation: u64) -> Self {
        let source = SourceState {
            leader_epoch: LeaderEpoch::NONE,
            is_compacted: false,
            purged_to: Offset(0),
            purge_count: 0,
        };
        Self {
            generation,
            log_start_offset: Offset(0),
            end_offset: Offset(0),
            last_batch_epoch: LeaderEpoch::NONE,
            confirmed_epoch: LeaderEpoch::NONE,
            source,
            segments: Vec::new(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// Whether the copy reaches `end_offset`, and is known to match the log of the leader of `leader_epoch`.
    pub fn has_reached(&self, end_offset: Offset, leader_epoch: LeaderEpoch) -> bool {
        self.end_offset >= end_offset && (self.segments.is_empty() || self.confirmed_epoch >= leader_epoch)
    }

    /// Whether the copy keeps so many records that compaction has removed that a new copy is worth its cost.
    pub fn has_outgrown(&self, log: &LogStatus) -> bool {
        log.is_compacted && self.bytes() > log.size_bytes.saturating_mul(2) + TOLERATED_EXCESS_BYTES
    }

    /// Compares the copy with `log`, which was read after the copy's last fetch. If the copy has taken on
    /// batches since the last comparison, `compared` is the copy as it was then. Afterwards the copy can be
    /// saved, and continued from the leader that `log` describes.
    ///
    /// If records had to be dropped, this returns the reason, and the copy is an empty one of `generation`.
    pub fn reconcile(&mut self, compared: Option<Self>, log: &LogStatus, generation: u64) -> Option<Restart> {
        let source = SourceState {
            leader_epoch: log.leader_epoch,
            is_compacted: log.is_compacted,
            purged_to: log.purged_to,
            purge_count: log.purge_count,
        };
        let compared_to = compared.as_ref().map_or(self.end_offset, |compared| compared.end_offset);
        // Each replica compacts by itself, so nobody can say any more what the last leader purged while it
        // was being read.
        if let Some(compared) = compared.filter(|_| self.has_other_cleaner(log)) {
            *self = compared;
        }
        // A purge is harmless if it came before the copy began, or if the copy had passed it by then.
        let has_missed_purge = log.purged_to > compared_to && source != self.source;
        let restart = if self.end_offset > log.high_watermark || self.source.leader_epoch > log.leader_epoch {
            Some(Restart::Diverged)
        } else if self.end_offset < log.log_start_offset {
            Some(Restart::Expired)
        } else {
            has_missed_purge.then_some(Restart::Purged)
        };
        let had_records = !self.segments.is_empty();
        if restart.is_some() {
            *self = Self { end_offset: log.log_start_offset, ..Self::empty(generation) };
        }
        self.source = source;
        self.log_start_offset = self.log_start_offset.max(log.log_start_offset);
        self.segments.retain(|segment| segment.end_offset > log.log_start_offset);
        restart.filter(|_| had_records)
    }

    /// Whether the partition is compacted, and `log` is not the log that the copy was last compared with.
    pub fn has_other_cleaner(&self, log: &LogStatus) -> bool {
        self.source.leader_epoch != log.leader_epoch && (self.source.is_compacted || log.is_compacted)
    }

    /// Takes on the whole batches at the start of `records` that begin below `limit`. The records must be the
    /// response to a fetch from `end_offset`. Fails, and changes nothing, if a batch is damaged or out of
    /// place: the error is the offset at which it should have been.
    pub fn accept(&mut self, records: &Bytes, limit: Offset) -> Result<Option<SegmentWrite>, Offset> {
        // A segment that retention has begun to cut into is left alone, so that it can go one day.
        let continued = self
            .segments
            .last()
            .copied()
            .filter(|last| last.bytes < SEGMENT_BYTES && last.base_offset >= self.log_start_offset);
        let position = continued.map_or(0, |segment| segment.bytes);
        let mut segment = continued;
        let mut end_offset = self.end_offset;
        let mut last_epoch = self.last_batch_epoch;
        let mut has_met_limit = false;
        let mut rest = records.clone();
        while let Some(batch) = RecordBatch::take(&mut rest) {
            let header = &batch.header;
            // DeleteRecords can put the log start offset, where a copy begins, inside a batch.
            let may_begin_earlier = segment.is_none() && self.segments.is_empty();
            let is_in_place = (header.base_offset >= end_offset || may_begin_earlier)
                && header.last_offset_delta >= 0
                && header.next_offset() > end_offset
                && (last_epoch..=self.source.leader_epoch).contains(&header.leader_epoch);
            if !is_in_place || !batch.crc_matches() {
                return Err(end_offset);
            }
            if header.base_offset >= limit {
                has_met_limit = true;
                break;
            }
            segment.get_or_insert(SegmentCopy::empty(header.base_offset)).add(header);
            end_offset = header.next_offset();
            last_epoch = header.leader_epoch;
        }

        let write = segment.filter(|segment| segment.bytes > position).map(|segment| {
            self.segments.truncate(self.segments.len() - usize::from(continued.is_some()));
            // Most copies have one segment, and there may be very many copies.
            self.segments.reserve_exact(1);
            self.segments.push(segment);
            let bytes = records.slice(..(segment.bytes - position) as usize);
            SegmentWrite { base_offset: segment.base_offset, position, bytes }
        });
        self.end_offset = end_offset;
        self.last_batch_epoch = last_epoch;
        self.confirmed_epoch = self.source.leader_epoch;
        if has_met_limit {
            self.skip_gap_to(limit);
        }
        Ok(write)
    }

    /// Moves the end up to `offset`, because the source has no batch before it.
    pub fn skip_gap_to(&mut self, offset: Offset) {
        if offset > self.end_offset {
            self.end_offset = offset;
            self.last_batch_epoch = LeaderEpoch::NONE;
        }
    }
}

impl SegmentCopy {
    pub fn empty(base_offset: Offset) -> Self {
        Self { base_offset, end_offset: base_offset, bytes: 0, header_hash: 0 }
    }

    /// Extends the segment by one batch.
    pub fn add(&mut self, header: &BatchHeader) {
        /// It is odd, so each step can be undone, and a change to any one value changes the hash.
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

        for value in [header.base_offset.0 as u64, header.leader_epoch.0 as u64, header.crc.into()] {
            self.header_hash = (self.header_hash ^ value).wrapping_mul(MULTIPLIER).rotate_left(29);
        }
        self.end_offset = header.next_offset();
        self.bytes += header.size() as u64;
    }
}
