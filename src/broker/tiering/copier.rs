//! A leader's work in the store for one partition: uploads, retention and the sweep.
//!
//! Each step writes new objects, has the controller record the new manifest, and only then deletes what that replaces.
//! A step that fails anywhere leaves the recorded state whole. What it has written is left for a sweep, because a
//! request that seems to have failed may still take effect.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::plan::Plan;
use super::state::Tiering;
use crate::controller::{TieredLogChange, TieredLogEdit};
use crate::metadata::{ObjectId, TieredLog};
use crate::platform::{Now, blocking};
use crate::remote::{
    Access, Dropped, Family, Manifest, PIECE_BYTES, PartitionObjects, Priority, SegmentEntry, SegmentUpload,
    StoreError,
};
use crate::replication::{Partition, PartitionView};
use crate::storage::{LogError, UntieredSegment};
use crate::types::{Id, LeaderEpoch, Offset, TopicId};

const WARNING_INTERVAL: Duration = Duration::from_secs(300);
/// A segment that has waited this long for its upload takes processor time from clients.
const SPARE_TIME_PATIENCE: Duration = Duration::from_secs(15);

/// Why a step has ended early. The next round tries again.
#[derive(Debug, thiserror::Error)]
enum StepError {
    /// The leadership, the tiered state or the access to the store has changed.
    #[error("it has been overtaken")]
    Overtaken,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Log(#[from] LogError),
}

type StepResult<T> = Result<T, StepError>;

/// The work for one partition in one leader epoch. Only one runs for a partition at a time.
pub(super) struct Copier {
    tiering: Arc<Tiering>,
    partition: Arc<Partition>,
    leader_epoch: LeaderEpoch,
    objects: PartitionObjects,
}

impl Copier {
    pub fn new(
        tiering: &Arc<Tiering>,
        view: &PartitionView,
        partition: &Arc<Partition>,
        leader_epoch: LeaderEpoch,
    ) -> Option<Self> {
        let family = Family::of(&tiering.reader.store, view.image.store_ownership.as_ref()?);
        let objects = family.partition(&partition.name.topic, partition.topic_id, partition.name.partition);
        Some(Self { tiering: tiering.clone(), partition: partition.clone(), leader_epoch, objects })
    }

    /// Sweeps if `sweeps` says so, and then works until nothing is due.
    pub async fn run(self, sweeps: bool) {
        // A sweep that fails, as without the right to delete, must not stop the uploads.
        let swept = if sweeps { self.sweep().await } else { Ok(()) };
        let mut stepped = Ok(true);
        while matches!(stepped, Ok(true)) {
            stepped = self.step().await;
        }
        let result = stepped.and(swept);
        match &result {
            Ok(())
            | Err(
                StepError::Overtaken
                | StepError::Log(LogError::Closed | LogError::Offline | LogError::OutOfRange),
            ) => {}
            Err(StepError::Store(error @ (StoreError::Missing(_) | StoreError::Damaged(..)))) => {
                if self.current().is_ok() {
                    self.tiering.reader.report_damage(&self.partition.name, error);
                }
            }
            // The check of the store warns of its failures.
            Err(StepError::Store(_)) if self.objects.store().failure().is_some() => {}
            Err(error) => {
                if self.tiering.meter.may_log_every(WARNING_INTERVAL, "tiering") {
                    tracing::warn!("cannot upload {}, and will try again: {error}", self.partition.name);
                }
            }
        }
        if let Some(progress) = self.tiering.partitions.lock().get_mut(&self.key()) {
            progress.is_busy = false;
            if result.is_err() {
                progress.sweep_soon();
            }
        }
    }

    fn key(&self) -> (TopicId, i32) {
        (self.partition.topic_id, self.partition.name.partition)
    }

    /// The recorded state, and what this broker may do in the store.
    fn current(&self) -> StepResult<(TieredLog, Access)> {
        let view = self.tiering.metadata_cache.view();
        let log =
            view.image.tiered_logs.get(&self.key()).map(|log| TieredLog::clone(log)).unwrap_or_default();
        let access = self.tiering.access().filter(|_| self.partition.leader_epoch() == Ok(self.leader_epoch));
        Ok((log, access.ok_or(StepError::Overtaken)?))
    }

    /// Makes one new manifest if any is due, and returns whether it did.
    async fn step(&self) -> StepResult<bool> {
        let _turn = self.tiering.busy_partitions.acquire().await;
        let (log, access) = self.current()?;
        let Some(mut plan) = self.plan(&log).await?.filter(Plan::needs_store) else { return Ok(false) };
        let local_start = plan.offsets.local_log_start_offset;
        if plan.has_gap && self.adopt_later_manifest(&log, access.owner).await? {
            return Ok(true);
        }
        let mut manifest = match log.manifest.filter(|_| !log.is_empty()) {
            None => Manifest::starting_at(log.start_offset.max(local_start), &log),
            Some(summary) => match self.objects.read_manifest(summary.id).await {
                Err(StoreError::Missing(_)) if self.adopt_later_manifest(&log, access.owner).await? => {
                    return Ok(true);
                }
                read => read?,
            },
        };
        manifest.start_offset = manifest.start_offset.max(log.start_offset);
        if plan.has_gap && !log.is_empty() {
            tracing::warn!(
                "the offsets {} to {} of {} are neither in tiered storage nor on this disk, and consumers skip them",
                log.end_offset,
                local_start + -1,
                self.partition.name
            );
            manifest.end_offset = local_start;
            manifest.last_epoch = LeaderEpoch::NONE;
        }
        let dropped = match plan.must_trim {
            true => manifest.drop_oldest(&self.objects, |segment| plan.retention.drops(segment)).await?,
            false => Dropped::default(),
        };
        let sequence = log.sequence + 1;
        let mut base_offset = log.next_offset().max(local_start);
        let uploads = plan.uploads.iter().map(|segment| {
            let id = ObjectId::draw(access.owner, sequence);
            self.upload(id, std::mem::replace(&mut base_offset, segment.end_offset), *segment)
        });
        for (segment, last_epoch) in try_join_all(uploads).await? {
            manifest.push(segment, last_epoch);
        }
        self.commit_manifest(&log, manifest, access.owner, sequence).await?;
        self.log_deletion(&dropped);

        let partition = self.partition.clone();
        blocking(move || partition.apply_retention(Now::wall_ms())).await?;
        let replaced = log.manifest.map(|summary| summary.id);
        let deleted = self.objects.delete_replaced(replaced, &dropped, &self.current()?.1.deletable).await;
        // A manifest whose records had all been deleted was not read, so only a sweep finds its segments.
        if deleted.is_err() || dropped.needs_sweep() || (log.is_empty() && replaced.is_some()) {
            self.tiering.partitions.lock().get_mut(&self.key()).into_iter().for_each(|it| it.sweep_soon());
        }
        Ok(true)
    }

    /// Returns `None` if the partition is no longer tiered.
    async fn plan(&self, log: &TieredLog) -> StepResult<Option<Plan>> {
        if self.partition.tiered_log().is_none() {
            return Ok(None);
        }
        let partition = self.partition.clone();
        let recorded = log.clone();
        let circumstances = self.tiering.circumstances(&partition);
        let plan = blocking(move || Plan::make(&partition, &recorded, circumstances)).await?;
        self.tiering.partitions.lock().get_mut(&self.key()).map(|progress| progress.note(&plan, log));
        Ok(Some(plan))
    }

    /// Uploads the records from `base_offset` to the end of `segment`.
    async fn upload(
        &self,
        id: ObjectId,
        base_offset: Offset,
        segment: UntieredSegment,
    ) -> StepResult<(SegmentEntry, LeaderEpoch)> {
        let mut upload =
            SegmentUpload::new(self.objects.clone(), self.tiering.uploads.clone(), id, base_offset);
        while upload.next_offset() < segment.end_offset {
            // A check of the store that has failed meanwhile is no reason to give the pieces up.
            let has_other_owner = self.tiering.access().is_some_and(|access| access.owner != id.owner);
            if has_other_owner || self.partition.leader_epoch() != Ok(self.leader_epoch) {
                return Err(StepError::Overtaken);
            }
            let partition = self.partition.clone();
            let offsets = upload.next_offset()..segment.end_offset;
            let read = blocking(move || partition.read_for_upload(offsets, PIECE_BYTES)).await?;
            // Compaction may have left a gap at the end of the segment, before the topic was tiered.
            let Some((records, aborted_txns)) = read else { break };
            upload.add_piece(records, aborted_txns, self.priority()).await?;
        }
        Ok(upload.finish(segment.end_offset, segment.newest_ms).await?)
    }

    /// Uploads use spare time for as long as that is enough.
    fn priority(&self) -> Priority {
        let waited = self.tiering.partitions.lock().get(&self.key()).map(|progress| progress.waited());
        let needs_room = self.partition.log_dir().gate.space().is_some_and(|space| space.is_nearly_full());
        if needs_room || waited >= Some(SPARE_TIME_PATIENCE) { Priority::Low } else { Priority::SpareTime }
    }

    /// Writes `manifest`, and makes it the successor of the recorded state `old`.
    async fn commit_manifest(
        &self,
        old: &TieredLog,
        mut manifest: Manifest,
        owner: Id,
        sequence: u64,
    ) -> StepResult<()> {
        manifest.leader_epoch = self.leader_epoch;
        self.record(old, manifest.clone().write(&self.objects, owner, sequence).await?).await?;
        self.partition.note_tiered_timestamps(&manifest);
        Ok(())
    }

    /// Replaces the recorded state `old` with `new`.
    async fn record(&self, old: &TieredLog, new: TieredLog) -> StepResult<()> {
        let expected = (new.sequence, new.manifest);
        let edit = TieredLogEdit::Replace(old.sequence, new);
        self.tiering
            .commit(TieredLogChange { partition: self.key(), leader_epoch: self.leader_epoch, edit })
            .await;
        let view = self.tiering.metadata_cache.view();
        let recorded = view.image.tiered_logs.get(&self.key()).map(|log| (log.sequence, log.manifest));
        if recorded == Some(expected) { Ok(()) } else { Err(StepError::Overtaken) }
    }

    fn log_deletion(&self, dropped: &Dropped) {
        if let Some(all) =
            dropped.segments.iter().map(|segment| segment.extent).reduce(|all, next| all.joined(next))
        {
            tracing::info!(
                "retention deletes {} segment(s) of {} from tiered storage, with offsets {} to {} and {} bytes, because \
                 they exceed retention.ms or retention.bytes, or are below the log start offset",
                dropped.segments.len(),
                self.partition.name,
                all.base_offset,
                all.end_offset + -1,
                all.bytes
            );
        }
    }

    /// Goes on from a later manifest than the recorded one, if the store has any. That is the case if the metadata is
    /// from a copy, or has been recovered. Only the records that this leader's log follows on are taken over.
    async fn adopt_later_manifest(&self, log: &TieredLog, owner: Id) -> StepResult<bool> {
        let view = self.tiering.metadata_cache.view();
        let owners = view.image.store_ownership.as_ref().map(|it| it.owners.clone()).unwrap_or_default();
        drop(view);
        let Some((id, later)) = self.objects.find_latest_manifest(&owners, log.sequence).await? else {
            return Ok(false);
        };
        let end_offset = log.end_offset.max(self.partition.offsets()?.local_log_start_offset);
        let mut manifest = later.cut_at(&self.objects, end_offset).await?;
        manifest.end_offset = end_offset;
        manifest.last_epoch = if end_offset == log.end_offset { log.last_epoch } else { LeaderEpoch::NONE };
        self.commit_manifest(log, manifest, owner, id.sequence + 1).await?;
        tracing::info!(
            "the store is ahead of the metadata of {}, which takes over its later manifest",
            self.partition.name
        );
        Ok(true)
    }

    /// Deletes the partition's garbage.
    async fn sweep(&self) -> StepResult<()> {
        let _turn = self.tiering.busy_partitions.acquire().await;
        loop {
            let (log, access) = self.current()?;
            // The objects that fill a gap may be in the store, and must be adopted before anything counts as garbage.
            if self.plan(&log).await?.is_some_and(|plan| plan.has_gap) {
                return Err(StepError::Overtaken);
            }
            if let Some(summary) = log.manifest.filter(|_| !self.partition.knows_tiered_timestamps())
                && let Ok(manifest) = self.objects.read_manifest(summary.id).await
            {
                self.partition.note_tiered_timestamps(&manifest);
            }
            match self.objects.sweep(&log, &access.deletable).await {
                Err(StoreError::Missing(_)) if self.adopt_later_manifest(&log, access.owner).await? => {}
                // Raising the sequence keeps these objects from ever being recorded, so that they count as garbage.
                Ok(sequence) if sequence > log.sequence => {
                    self.record(&log, TieredLog { sequence, ..log.clone() }).await?
                }
                swept => return Ok(swept.map(drop)?),
            }
        }
    }
}
