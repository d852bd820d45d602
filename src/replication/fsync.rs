//! Decides when a partition's log is synced to disk, and runs those syncs.
//!
//! At most one sync of a partition runs at a time, and it covers every append before it. So producers share
//! syncs, and no delay is added to gather them. A partition with few unsynced bytes shares a sync of the
//! journal with all others. The rest sync in place, in parallel. Each sync is followed
//! by an attempt to raise the high watermark, and completes the requests that waited for it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::partition::PartitionInner;
use super::{Partition, log_error_code};
use crate::config::TopicConfig;
use crate::platform::{blocking, spawn};
use crate::protocol::ErrorCode;
use crate::storage::{LogOffsets, LogResult};
use crate::types::Offset;

/// The syncs that one partition has due or under way. The partition's lock guards it.
#[derive(Debug, Default)]
pub(super) struct SyncState {
    /// Syncs go on until the log's synced offset has reached this offset.
    target_offset: Offset,
    /// Whether a sync of the partition is under way, or waits for its turn.
    is_running: bool,
    /// Whether the timer for `flush.ms` is running.
    has_flush_timer: bool,
}

impl Partition {
    /// Starts the sync that the durability mode or `flush.messages` calls for after an append, or else the
    /// timer for `flush.ms`. Returns whether `flush.messages` calls for a sync.
    pub(super) fn sync_after_append(
        self: &Arc<Self>,
        inner: &mut PartitionInner,
        config: &TopicConfig,
        offsets: LogOffsets,
        next_offset: Offset,
    ) -> bool {
        let is_flush_due = next_offset - offsets.synced_offset >= config.flush_messages;
        if is_flush_due || inner.commits_only_synced(config) {
            self.request_sync(inner, next_offset);
        } else if config.flush_ms != i64::MAX && !inner.sync.has_flush_timer {
            inner.sync.has_flush_timer = true;
            spawn(Self::flush_after(Arc::downgrade(self), Duration::from_millis(config.flush_ms as u64)));
        }
        is_flush_due
    }

    /// The timer for `flush.ms`: after `delay`, syncs whatever the log holds by then.
    async fn flush_after(partition: Weak<Self>, delay: Duration) {
        tokio::time::sleep(delay).await;
        let Some(partition) = partition.upgrade() else { return };
        let mut inner = partition.inner.lock();
        debug_assert!(inner.sync.has_flush_timer, "{} has two flush timers", partition.name);
        inner.sync.has_flush_timer = false;
        if let Ok(offsets) = partition.log.offsets() {
            partition.request_sync(&mut inner, offsets.log_end_offset);
        }
    }

    /// Resolves once this replica has synced every record below `offset` that its log holds now. Starts a
    /// sync if one is needed. Fails if the log goes out of service, or the replica's role changes, in the
    /// meantime.
    pub(super) async fn await_synced(self: &Arc<Self>, offset: Offset) -> Result<(), ErrorCode> {
        let pending = {
            let mut inner = self.inner.lock();
            let offsets = self.log.offsets().map_err(|error| log_error_code(&error))?;
            self.delay_until(&mut inner, offsets, Offset::NONE, offset.min(offsets.log_end_offset))?
        };
        if let Some(pending) = pending { pending.await } else { Ok(()) }
    }

    /// If this leader is the only member of its ISR, waits for the syncs that have been requested so far, and
    /// for the high watermark to reflect them. Fails if this replica is not the leader.
    ///
    /// Such a leader's high watermark can trail its log end offset by a sync. After this call, a client that
    /// wrote with `acks=1` sees its own write, as it would on a Kafka broker with one replica.
    pub async fn await_sync_if_sole_isr_member(self: &Arc<Self>) -> Result<(), ErrorCode> {
        let target_offset = {
            let mut inner = self.inner.lock();
            if !inner.leadership()?.is_sole_isr_member() {
                return Ok(());
            }
            inner.sync.target_offset
        };
        self.await_synced(target_offset).await?;
        // The sync may have finished on another thread, which has not yet raised the high watermark.
        self.maybe_increment_high_watermark(&mut self.inner.lock(), false);
        Ok(())
    }

    /// Has the records below `offset` synced in the background. [`Offset::NONE`] requests nothing.
    pub(super) fn request_sync(self: &Arc<Self>, inner: &mut PartitionInner, offset: Offset) {
        inner.sync.target_offset = inner.sync.target_offset.max(offset);
        if !inner.sync.is_running && self.log.offsets().is_ok_and(|offsets| offset > offsets.synced_offset) {
            inner.sync.is_running = true;
            self.start_sync();
        } else if !inner.sync.is_running && offset != Offset::NONE {
            // No sync will run to complete the waiting requests, so do that here. A checkpoint may have
            // synced the records, and a checkpoint does not notify the partition.
            self.maybe_increment_high_watermark(inner, true);
        }
    }

    fn start_sync(self: &Arc<Self>) {
        if self.log.fits_journal() {
            self.context.sync_through_journal(self.clone())
        } else {
            self.sync_in_place()
        }
    }

    /// Syncs the log's own files in the background.
    pub(super) fn sync_in_place(self: &Arc<Self>) {
        let partition = self.clone();
        let context = self.context.clone();
        spawn(async move {
            let _permit = context.sync_permits.acquire().await;
            blocking(move || {
                let started_at = Instant::now();
                let result = partition.log.sync();
                partition.context.sync_seconds.record(started_at.elapsed());
                partition.finish_sync(result.map(drop));
            })
            .await
        });
    }

    /// Completes the requests that a sync has satisfied, and starts another if the target offset needs one.
    pub(super) fn finish_sync(self: &Arc<Self>, result: LogResult<()>) {
        let mut inner = self.inner.lock();
        debug_assert!(inner.sync.is_running, "{} has two syncs at once", self.name);
        if let Err(error) = result {
            Self::fail_delayed_requests(&mut inner, log_error_code(&error));
        }
        let offsets = self.maybe_increment_high_watermark(&mut inner, true);
        let sync = &mut inner.sync;
        if let Some(offsets) = offsets {
            // A truncation may have left the target past the log end offset, where no sync could reach it.
            sync.target_offset = sync.target_offset.min(offsets.log_end_offset);
        }
        sync.is_running = offsets.is_some_and(|offsets| sync.target_offset > offsets.synced_offset);
        if sync.is_running {
            self.start_sync();
        }
    }
}
