//! A partition's manifest: the list of its segments in the store.
//!
//! Each change writes a new manifest, and takes effect when the metadata log names that one. The newest segments are
//! listed in the manifest itself. Older ones are moved into *pages*, which never change, so a manifest grows by one
//! entry for each page.

use super::layout::{ObjectKind, PartitionObjects};
use super::store::{StoreError, StoreResult};
use crate::metadata::{Extent, ManifestSummary, ObjectId, TieredLog};
use crate::platform::IdGenerator;
use crate::protocol::message;
use crate::types::{Id, LeaderEpoch, Offset};

/// How many segments a page lists.
const PAGE_SEGMENTS: usize = if cfg!(test) { 4 } else { 256 };

message! {
    #[derive(Default)]
    pub struct Manifest {
        /// These three are as in [`TieredLog`], so that a partition can be restored from its manifest.
        pub start_offset: Offset,
        pub end_offset: Offset,
        pub last_epoch: LeaderEpoch,
        /// The leader epoch in which the manifest was written. No listed batch has a later one.
        pub leader_epoch: LeaderEpoch,
        /// The oldest segment, which may be listed in a page.
        first: Option<Extent>,
        pub(super) pages: Vec<PageEntry>,
        /// The segments that follow those of the pages. There may be gaps between their offsets.
        pub(super) segments: Vec<SegmentEntry>,
    }

    #[derive(Copy)]
    pub struct PageEntry {
        pub id: ObjectId,
        /// The page's segments that have not been deleted.
        pub extent: Extent,
    }

    #[derive(Copy)]
    pub struct SegmentEntry {
        pub id: ObjectId,
        pub extent: Extent,
        pub pieces: i32,
    }
}

/// What a manifest no longer refers to after a change.
#[derive(Debug, Default)]
pub struct Dropped {
    pub segments: Vec<SegmentEntry>,
    pub(super) pages: Vec<ObjectId>,
}

impl Dropped {
    /// Whether segments have been dropped that are not listed here.
    pub fn needs_sweep(&self) -> bool {
        self.segments.is_empty() && !self.pages.is_empty()
    }
}

impl ObjectId {
    /// A new name for an object of `owner` that the state with `sequence` is to refer to.
    pub fn draw(owner: Id, sequence: u64) -> Self {
        let (high, low) = IdGenerator::from_os().next_id().0.as_u64_pair();
        Self { owner, sequence, random: high ^ low }
    }
}

impl PageEntry {
    /// Those of the page's `segments` that have not been deleted.
    pub(super) fn remaining<'a>(&self, segments: &'a [SegmentEntry]) -> &'a [SegmentEntry] {
        &segments[segments.partition_point(|segment| segment.extent.base_offset < self.extent.base_offset)..]
    }
}

impl Manifest {
    /// A manifest without segments, to follow the state `log`.
    pub fn starting_at(start_offset: Offset, log: &TieredLog) -> Self {
        Self { start_offset, end_offset: log.end_offset, last_epoch: log.last_epoch, ..Self::default() }
    }

    pub fn push(&mut self, segment: SegmentEntry, last_epoch: LeaderEpoch) {
        debug_assert!(segment.extent.base_offset >= self.end_offset, "segments must not overlap");
        self.first.get_or_insert(segment.extent);
        self.segments.push(segment);
        self.end_offset = segment.extent.end_offset;
        self.last_epoch = last_epoch;
    }

    /// Drops the oldest segments for as long as `is_expired` says so, and raises the log start offset past them. It
    /// stops after a page, so that one change is bounded.
    pub async fn drop_oldest(
        &mut self,
        objects: &PartitionObjects,
        mut is_expired: impl FnMut(&Extent) -> bool,
    ) -> StoreResult<Dropped> {
        let mut dropped = Dropped::default();
        let Some(mut segments) = self.oldest_segments(objects).await? else {
            // Without the page, its segments go all at once, and only a sweep finds their objects.
            if is_expired(&self.pages[0].extent) {
                self.start_offset = self.start_offset.max(self.pages[0].extent.end_offset);
                dropped.pages.push(self.pages.remove(0).id);
            }
            return self.find_first(objects).await.map(|()| dropped);
        };
        let count = segments.iter().take_while(|segment| is_expired(&segment.extent)).count();
        dropped.segments = segments.drain(..count).collect();
        self.first = segments.first().map(|segment| segment.extent);
        match (self.pages.first_mut(), joined(segments.iter().map(|segment| segment.extent))) {
            (None, _) => self.segments = segments,
            (Some(page), Some(extent)) => page.extent = extent,
            (Some(_), None) => {
                dropped.pages.push(self.pages.remove(0).id);
                self.find_first(objects).await?;
            }
        }
        let dropped_to = dropped.segments.last().map(|segment| segment.extent.end_offset);
        self.start_offset = self.start_offset.max(dropped_to.unwrap_or_default());
        Ok(dropped)
    }

    /// Returns `None` if they are in a page that is missing or damaged.
    async fn oldest_segments(&self, objects: &PartitionObjects) -> StoreResult<Option<Vec<SegmentEntry>>> {
        let Some(page) = self.pages.first() else { return Ok(Some(self.segments.clone())) };
        match objects.read_page(page.id).await {
            Err(StoreError::Missing(_) | StoreError::Damaged(..)) => Ok(None),
            read => Ok(Some(page.remaining(&read?).to_vec())),
        }
    }

    async fn find_first(&mut self, objects: &PartitionObjects) -> StoreResult<()> {
        self.first = match self.oldest_segments(objects).await? {
            Some(segments) => segments.first().map(|segment| segment.extent),
            None => Some(self.pages[0].extent),
        };
        Ok(())
    }

    /// The pages and then the further segments, in the order of their offsets.
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.pages.iter().map(|page| page.extent).chain(self.segments.iter().map(|it| it.extent))
    }

    pub(super) async fn all_segments(&self, objects: &PartitionObjects) -> StoreResult<Vec<SegmentEntry>> {
        let mut segments = Vec::new();
        for page in &self.pages {
            segments.extend_from_slice(page.remaining(&objects.read_page(page.id).await?));
        }
        segments.extend_from_slice(&self.segments);
        Ok(segments)
    }

    /// The manifest without the records from `end_offset` on. A batch must begin there.
    pub async fn cut_at(self, objects: &PartitionObjects, end_offset: Offset) -> StoreResult<Self> {
        let mut cut = Self { start_offset: self.start_offset.min(end_offset), ..Self::default() };
        for mut segment in self.all_segments(objects).await? {
            if segment.extent.base_offset < end_offset {
                segment.extent.end_offset = segment.extent.end_offset.min(end_offset);
                cut.push(segment, LeaderEpoch::NONE);
            }
        }
        Ok(cut)
    }

    /// Stores the manifest, and any pages that it needs, for the state with `sequence`. Returns that state.
    pub async fn write(
        mut self,
        objects: &PartitionObjects,
        owner: Id,
        sequence: u64,
    ) -> StoreResult<TieredLog> {
        while self.segments.len() > PAGE_SEGMENTS {
            let segments: Vec<_> = self.segments.drain(..PAGE_SEGMENTS).collect();
            let id = ObjectId::draw(owner, sequence);
            objects.put_sealed(objects.key(ObjectKind::Page, id), id, &segments).await?;
            self.pages
                .extend(joined(segments.iter().map(|it| it.extent)).map(|extent| PageEntry { id, extent }));
        }
        let id = ObjectId::draw(owner, sequence);
        objects.put_sealed(objects.key(ObjectKind::Manifest, id), id, &self).await?;
        Ok(self.to_state(id))
    }

    /// The state that refers to this manifest, which is stored as `id`.
    pub fn to_state(&self, id: ObjectId) -> TieredLog {
        let first_and_all = self.first.zip(joined(self.extents()));
        TieredLog {
            sequence: id.sequence,
            start_offset: self.start_offset,
            end_offset: self.end_offset,
            last_epoch: self.last_epoch,
            manifest: Some(ManifestSummary { id, start_offset: self.start_offset, first_and_all }),
        }
    }
}

fn joined(extents: impl Iterator<Item = Extent>) -> Option<Extent> {
    extents.reduce(Extent::joined)
}

impl PartitionObjects {
    pub async fn read_manifest(&self, id: ObjectId) -> StoreResult<Manifest> {
        self.get_sealed(self.key(ObjectKind::Manifest, id), id).await
    }

    pub(super) async fn read_page(&self, id: ObjectId) -> StoreResult<Vec<SegmentEntry>> {
        self.get_sealed(self.key(ObjectKind::Page, id), id).await
    }

    /// Finds the latest manifest with a sequence above `after`, for when the metadata is lost or is older than the
    /// store. A later one of `owners` counts before an earlier one.
    ///
    /// The manifest may never have been recorded, but it lists only committed records. A replaced leader may have
    /// written it after its successor had swept its segments away, so those are looked for.
    pub async fn find_latest_manifest(
        &self,
        owners: &[Id],
        after: u64,
    ) -> StoreResult<Option<(ObjectId, Manifest)>> {
        for owner in owners.iter().rev() {
            for (kind, id) in self.list(*owner).await?.into_iter().rev() {
                if kind == ObjectKind::Manifest && id.sequence > after {
                    let manifest = self.read_manifest(id).await?;
                    if self.has_new_segments_of(&manifest, id.sequence).await? {
                        return Ok(Some((id, manifest)));
                    }
                }
            }
        }
        Ok(None)
    }

    /// As [`Self::find_latest_manifest`], for a restore. If no manifest is whole, it makes do with the latest. The flag
    /// says that objects are missing: those of that manifest, or the manifest itself.
    pub async fn find_manifest_to_restore(
        &self,
        owners: &[Id],
    ) -> StoreResult<(Option<(ObjectId, Manifest)>, bool)> {
        let mut found = self.find_latest_manifest(owners, 0).await;
        // A cluster that still runs may have replaced the manifest since the listing.
        for _ in 0..2 {
            if matches!(found, Err(StoreError::Missing(_))) {
                found = self.find_latest_manifest(owners, 0).await;
            }
        }
        if let found @ Some(_) = found? {
            return Ok((found, false));
        }
        let mut has_objects = false;
        for owner in owners.iter().rev() {
            let listed = self.list(*owner).await?;
            if let Some((_, id)) = listed.iter().rfind(|(kind, _)| *kind == ObjectKind::Manifest) {
                return Ok((Some((*id, self.read_manifest(*id).await?)), true));
            }
            has_objects |= !listed.is_empty();
        }
        Ok((None, has_objects))
    }

    /// Whether the store has all of the segments that were written for the manifest with `sequence`.
    async fn has_new_segments_of(&self, manifest: &Manifest, sequence: u64) -> StoreResult<bool> {
        let mut segments = manifest.segments.clone();
        for page in manifest.pages.iter().filter(|page| page.id.sequence == sequence) {
            match self.read_page(page.id).await {
                Err(StoreError::Missing(_)) => return Ok(false),
                page => segments.extend(page?),
            }
        }
        for segment in segments.iter().filter(|segment| segment.id.sequence == sequence) {
            let dir = self.key(ObjectKind::Segment(segment.extent.base_offset), segment.id);
            if self.store().list(dir).await?.objects.len() <= segment.pieces as usize {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
