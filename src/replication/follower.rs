//! The follower's half of replication for one partition: the position that it sends, and what it does
//! with the leader's response.
//!
//! A follower appends the leader's batches unchanged, and adopts the leader's high watermark and log start
//! offset. If the leader reports a diverging epoch, the follower truncates its log to where the two logs
//! agree (KIP-101, KIP-279, KIP-595). The log refuses each of these changes unless it is still a follower in
//! the leader epoch of the request.

use std::sync::Arc;

use super::Partition;
use super::fetch_wire::ReplicaPartitionResponse;
use super::session_wire::FetchPosition;
use crate::platform::{Now, Wait, blocking};
use crate::protocol::wire::Malformed;
use crate::protocol::{ErrorCode, Wire};
use crate::records::RecordBatch;
use crate::storage::{LogError, LogHistory, LogResult};
use crate::types::{LeaderEpoch, Offset};

/// Why a follower could not process a fetch response. The fetcher backs off, and then fetches again.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReplicaFetchError {
    #[error("the leader responded with {0}")]
    FromLeader(ErrorCode),
    #[error("the leader sent a batch that is damaged or out of place")]
    BadBatch,
    #[error("the leader's history of the partition is malformed: {0}")]
    BadHistory(Malformed),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// What a response must still fit when it is processed.
#[derive(Debug, Clone, Copy)]
pub(super) struct SentPosition {
    pub leader_epoch: LeaderEpoch,
    /// The log end offset from which the response goes on.
    pub fetch_offset: Offset,
}

impl Partition {
    /// The position from which this follower fetches next. Fails if the log is offline.
    ///
    /// The leader takes a position as proof that this replica holds everything below its fetch offset. So
    /// there is none while a response is being processed, nor while the log has unsynced records and
    /// `must_be_synced`.
    pub(super) fn fetch_position(
        &self,
        current_leader_epoch: LeaderEpoch,
        ticket: u64,
        must_be_synced: bool,
    ) -> LogResult<Option<FetchPosition>> {
        let Ok(_processing) = self.fetch_response_lock.try_lock() else { return Ok(None) };
        let (last_fetched_epoch, log_end_offset) = self.log.last_epoch_and_end_offset()?;
        let offsets = self.log.offsets()?;
        if must_be_synced && offsets.synced_offset < log_end_offset {
            return Ok(None);
        }
        #[cfg(test)]
        let last_fetched_epoch = if has_truncation_bug() { LeaderEpoch::NONE } else { last_fetched_epoch };
        Ok(Some(FetchPosition {
            topic_id: self.topic_id,
            index: self.name.partition,
            ticket,
            current_leader_epoch,
            log_start_offset: self.log.durable_log_start_offset()?,
            high_watermark: offsets.high_watermark,
            fetch_offset: log_end_offset,
            last_fetched_epoch,
        }))
    }

    /// Applies the leader's response to the log, as far as that takes no wait for the disk. Returns `None` if
    /// the rest does. `sent` and `response` then hold that rest, for [`Self::process_fetch_response`].
    pub(super) fn try_process_fetch_response(
        self: &Arc<Self>,
        sent: &mut SentPosition,
        response: &mut ReplicaPartitionResponse,
    ) -> Option<Result<(), ReplicaFetchError>> {
        let _processing = self.fetch_response_lock.try_lock().ok()?;
        match self.apply_fetch_response(*sent, response, Wait::Never) {
            Err(ReplicaFetchError::Log(LogError::WouldBlock)) => {
                sent.fetch_offset = self.log.offsets().map_or(sent.fetch_offset, |it| it.log_end_offset);
                None
            }
            result => Some(result),
        }
    }

    /// Applies the leader's response to the log, on a blocking thread. It must not be cancelled.
    pub(super) async fn process_fetch_response(
        self: &Arc<Self>,
        sent: SentPosition,
        mut response: ReplicaPartitionResponse,
    ) -> Result<(), ReplicaFetchError> {
        let _processing = self.fetch_response_lock.lock().await;
        let partition = self.clone();
        blocking(move || partition.apply_fetch_response(sent, &mut response, Wait::Allowed)).await
    }

    /// Keeps this follower from processing responses, as a disk that hangs would, until the guard is dropped.
    #[cfg(test)]
    pub async fn hold_up_fetch_responses(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.fetch_response_lock.lock().await
    }

    /// Fails with `WouldBlock` at the first step that must wait for the disk, unless `wait` allows that. Each
    /// batch that is appended is removed from `response`, so a second call goes on where the first stopped.
    /// The caller must hold `fetch_response_lock`.
    fn apply_fetch_response(
        self: &Arc<Self>,
        request: SentPosition,
        response: &mut ReplicaPartitionResponse,
        wait: Wait,
    ) -> Result<(), ReplicaFetchError> {
        // While a partition moves from one fetcher to another, both can hold a response for it. Drop a
        // response that no longer starts at the log end offset.
        if self.log.offsets()?.log_end_offset != request.fetch_offset {
            return Ok(());
        }
        let leader_epoch = request.leader_epoch;
        let check_may_wait = || if wait == Wait::Allowed { Ok(()) } else { Err(LogError::WouldBlock) };
        let truncate_fully = || {
            check_may_wait()?;
            tracing::info!(
                "{} has nothing in common with its leader, and is truncated fully to start at offset {}",
                self.name,
                response.log_start_offset
            );
            Ok(self.log.truncate_fully_and_start_at(leader_epoch, response.log_start_offset)?)
        };
        if let Some((offset, history)) = response.restart.as_deref() {
            check_may_wait()?;
            let history = LogHistory::from_wire(history).map_err(ReplicaFetchError::BadHistory)?;
            tracing::info!(
                "{} begins at offset {offset}, because the records before it are tiered",
                self.name
            );
            return Ok(self.log.restart_after(leader_epoch, *offset, history)?);
        }
        match (response.error, response.diverging_epoch) {
            (Some(ErrorCode::OffsetOutOfRange), _) if response.log_start_offset.0 >= 0 => {
                return truncate_fully();
            }
            (Some(code), _) => return Err(ReplicaFetchError::FromLeader(code)),
            // The diverging epoch ends at or below the leader's log start offset. The logs may have diverged
            // earlier still, in records that the leader has deleted, so no part of this log can be trusted.
            (None, Some((_, leader_end_offset))) if leader_end_offset <= response.log_start_offset => {
                return truncate_fully();
            }
            (None, Some((diverging_epoch, leader_end_offset))) => {
                check_may_wait()?;
                // Truncate to where that epoch ends in either log, whichever is first. If this log lacks the
                // epoch, the next fetch names an earlier one, and the leader checks that in turn (KIP-279).
                let own_end_offset = self
                    .log
                    .end_offset_for_epoch(diverging_epoch)
                    .map_or(request.fetch_offset, |(_, offset)| offset);
                let offset = own_end_offset.min(leader_end_offset);
                tracing::info!(
                    "{} is truncated from offset {} to {offset}, to match its leader",
                    self.name,
                    request.fetch_offset
                );
                return Ok(self.log.truncate_to(leader_epoch, offset)?);
            }
            (None, None) => {}
        }
        // The leader has purged tombstones or transaction markers that this log never got. Discard the log
        // and copy it again, unless that has been done since the leader's last purge. See
        // `storage/purges.rs`.
        if let Some((purged_to, purge_count)) = response.purges
            && self.inner.lock().full_copy_started_at != Some((leader_epoch, purge_count))
        {
            check_may_wait()?;
            if self.log.durable_log_start_offset()? < request.fetch_offset {
                tracing::warn!(
                    "{} ends at offset {}, and its leader has removed tombstones or transaction markers up \
                     to {purged_to}. So that no deleted or aborted record comes back, it is copied again. \
                     That happens to a replica that is away for longer than delete.retention.ms, or whose \
                     copying is interrupted",
                    self.name,
                    request.fetch_offset
                );
            }
            self.log.discard_and_start_at(leader_epoch, response.log_start_offset)?;
            self.log.inherit_purges(purged_to);
            self.inner.lock().full_copy_started_at = Some((leader_epoch, purge_count));
            return Ok(());
        }
        if !response.records.is_empty() {
            let mut wants_write_back = false;
            // Some batches may have been appended before an error, so finish their work before returning it.
            let result = self.append_as_follower(leader_epoch, response, wait, &mut wants_write_back);
            // A gap is skipped before its batch is written, so it is there even if that write has failed.
            if wait == Wait::Allowed && self.log.has_uncheckpointed_gap() {
                self.log.checkpoint()?;
            }
            self.after_append(self.log.offsets()?.log_end_offset, wants_write_back);
            result?;
        }
        let high_watermark = self.follow_high_watermark(leader_epoch, response.high_watermark)?;
        let log_start_offset = response.log_start_offset.min(high_watermark);
        if log_start_offset > self.log.durable_log_start_offset()? {
            check_may_wait()?;
            self.log.delete_records_before(log_start_offset)?;
        }
        Ok(())
    }

    /// Appends each whole batch in `response`, and removes it from there. `wants_write_back` is set if any
    /// append asks for a write-back, even if a later batch fails.
    fn append_as_follower(
        &self,
        leader_epoch: LeaderEpoch,
        response: &mut ReplicaPartitionResponse,
        wait: Wait,
        wants_write_back: &mut bool,
    ) -> Result<(), ReplicaFetchError> {
        let now_ms = Now::wall_ms();
        // A response may end in part of a batch. That part is ignored, and the next fetch gets the whole
        // batch.
        while let Some(batch) = RecordBatch::take(&mut response.records.clone()) {
            if !batch.crc_matches() {
                return Err(ReplicaFetchError::BadBatch);
            }
            *wants_write_back |= match self.log.append_as_follower(leader_epoch, &batch, now_ms, wait) {
                // DeleteRecords can put the leader's log start offset inside a batch. An empty log that
                // starts at that offset must start at the batch's base offset instead, to take the whole
                // batch.
                Err(LogError::OutOfRange) if self.is_empty_and_starts_inside(&batch)? => {
                    if wait == Wait::Never {
                        return Err(LogError::WouldBlock.into());
                    }
                    self.log.truncate_fully_and_start_at(leader_epoch, batch.header.base_offset)?;
                    response.purges.inspect(|(purged_to, _)| self.log.inherit_purges(*purged_to));
                    continue;
                }
                Err(LogError::OutOfRange) => return Err(ReplicaFetchError::BadBatch),
                result => result?,
            };
            response.records = response.records.slice(batch.header.size()..);
        }
        Ok(())
    }

    /// Whether the log is empty, and its log end offset lies inside `batch`, past the batch's base offset.
    fn is_empty_and_starts_inside(&self, batch: &RecordBatch) -> LogResult<bool> {
        let offsets = self.log.offsets()?;
        Ok(offsets.local_log_start_offset == offsets.log_end_offset
            && batch.header.base_offset < offsets.log_end_offset
            && offsets.log_end_offset <= batch.header.last_offset())
    }

    /// If the simulation has planted that bug, truncates a new follower's log to its high watermark, as Kafka
    /// did before KIP-101. That can lose committed records, and the simulation's audit must notice.
    #[cfg(test)]
    pub(super) fn plant_truncation_bug(&self, leader_epoch: LeaderEpoch) {
        if has_truncation_bug()
            && let Ok(offsets) = self.log.offsets()
        {
            let _ = self.log.truncate_to(leader_epoch, offsets.high_watermark);
        }
    }
}

#[cfg(test)]
fn has_truncation_bug() -> bool {
    crate::platform::sim::is_planted(crate::platform::sim::Bug::TruncateToHighWatermark)
}
