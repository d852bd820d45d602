//! A replica's side of tiered storage: it keeps the log in line with the tiered state in the metadata, and reads the
//! records that have left the disk.
//!
//! The uploaded records are a prefix of every leader's log. A follower never needs the store: it gets from its leader
//! where to begin, and the leader epochs and producers from before that offset.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::session_wire::FetchPosition;
use super::topic_updates::TopicUpdates;
use super::{Partition, PartitionFetchResult, PartitionView};
use crate::metadata::{MetadataImage, ObjectId, PartitionState, TieredLog, changed_keys};
use crate::platform::{FileSlice, Wait, in_parallel};
use crate::protocol::{ErrorCode, Wire};
use crate::remote::{Download, Family, Manifest, Miss, PartitionObjects, RemoteReader, StoreError};
use crate::storage::{
    AbortedTxn, BatchesRead, LogError, LogResult, ReadLimits, TimestampAndOffset, Untiered,
};
use crate::types::{Isolation, LeaderEpoch, Offset};

/// What a replica of a tiered topic knows of the store.
#[derive(Debug)]
pub(super) struct TieredReplica {
    log: Arc<TieredLog>,
    /// `None` if this broker has no store, or the cluster has not used it yet.
    objects: Option<PartitionObjects>,
    /// Rising offsets, each with the largest timestamp below it. They begin at about the disk's first offset, and let a
    /// search by time for a record on the disk do without the store. Only a leader learns them.
    max_timestamps: Arc<Mutex<Vec<(Offset, i64)>>>,
}

/// Gives the replicas of the view `old` the tiered states that have changed in `image`, and prepares those of `updates`
/// that are about to lead. Call it after the updates' settings have been applied. Blocks on the disk.
pub(super) fn apply_tiered_states(
    old: &PartitionView,
    image: &MetadataImage,
    updates: &TopicUpdates<'_>,
    is_registered: bool,
) {
    for (topic_id, index) in changed_keys(&old.image.tiered_logs, &image.tiered_logs) {
        let partition =
            image.topic_by_id(*topic_id).and_then(|topic| old.local_partition(&topic.name, *index).ok());
        partition
            .filter(|it| it.topic_id == *topic_id)
            .inspect(|partition| partition.apply_tiered_state(image));
    }
    if is_registered && !image.tiered_logs.is_empty() {
        let replicas = updates.replicas().filter_map(|replica| Some((replica.partition?, replica.state)));
        let behind: Vec<_> =
            replicas.filter(|(partition, state)| partition.must_continue_tiered_log(state)).collect();
        in_parallel(&behind, |(partition, state)| partition.continue_tiered_log(state.leader_epoch));
    }
}

impl Partition {
    /// Takes over the partition's tiered state from `image`. The log must have the settings of that image.
    ///
    /// On a broker without a store, a tiered topic is an ordinary one until something has been uploaded.
    pub(super) fn apply_tiered_state(&self, image: &MetadataImage) {
        let mut tiered = self.tiered.lock();
        let is_tiered = self.log.config().is_tiered;
        if !is_tiered && tiered.is_none() {
            return;
        }
        let remote = self.context.remote.as_ref();
        let log = image.tiered_logs.get(&(self.topic_id, self.name.partition)).cloned();
        let log = log.or_else(|| remote.map(|_| Arc::default())).filter(|_| is_tiered);
        let family = remote
            .zip(image.store_ownership.as_ref())
            .map(|(it, ownership)| Family::of(&it.store, ownership));
        let objects =
            family.map(|family| family.partition(&self.name.topic, self.topic_id, self.name.partition));
        if is_tiered && remote.is_none() {
            self.context.missing_store_warning.call_once(|| {
                tracing::warn!(
                    "{} has remote.storage.enable=true, and this broker has no store, so it neither uploads records \
                     nor reads any from there; for that, set remote.log.storage.system.enable and remote.storage.url",
                    self.name
                )
            });
        }
        self.log.set_tiered(log.as_ref().map(|log| log.start_offset..log.end_offset));
        let continues =
            |old: &&Arc<TieredReplica>| log.as_ref().is_some_and(|new| new.end_offset >= old.log.end_offset);
        let max_timestamps =
            tiered.as_ref().filter(continues).map(|old| old.max_timestamps.clone()).unwrap_or_default();
        *tiered = log.map(|log| Arc::new(TieredReplica { log, objects, max_timestamps }));
    }

    /// The partition's tiered state, or `None` unless it is tiered.
    pub fn tiered_log(&self) -> Option<Arc<TieredLog>> {
        self.tiered.lock().as_ref().map(|tiered| tiered.log.clone())
    }

    /// Whether `offset` is below this replica's log, and the metadata does not show it as deleted.
    pub(super) fn may_be_tiered(&self, offset: Offset) -> bool {
        self.tiered_log().is_some_and(|log| offset >= log.start_offset)
            && self.log.offsets().is_ok_and(|offsets| offset < offsets.local_log_start_offset)
    }

    /// Whether `state` makes this replica the leader, although its log does not continue the uploaded records. That
    /// happens after an unclean election, on a new disk, and after a restore from the store.
    fn must_continue_tiered_log(&self, state: &PartitionState) -> bool {
        let Some(tiered) = self.tiered_log().filter(|_| state.leader == self.context.node) else {
            return false;
        };
        let has_diverged = tiered.last_epoch != LeaderEpoch::NONE
            && !tiered.is_empty()
            && self
                .log
                .leader_epoch_at(tiered.end_offset + -1)
                .is_some_and(|epoch| epoch != tiered.last_epoch);
        self.leader_epoch() != Ok(state.leader_epoch)
            && self.log.offsets().is_ok_and(|it| has_diverged || it.log_end_offset < tiered.next_offset())
    }

    /// Empties the log, and begins it after the uploaded records. Blocks on the disk. A failure takes the log offline.
    fn continue_tiered_log(&self, leader_epoch: LeaderEpoch) {
        let Some(offset) = self.tiered_log().map(|tiered| tiered.next_offset()) else { return };
        if self.log.size_bytes() > 0 {
            tracing::warn!(
                "{} is to lead, and lacks records that are in tiered storage; its log begins again after them, at \
                 offset {offset}",
                self.name
            );
        }
        self.log.become_follower(leader_epoch);
        if let Err(error) = self.log.truncate_fully_and_start_at(leader_epoch, offset) {
            self.log.take_offline(&error);
        }
    }

    /// Where the follower at `position` must begin its log again, and the encoded history before that offset. `None`
    /// if it may go on, or if nothing below that offset is tiered. `read` is the result of this leader's read for it.
    pub(super) fn follower_restart(
        &self,
        position: &FetchPosition,
        read: &PartitionFetchResult,
    ) -> Option<(Offset, Bytes)> {
        let offsets = read.offsets?;
        let local_start = offsets.local_log_start_offset;
        // After an unclean election this leader may know no earlier epoch, and so cannot vouch for the follower's records.
        let is_unverified = position.fetch_offset == local_start
            && local_start > offsets.log_start_offset
            && position.last_fetched_epoch != LeaderEpoch::NONE
            && self.log.leader_epoch_at(local_start + -1).is_none();
        let is_lost = is_unverified
            || read.error == Some(ErrorCode::OffsetOutOfRange)
            || read.diverging_epoch.is_some_and(|(_, end_offset)| end_offset <= local_start);
        let is_blank = position.last_fetched_epoch == LeaderEpoch::NONE
            && position.log_start_offset == position.fetch_offset;
        let tiered = (is_lost || is_blank).then(|| self.tiered_log())??;
        let skips_uploaded =
            self.context.remote.as_ref().is_some_and(|it| it.config().starts_followers_at_tiered_end);
        let mut start = if skips_uploaded { local_start.max(tiered.end_offset) } else { local_start };
        if !is_lost {
            start = start.max(position.fetch_offset);
            // Without any history to give, the follower would be just as blank afterwards.
            self.log.leader_epoch_at(start + -1)?;
        }
        let history = (start > offsets.log_start_offset).then(|| self.log.history_before(start))?.ok()?;
        Some((start, history.to_wire().into()))
    }

    /// As [`Self::read_batches`], for a read that has failed with [`LogError::Tiered`].
    /// It waits for nothing. Where the store has no records, `empty_until` says from where to go on.
    pub fn read_tiered(&self, offsets: Range<Offset>, limits: ReadLimits) -> Result<BatchesRead, Miss> {
        self.with_manifest(offsets.start, |reader, objects, manifest, end_offset| {
            reader.read(objects, manifest, offsets.start..offsets.end.min(end_offset), limits)
        })
    }

    /// Remembers from a recorded `manifest` what [`Self::max_tiered_timestamp_below`] needs.
    pub fn note_tiered_timestamps(&self, manifest: &Manifest) {
        let (Some(tiered), Ok(offsets)) = (self.tiered.lock().clone(), self.log.offsets()) else { return };
        let so_far = manifest.extents().scan(i64::MIN, |max, extent| {
            *max = extent.max_timestamp.max(*max);
            Some((extent.end_offset, *max))
        });
        *tiered.max_timestamps.lock() =
            so_far.filter(|(end, _)| *end >= offsets.local_log_start_offset).collect();
    }

    pub fn knows_tiered_timestamps(&self) -> bool {
        self.tiered_log().is_none_or(|log| self.max_tiered_timestamp_below(log.end_offset).is_some())
    }

    /// A timestamp that no tiered record below `offset` exceeds, if one is known that is better than the metadata's.
    pub fn max_tiered_timestamp_below(&self, offset: Offset) -> Option<i64> {
        let tiered = self.tiered.lock().clone()?;
        let max_timestamps = tiered.max_timestamps.lock();
        max_timestamps.get(max_timestamps.partition_point(|(end, _)| *end < offset)).map(|(_, max)| *max)
    }

    /// As [`RemoteReader::chunk_with_timestamp`]. The offset `from` must be one that has been uploaded.
    pub fn tiered_chunk_with_timestamp(
        &self,
        from: Offset,
        target: i64,
    ) -> Result<Option<(Bytes, Offset)>, Miss> {
        self.with_manifest(from, |reader, objects, manifest, _| {
            reader.chunk_with_timestamp(objects, manifest, from, target)
        })
    }

    /// Calls `read` with the manifest that covers `offset`, and with the offset at which that manifest ends.
    fn with_manifest<T>(
        &self,
        offset: Offset,
        read: impl FnOnce(&Arc<RemoteReader>, &PartitionObjects, ObjectId, Offset) -> Result<T, Miss>,
    ) -> Result<T, Miss> {
        // The metadata is behind the log, as on a follower just after an upload, or has just changed.
        let tiered = self
            .tiered
            .lock()
            .clone()
            .filter(|it| (it.log.start_offset..it.log.end_offset).contains(&offset));
        let tiered = tiered.ok_or_else(|| Miss::Pending(Download::soon()))?;
        let (Some(reader), Some(objects), Some(manifest)) =
            (&self.context.remote, &tiered.objects, tiered.log.manifest)
        else {
            return Err(Miss::Failed(StoreError::Unavailable(
                "this broker has no remote.storage.url".into(),
            )));
        };
        match read(reader, objects, manifest.id, tiered.log.end_offset) {
            // The leader may have replaced the object, and this follower not have heard of that yet.
            Err(Miss::Failed(error @ StoreError::Missing(_))) if self.leader_epoch().is_err() => {
                Err(Miss::Failed(error))
            }
            Err(Miss::Failed(error)) => {
                reader.report_damage(&self.name, &error);
                Err(Miss::Failed(error))
            }
            result => result,
        }
    }

    /// If the record at `offset` has left the disk, returns it with an estimate of its timestamp. The estimate assumes
    /// that the tiered records were written at an even pace, and needs no request to the store.
    pub fn estimate_tiered_record(&self, offset: Offset) -> Option<TimestampAndOffset> {
        let offsets = self.log.offsets().ok()?;
        let offset =
            Some(offset.max(offsets.log_start_offset)).filter(|it| *it < offsets.local_log_start_offset)?;
        let (first, all) = self.tiered_log()?.first_and_all()?;
        let share =
            (offset - first.end_offset).max(0) as f64 / (all.end_offset - first.end_offset).max(1) as f64;
        let timestamp =
            first.newest_ms + (all.newest_ms.saturating_sub(first.newest_ms) as f64 * share.min(1.0)) as i64;
        Some(TimestampAndOffset { offset, timestamp, leader_epoch: LeaderEpoch::NONE })
    }
}

/// What the uploads need of the log. Each of these blocks on the disk.
impl Partition {
    pub fn untiered(&self, from: Offset, limit: usize) -> LogResult<Untiered> {
        self.log.untiered(from, limit)
    }

    pub fn roll_segment(&self, base_offset: Offset) -> LogResult<()> {
        self.log.roll_segment(base_offset)
    }

    pub fn retained_from(&self, retention_ms: i64, retention_bytes: i64, now_ms: i64) -> LogResult<Offset> {
        self.log.retained_from(retention_ms, retention_bytes, now_ms)
    }

    /// The first records of `offsets`, which must be stable and end with a segment, and the aborted transactions among
    /// them. The records may end in part of a batch. `None` if `offsets` has no record.
    pub fn read_for_upload(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> LogResult<Option<(FileSlice, Vec<AbortedTxn>)>> {
        let limits =
            |max_bytes| ReadLimits { isolation: Isolation::ReadCommitted, max_bytes, min_one_batch: true };
        let first = self.log.read_batches(offsets.clone(), limits(1), Wait::Allowed)?;
        if first.empty_until >= offsets.end {
            return Ok(None);
        }
        let read = self.log.read(offsets.start, limits(max_bytes), Wait::Allowed)?;
        // The log has been truncated, so this replica no longer leads.
        let records = read.records.ok_or(LogError::Fenced)?;
        Ok(Some((records, read.aborted_txns.unwrap_or_default())))
    }
}
