//! What other modules may ask of a partition's log, which they cannot reach themselves.
//!
//! Nothing here writes a record or changes a role. The one change is DeleteRecords, which raises the log
//! start offset.

use std::ops::Range;
use std::sync::Arc;

use super::{FetchPartition, Partition, log_error_code};
use crate::config::TopicConfig;
use crate::platform::{Wait, blocking};
use crate::protocol::ErrorCode;
use crate::records::RecordBatch;
use crate::storage::{
    BatchesRead, LogError, LogOffsets, LogResult, ProducerStateEntry, ReadLimits, TimestampAndOffset,
};
use crate::types::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch};

impl Partition {
    /// The log's offsets at this moment. Fails if the log is offline.
    pub fn offsets(&self) -> LogResult<LogOffsets> {
        self.log.offsets()
    }

    /// Whether the log is in service. A disk error, a deletion or the broker's stop takes it offline.
    pub fn is_online(&self) -> bool {
        self.log.offsets().is_ok()
    }

    /// Whether a damaged batch has been found in the log.
    pub fn is_damaged(&self) -> bool {
        self.log.is_damaged()
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.log.config()
    }

    /// The size of the log's segments.
    pub fn size_bytes(&self) -> u64 {
        self.log.size_bytes()
    }

    /// The leader epoch of the last batch, and the log end offset.
    pub fn last_epoch_and_end_offset(&self) -> LogResult<(LeaderEpoch, Offset)> {
        self.log.last_epoch_and_end_offset()
    }

    /// The leader epoch in which the record at `offset` was written.
    pub fn leader_epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.log.leader_epoch_at(offset)
    }

    /// The log's highest leader epoch that is not above `epoch`, and the offset at which that epoch ends
    /// (KIP-101).
    pub fn end_offset_for_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.log.end_offset_for_epoch(epoch)
    }

    /// Returns `None` if the fetching client's log matches this one up to its fetch offset. Otherwise returns
    /// the last leader epoch that the two logs can have in common, and the offset at which it ends here
    /// (KIP-595).
    pub(super) fn diverging_epoch(
        &self,
        request: &FetchPartition,
    ) -> LogResult<Option<(LeaderEpoch, Offset)>> {
        if request.last_fetched_epoch.0 < 0 {
            return Ok(None);
        }
        let log_start_offset = self.log.offsets()?.log_start_offset;
        let epoch_end = self.log.end_offset_for_epoch(request.last_fetched_epoch);
        let (epoch, end_offset) =
            epoch_end.filter(|_| request.fetch_offset >= log_start_offset).ok_or(LogError::OutOfRange)?;
        let has_diverged = epoch < request.last_fetched_epoch || end_offset < request.fetch_offset;
        Ok(has_diverged.then_some((epoch, end_offset)))
    }

    /// The idempotent and transactional producers that the log remembers.
    pub fn producers(&self) -> Vec<(ProducerId, ProducerStateEntry)> {
        self.log.active_producers()
    }

    /// The sequence number of this producer's last record, if the log knows the producer in this epoch.
    pub fn last_sequence(&self, producer: ProducerIdAndEpoch) -> Option<i32> {
        self.log.last_sequence(producer)
    }

    /// The whole batches that hold `offsets`, as far as `limits` allow. The caller must check afterwards that this
    /// broker has led the partition throughout.
    pub fn read_batches(
        &self,
        offsets: Range<Offset>,
        limits: ReadLimits,
        wait: Wait,
    ) -> LogResult<BatchesRead> {
        self.log.read_batches(offsets, limits, wait)
    }

    /// Calls `visit` with each batch from `from` on, until it returns false. Blocks on the disk.
    pub fn scan(&self, from: Offset, visit: impl FnMut(&RecordBatch) -> LogResult<bool>) -> LogResult<()> {
        self.log.scan(from, visit)
    }

    /// The first record at or after `from` that is not a transaction marker. A batch is opened, for the
    /// record's exact timestamp, only if that takes at most `max_decompressed_bytes`. Blocks on the disk.
    pub fn first_record_from(
        &self,
        from: Offset,
        max_decompressed_bytes: usize,
    ) -> LogResult<Option<TimestampAndOffset>> {
        self.log.first_record_from(from, max_decompressed_bytes)
    }

    /// The first record whose timestamp is at least `timestamp`. Blocks on the disk.
    pub fn find_by_timestamp(
        &self,
        timestamp: i64,
        max_decompressed_bytes: usize,
    ) -> LogResult<Option<TimestampAndOffset>> {
        self.log.offset_for_timestamp(timestamp, max_decompressed_bytes)
    }

    /// The record with the highest timestamp (KIP-734). Blocks on the disk.
    pub fn find_max_timestamp(&self, max_decompressed_bytes: usize) -> LogResult<Option<TimestampAndOffset>> {
        self.log.offset_of_max_timestamp(max_decompressed_bytes)
    }

    /// Raises the log start offset to `before`, or to the high watermark if that is `None`, and returns the
    /// new log start offset. It is then durable on this broker. [`Partition::low_watermark`] shows when the
    /// followers have it.
    pub async fn delete_records(self: &Arc<Self>, before: Option<Offset>) -> Result<Offset, ErrorCode> {
        self.await_sync_if_sole_isr_member().await?;
        let partition = self.clone();
        let deleted = blocking(move || match before {
            Some(offset) => partition.log.delete_records_before(offset),
            None => partition.log.delete_records_before(partition.log.offsets()?.high_watermark),
        });
        let deleted = deleted.await;
        self.announce_log_start_offset();
        deleted.map_err(|error| log_error_code(&error))
    }

    /// Lets a test inspect the log, or provoke it.
    #[cfg(test)]
    pub fn log(&self) -> &crate::storage::Log {
        &self.log
    }
}
