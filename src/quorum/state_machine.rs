//! Raft's state machine: it applies committed entries to the [`MetadataImage`], keeps the latest batches for
//! brokers to fetch, and writes snapshots.
//!
//! `ottla-metadata.snapshot` is sealed with a version and a checksum, and is replaced atomically. It holds
//! the id of the last entry that it includes, the quorum's membership at that entry, and the image.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::QuorumError;
use super::types::{LogId, Payload, RaftEntry, SnapshotMeta, StoredMembership, Types};
use crate::metadata::{MetadataBatch, MetadataImage};
use crate::platform::{Disk, DiskResult, blocking};
use crate::protocol::wire::{self, Malformed};
use crate::protocol::{FROM_NEWER_RELEASE, Wire};

pub(super) const FILE: &str = "ottla-metadata.snapshot";
const VERSION: i16 = 1;
/// How many bytes of the latest batches stay in memory. A broker that is further behind gets the whole image.
const RECENT_BYTES: usize = 1 << 20;
/// What each partition adds to [`RECENT_BYTES`]. It leaves room for a failover that changes every partition.
const RECENT_BYTES_PER_PARTITION: usize = 128;
/// A larger batch is replayed on a blocking thread, so that it holds up no heartbeat.
const MAX_INLINE_BATCH_BYTES: usize = 16 << 10;
const SNAPSHOT_RETRY_BACKOFF: Duration = Duration::from_secs(5);
/// The estimated size of a log entry without its records.
pub(super) const ENTRY_BYTES: usize = 64;

pub(super) type MetadataSnapshot = SnapshotOf<Types, Arc<MetadataImage>>;

/// A handle on the state machine. Its clones share one state.
#[derive(Debug, Clone)]
pub struct MetadataStateMachine(Arc<StateMachineInner>);

#[derive(Debug)]
struct StateMachineInner {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    image: watch::Sender<Arc<MetadataImage>>,
    applied: Mutex<AppliedState>,
    /// The snapshot that the file holds. The lock is held while the file is replaced.
    saved: tokio::sync::Mutex<Option<MetadataSnapshot>>,
}

/// How far the log has been applied. Its lock is held while the image is replaced, so that the two agree.
#[derive(Debug, Default)]
struct AppliedState {
    meta: SnapshotMeta,
    /// The latest batches that changed the image, oldest first, each with its log index and its size without
    /// compression.
    recent: VecDeque<(u64, MetadataBatch, usize)>,
    recent_bytes: usize,
    bytes_since_snapshot: u64,
}

impl MetadataStateMachine {
    /// Loads the snapshot in `dir`, or starts from an empty image if there is none.
    pub(super) fn open(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self, QuorumError> {
        let path = dir.join(FILE);
        let saved = disk.read(&path)?.map(|bytes| decode(&bytes)).transpose();
        let saved = saved.map_err(|why| QuorumError::Damaged { path: path.clone(), why })?;
        let (meta, image) = saved.clone().map(|saved| (saved.meta, saved.snapshot)).unwrap_or_default();
        let image = watch::Sender::new(image);
        let applied = Mutex::new(AppliedState { meta, ..AppliedState::default() });
        Ok(Self(Arc::new(StateMachineInner { disk, dir: dir.into(), image, applied, saved: saved.into() })))
    }

    pub(super) fn images(&self) -> &watch::Sender<Arc<MetadataImage>> {
        &self.0.image
    }

    /// The id of the last applied entry, and the membership at that entry.
    pub(super) fn applied(&self) -> SnapshotMeta {
        self.0.applied.lock().meta.clone()
    }

    /// Whether at least `bytes` of entries have been applied since this last returned true. The caller must
    /// then start a snapshot.
    pub(super) fn take_snapshot_due(&self, bytes: u64) -> bool {
        let mut applied = self.0.applied.lock();
        let due = applied.bytes_since_snapshot >= bytes;
        if due {
            applied.bytes_since_snapshot = 0;
        }
        due
    }

    /// The batches that lead from the image at `index` to the latest image, or `None` if they are no longer
    /// in memory.
    pub(super) fn batches_since(&self, index: u64) -> Option<Vec<(u64, MetadataBatch)>> {
        let applied = self.0.applied.lock();
        let first = applied.recent.iter().rposition(|(_, batch, _)| batch.base_index == index)?;
        Some(applied.recent.range(first..).map(|(index, batch, _)| (*index, batch.clone())).collect())
    }

    /// Applies a committed entry, and returns whether it changed the image. A batch that was decided on
    /// another image than the current one is skipped.
    pub(super) fn apply_entry(&self, entry: RaftEntry) -> Result<bool, Malformed> {
        // Replay before taking the lock, which the quorum's thread needs. Entries are applied one at a time.
        let before = self.0.image.borrow().clone();
        let mut replayed = None;
        if let Payload::Normal(batch) = &entry.payload
            && batch.base_index == before.index
        {
            let mut image = MetadataImage::clone(&before);
            let plain_bytes = image.replay_batch(entry.log_id.index, batch)?;
            replayed = Some((image, plain_bytes));
        }
        let changed = replayed.is_some();
        let mut applied = self.0.applied.lock();
        match entry.payload {
            Payload::Normal(batch) => {
                if let Some((image, plain_bytes)) = replayed {
                    applied.remember_batch(&image, batch, plain_bytes);
                    self.0.image.send_replace(Arc::new(image));
                }
            }
            Payload::Blank => {}
            Payload::Membership(membership) => {
                applied.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership)
            }
        }
        applied.meta.last_log_id = Some(entry.log_id);
        applied.bytes_since_snapshot += ENTRY_BYTES as u64;
        Ok(changed)
    }

    /// Writes a snapshot of everything that has been applied.
    pub(super) async fn save_snapshot(&self) -> io::Result<MetadataSnapshot> {
        let snapshot = {
            let applied = self.0.applied.lock();
            MetadataSnapshot { meta: applied.meta.clone(), snapshot: self.0.image.borrow().clone() }
        };
        self.save(&snapshot).await.map(|()| snapshot)
    }

    /// Writes `snapshot` to disk durably, unless the file holds a newer one.
    async fn save(&self, snapshot: &MetadataSnapshot) -> io::Result<()> {
        let mut saved = self.0.saved.lock().await;
        if saved.as_ref().is_none_or(|saved| saved.meta.last_log_id <= snapshot.meta.last_log_id) {
            let shared = self.0.clone();
            let MetadataSnapshot { meta, snapshot: image } = snapshot.clone();
            let replace = move || write(&*shared.disk, &shared.dir, meta, image);
            blocking(replace).await.map_err(io::Error::other)?;
            *saved = Some(snapshot.clone());
        }
        Ok(())
    }
}

impl AppliedState {
    /// `image` is the result of `batch`, whose records have `plain_bytes` without compression.
    fn remember_batch(&mut self, image: &MetadataImage, batch: MetadataBatch, plain_bytes: usize) {
        self.bytes_since_snapshot += plain_bytes as u64;
        self.recent_bytes += ENTRY_BYTES + plain_bytes;
        self.recent.push_back((image.index, batch, plain_bytes));
        while self.recent_bytes > RECENT_BYTES + RECENT_BYTES_PER_PARTITION * image.user_partitions
            && let Some((_, _, oldest_bytes)) = self.recent.pop_front()
        {
            self.recent_bytes -= ENTRY_BYTES + oldest_bytes;
        }
    }
}

/// Durably replaces the snapshot file in `dir`.
pub(super) fn write(
    disk: &dyn Disk,
    dir: &Path,
    meta: SnapshotMeta,
    image: Arc<MetadataImage>,
) -> DiskResult<()> {
    disk.replace_private(&dir.join(FILE), &wire::add_checksum_header(VERSION, &(meta, image).to_wire()))
}

/// Decodes the content of a snapshot file.
pub(super) fn decode(bytes: &[u8]) -> Result<MetadataSnapshot, Malformed> {
    let (VERSION, body) = wire::read_checksum_header(bytes)? else { return Err(FROM_NEWER_RELEASE) };
    Wire::from_wire(body.rest()).map(|(meta, snapshot)| MetadataSnapshot { meta, snapshot })
}

impl RaftSnapshotBuilder<Types> for MetadataStateMachine {
    type SnapshotData = Arc<MetadataImage>;

    /// Tries until it succeeds. An error would stop Raft, although the log alone is enough to go on with.
    async fn build_snapshot(&mut self) -> io::Result<MetadataSnapshot> {
        let mut has_failed = false;
        loop {
            match self.save_snapshot().await {
                Ok(snapshot) => return Ok(snapshot),
                Err(_) if std::mem::replace(&mut has_failed, true) => {}
                Err(error) => tracing::error!("cannot snapshot the metadata, and will try again: {error}"),
            }
            tokio::time::sleep(SNAPSHOT_RETRY_BACKOFF).await;
        }
    }
}

impl RaftStateMachine<Types> for MetadataStateMachine {
    type SnapshotData = Arc<MetadataImage>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta { last_log_id, last_membership } = self.applied();
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let is_large =
                matches!(&entry.payload, Payload::Normal(it) if it.records.len() > MAX_INLINE_BATCH_BYTES);
            let machine = self.clone();
            let apply = move || machine.apply_entry(entry);
            let applied = if is_large { blocking(apply).await } else { apply() };
            let changed = applied.map_err(io::Error::other)?;
            if let Some(responder) = responder {
                responder.send(changed);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Arc<MetadataImage>) -> io::Result<()> {
        self.save(&MetadataSnapshot { meta: meta.clone(), snapshot: image.clone() }).await?;
        let mut applied = self.0.applied.lock();
        *applied = AppliedState { meta: meta.clone(), ..AppliedState::default() };
        self.0.image.send_replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<MetadataSnapshot>> {
        Ok(self.0.saved.lock().await.clone())
    }
}
