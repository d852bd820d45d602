//! What a follower makes of its leader's answer for one partition.

use std::sync::Arc;

use super::Partition;
use super::fetch_wire::{Answer, Asked};
use crate::config::{Durability, InternalTopic};
use crate::platform::{Now, Wait, blocking};
use crate::protocol::ErrorCode;
use crate::records::Batch;
use crate::storage::{Copied, LogError, LogResult};
use crate::types::LeaderEpoch;

#[derive(Debug, thiserror::Error)]
pub(super) enum FollowError {
    #[error("the leader answered {0}")]
    Refused(ErrorCode),
    #[error("the leader sent a batch that is damaged or out of place")]
    BadBatch,
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Partition {
    /// Whether a fetch must show only what is synced.
    pub(super) fn follows_synced(&self) -> bool {
        self.log.config().durability == Durability::Fsync
            || InternalTopic::named(&self.name.topic).is_some_and(|topic| topic.always_syncs)
    }

    pub(super) fn ask(&self, leader_epoch: LeaderEpoch, max_bytes: i32) -> LogResult<Asked> {
        let ((last_epoch, end), start) = (self.log.last_position()?, self.log.bounds()?.start);
        #[cfg(test)]
        let last_epoch = if has_truncation_bug() { LeaderEpoch::NONE } else { last_epoch };
        Ok(Asked {
            topic_id: self.topic_id,
            index: self.name.partition,
            leader_epoch,
            start,
            end,
            last_epoch,
            max_bytes,
        })
    }

    /// Takes in an answer, on this thread as far as that needs no wait for the disk.
    pub(super) async fn take(self: &Arc<Self>, asked: Asked, mut answer: Answer) -> Result<(), FollowError> {
        // While a partition changes fetchers, both may have an answer, and the second is out of date.
        let _taking = self.taking.lock().await;
        if self.log.bounds()?.end != asked.end {
            return Ok(());
        }
        match self.try_take(&asked, &mut answer, Wait::Never) {
            Err(FollowError::Log(LogError::WouldBlock)) => {
                let partition = self.clone();
                blocking(move || partition.try_take(&asked, &mut answer, Wait::Allowed)).await
            }
            result => result,
        }
    }

    /// What has been copied is taken off `answer`.
    fn try_take(self: &Arc<Self>, asked: &Asked, answer: &mut Answer, wait: Wait) -> Result<(), FollowError> {
        let epoch = asked.leader_epoch;
        let may_wait = || if wait == Wait::Allowed { Ok(()) } else { Err(LogError::WouldBlock) };
        let begin_again = || {
            may_wait()?;
            tracing::info!(
                "{} has nothing in common with its leader, and begins again at {}",
                self.name,
                answer.start
            );
            Ok(self.log.restart_at(epoch, answer.start)?)
        };
        match (answer.error, answer.diverging) {
            (Some(ErrorCode::OffsetOutOfRange), _) if answer.start.0 >= 0 => return begin_again(),
            (Some(code), _) => return Err(FollowError::Refused(code)),
            // The logs may have parted earlier still, where the leader no longer knows.
            (None, Some((_, leaders_end))) if leaders_end <= answer.start => return begin_again(),
            (None, Some((common, leaders_end))) => {
                may_wait()?;
                // If this log lacks that epoch, the next fetch goes further back (KIP-279).
                let own_end = self.log.end_of_epoch(common).map_or(asked.end, |(_, end)| end);
                let end = own_end.min(leaders_end);
                tracing::info!("{} is cut from {} to {end}, to match its leader", self.name, asked.end);
                return Ok(self.log.truncate(epoch, end)?);
            }
            (None, None) => {}
        }
        if let Some((purged_to, count)) = answer.purges
            && self.inner.lock().copying_under != Some((epoch, count))
        {
            may_wait()?;
            if asked.start < asked.end {
                tracing::warn!(
                    "{} ends at offset {}, and its leader has removed tombstones or transaction markers up to {purged_to}. So \
                     that no deleted or aborted record comes back, it is copied again. That happens to a replica that \
                     is away for longer than delete.retention.ms, or whose copying is interrupted",
                    self.name,
                    asked.end
                );
            }
            self.log.copy_again_from(epoch, answer.start)?;
            self.log.inherit_purges(purged_to);
            self.inner.lock().copying_under = Some((epoch, count));
            return Ok(());
        }
        if !answer.records.is_empty() {
            let mut copied = Copied::default();
            let outcome = self.copy_all(epoch, answer, wait, &mut copied);
            if copied.needs_checkpoint {
                self.log.checkpoint()?;
            }
            self.after_write(self.log.bounds()?.end, copied.wants_write_back);
            outcome?;
        }
        let start = answer.start.min(self.log.copy_high_watermark(epoch, answer.high_watermark)?);
        if start > asked.start {
            may_wait().and_then(|()| self.log.delete_before(start))?;
        }
        Ok(())
    }

    fn copy_all(
        &self,
        epoch: LeaderEpoch,
        answer: &mut Answer,
        wait: Wait,
        all: &mut Copied,
    ) -> Result<(), FollowError> {
        let now_ms = Now::wall_ms();
        // The last batch may be cut short.
        while let Some(batch) = Batch::take(&mut answer.records.clone()) {
            if !batch.crc_matches() {
                return Err(FollowError::BadBatch);
            }
            let copied = match self.log.copy(epoch, &batch, now_ms, wait) {
                // DeleteRecords can put the leader's start inside a batch.
                Err(LogError::OutOfRange) if self.is_empty_inside(&batch)? => {
                    if wait == Wait::Never {
                        return Err(LogError::WouldBlock.into());
                    }
                    self.log.restart_at(epoch, batch.header.base_offset)?;
                    answer.purges.inspect(|(purged_to, _)| self.log.inherit_purges(*purged_to));
                    continue;
                }
                Err(LogError::OutOfRange) => return Err(FollowError::BadBatch),
                copied => copied?,
            };
            all.wants_write_back |= copied.wants_write_back;
            all.needs_checkpoint |= copied.needs_checkpoint;
            answer.records = answer.records.slice(batch.header.size()..);
        }
        Ok(())
    }

    fn is_empty_inside(&self, batch: &Batch) -> LogResult<bool> {
        let bounds = self.log.bounds()?;
        Ok(bounds.start == bounds.end
            && batch.header.base_offset < bounds.end
            && bounds.end <= batch.header.last_offset())
    }

    /// As Kafka did before KIP-101.
    #[cfg(test)]
    pub(super) fn plant_truncation_bug(&self, epoch: LeaderEpoch) {
        if has_truncation_bug()
            && let Ok(bounds) = self.log.bounds()
        {
            let _ = self.log.truncate(epoch, bounds.high_watermark);
        }
    }
}

#[cfg(test)]
fn has_truncation_bug() -> bool {
    crate::platform::sim::has(crate::platform::sim::Bug::TruncateToHighWatermark)
}
