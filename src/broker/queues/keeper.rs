//! The task of one share-partition. It loads the group's progress, and then stores each change, expires locks and
//! writes dead letters, side by side, until the share-partition is retired or idle.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::manager::ShareManager;
use super::partition::SharePartition;
use crate::broker::tiering::{TimestampQuery, search_by_timestamp};
use crate::config::ShareOffsetReset;
use crate::group::{LoadedShareState, ShareStateChange, ShareStateRequest};
use crate::platform::Now;
use crate::protocol::ErrorCode;
use crate::replication::log_error_code;
use crate::types::Offset;

/// The pause after a first failure. It doubles with each further one.
const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(640);
/// After this many failures in a row, the log says so, and again once a minute.
const QUIET_FAILURES: u32 = 20;
pub(super) const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The pause after this many failures in a row.
pub(super) fn backoff(failures: u32) -> Duration {
    MAX_BACKOFF.min(MIN_BACKOFF * (1 << failures.saturating_sub(1).min(16)))
}

impl ShareManager {
    pub(super) async fn keep(self: Arc<Self>, share: Arc<SharePartition>) {
        for failures in 1.. {
            match self.load(&share).await {
                Ok(()) => break,
                Err(code) => self.pause_after_failure(&share, code, failures).await,
            }
            if self.remove_if_done(&share) {
                return;
            }
        }
        tokio::select! {
            biased;
            () = self.store_changes(&share) => {}
            never = expire_locks(&share) => match never {},
            never = self.write_dead_letters(&share) => match never {},
        }
    }

    async fn load(&self, share: &SharePartition) -> Result<(), ErrorCode> {
        let start_offset = self.start_offset_if_new(share).await?;
        let loaded =
            self.change_state(share, ShareStateChange::Load(share.leader_epoch, start_offset)).await?;
        let offsets = share.partition.offsets().map_err(|error| log_error_code(&error))?;
        share.check_is_current()?;
        share.set_loaded(loaded.ok_or(ErrorCode::UnknownServerError)?, offsets.log_end_offset);
        Ok(())
    }

    /// Where `share.auto.offset.reset` says that the group starts, if it has no progress in the partition yet.
    async fn start_offset_if_new(&self, share: &SharePartition) -> Result<Offset, ErrorCode> {
        let partition = share.partition.clone();
        partition.await_sync_if_sole_isr_member().await?;
        let offsets = partition.offsets().map_err(|error| log_error_code(&error))?;
        let config = share.group_config();
        let latest = offsets.visible_end_offset(config.share_isolation);
        match config.offset_reset() {
            Some(ShareOffsetReset::Earliest) => Ok(offsets.log_start_offset),
            Some(ShareOffsetReset::ByDuration(age)) => {
                let since_ms =
                    Now::wall_ms().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0);
                let deadline = tokio::time::Instant::now() + self.config.remote.list_offsets_timeout;
                let query = TimestampQuery::AtLeast(since_ms);
                let found = search_by_timestamp(&partition, &self.decompression, query, deadline).await?;
                Ok(found.map_or(latest, |first| first.offset.min(latest)))
            }
            // A new leader's high watermark may lag. The group then starts a little early, and misses nothing.
            Some(ShareOffsetReset::Latest) | None => Ok(latest),
        }
    }

    async fn change_state(
        &self,
        share: &SharePartition,
        change: ShareStateChange,
    ) -> Result<Option<LoadedShareState>, ErrorCode> {
        share.check_is_current()?;
        let request =
            ShareStateRequest { group_id: share.group_id.to_string(), partition: share.key(), change };
        self.state_writer.send(request).await
    }

    /// Writes the window whenever it has changed. One write covers all the changes since the last one began.
    async fn store_changes(&self, share: &Arc<SharePartition>) {
        let mut failures = 0;
        let mut dropped =
            share.with_window(|window, _, _| window.snapshot().dropped).map_or(0, |(count, _)| count);
        while !(share.may_be_done() && self.remove_if_done(share)) {
            let Some((write, version)) = share.next_write() else {
                share.has_changes.notified().await;
                continue;
            };
            if let ShareStateChange::Write(_, _, snapshot) = &write
                && snapshot.dropped > std::mem::replace(&mut dropped, snapshot.dropped)
                && self.meter.may_log_every(WARNING_INTERVAL, &format!("dropped {}", share.group_id))
            {
                tracing::warn!(
                    "share group {:?} drops records of {} that have reached share.delivery.count.limit; give it a \
                     dead-letter topic to keep them",
                    share.group_id,
                    share.partition.name
                );
            }
            match self.change_state(share, write).await {
                Ok(_) => {
                    failures = 0;
                    share.set_stored(version);
                }
                Err(code) => {
                    failures += 1;
                    self.pause_after_failure(share, code, failures).await;
                }
            }
        }
    }

    /// Retires the share-partition if the coordinator has fenced it, and otherwise waits before the next attempt.
    async fn pause_after_failure(&self, share: &SharePartition, code: ErrorCode, failures: u32) {
        match code {
            ErrorCode::FencedLeaderEpoch => share.retire(ErrorCode::NotLeaderOrFollower),
            ErrorCode::FencedStateEpoch => share.retire(code),
            _ if share.check_is_current().is_err() => {}
            _ => {
                if failures > QUIET_FAILURES && self.meter.may_log_every(WARNING_INTERVAL, "share state") {
                    let why = match code {
                        ErrorCode::GroupIdNotFound | ErrorCode::UnknownMemberId => {
                            "no member of it subscribes to the topic"
                        }
                        ErrorCode::PolicyViolation => "its coordinator has reached max.group.offset.bytes",
                        _ => "its coordinator cannot be reached or cannot commit; see `ottla cluster status`",
                    };
                    tracing::warn!(
                        "share group {:?} waits in {} ({code}): {why}",
                        share.group_id,
                        share.partition.name
                    );
                }
                tokio::time::sleep(backoff(failures)).await;
            }
        }
    }
}

async fn expire_locks(share: &SharePartition) -> Infallible {
    loop {
        match share.with_window(|window, _, _| window.next_expiry()) {
            Some((Some(expiry), _)) => {
                _ = tokio::time::timeout_at(expiry.into(), share.has_new_deadline.notified()).await
            }
            _ => share.has_new_deadline.notified().await,
        }
    }
}
