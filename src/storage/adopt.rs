//! Copies a partition that Kafka wrote, in one pass. The batches stay as they are, and all else is made anew from them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::checkpoint::{Checkpoint, Saved};
use super::epochs::{self, Epochs};
use super::folder::{Folder, SNAPSHOT};
use super::log::Log;
use super::producers::Producers;
use super::segment::Segment;
use super::state::State;
use super::walk::{self, Walk};
use super::{LogError, LogResult, Store, snapshot};
use crate::config::TopicConfig;
use crate::platform::{Disk, OsDisk, Wait};
use crate::records::Batch;
use crate::types::{LeaderEpoch, Offset, TopicId};

const WRITE_BYTES: usize = 1 << 20;

/// A partition's folder, and what Kafka's checkpoints say of it.
#[derive(Debug, Clone)]
pub struct Foreign {
    pub path: PathBuf,
    pub topic_id: TopicId,
    pub config: Arc<TopicConfig>,
    /// No batch can be from a later one.
    pub leader_epoch: LeaderEpoch,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub cleaned_to: Offset,
    /// The log reaches at least this far, and only what follows may be torn.
    pub synced: Offset,
    pub has_stopped_cleanly: bool,
}

fn epochs_in(folder: &Path) -> Epochs {
    std::fs::read(folder.join(epochs::FILE)).ok().and_then(|bytes| Epochs::decode(&bytes)).unwrap_or_default()
}

impl Foreign {
    /// Whether it has seen a leader that the metadata does not know of.
    pub fn is_ahead(&self) -> bool {
        epochs_in(&self.path).latest() > Some(self.leader_epoch)
    }

    /// Returns what the user should know of it. Everything is synced.
    pub fn copy(&self, store: &Arc<Store>, to: PathBuf, copied_bytes: &AtomicU64) -> LogResult<Vec<String>> {
        let (segments, mut notes) = (walk::segments_in(&self.path)?, Vec::new());
        let Some((first, _)) = segments.first() else { return self.check_end(Offset(0)).map(|()| notes) };
        let folder = Folder { store: store.clone(), path: to };
        folder.disk().create_dir(&folder.path)?;
        if matches!(&segments[..], [(Offset(0), only)] if OsDisk.size(only)? == 0) {
            return self.check_end(Offset(0)).map(|()| notes);
        }
        let mut state = State::blank(&folder, self.config.clone(), *first);
        state.unload_segments();
        state.load_epochs(epochs_in(&self.path));
        let mut copy = Copy {
            folder: &folder,
            state,
            snapshots: walk::numbered_in(&self.path, SNAPSHOT)?,
            copied_bytes,
        };
        for (place, (base, path)) in segments.iter().enumerate() {
            let (mut walk, next) = (Walk::open(path)?, segments.get(place + 1).map(|(next, _)| *next));
            let limit = next.unwrap_or(Offset(i64::MAX)).min(Offset(base.0.saturating_add(1 << 31)));
            copy.segment(&mut walk, *base, limit, self.leader_epoch)?;
            let (end, position) = (copy.state.log_end_offset(), walk.position);
            let torn_bytes = walk.size - position;
            // Anything but an unfinished last write is for Kafka's own recovery, or a person, to judge.
            let may_be_torn = next.is_none() && !self.has_stopped_cleanly && end >= self.synced;
            if torn_bytes > 0 && (!may_be_torn || walk.skip_damage(end..limit)?) {
                return Err(LogError::damaged(
                    path,
                    format!("there is no sound batch at byte {position}, where offset {end} is next"),
                ));
            }
            notes.extend(
                (torn_bytes > 0).then(|| {
                    format!("ended in {torn_bytes} bytes of an unfinished write, which are left out")
                }),
            );
            let is_gap = |next: &Offset| {
                *next > end.max(self.log_start).max(self.cleaned_to) && !self.config.cleanup_policy.compact
            };
            notes.extend(next.filter(is_gap).map(|next| format!("has no records from offset {end} up to {next}; unless it was once compacted, a segment is missing")));
        }
        self.check_end(copy.state.log_end_offset())?;
        let deleted_to = copy
            .state
            .epochs()
            .first_offset()
            .filter(|it| *it > self.log_start.max(*first) && !self.has_stopped_cleanly);
        notes.extend(deleted_to.map(|to| format!("may have had its records below offset {to} deleted just before Kafka was killed; they are there again")));
        copy.take_snapshots_up_to(copy.state.log_end_offset());
        let mut state = copy.state;
        state.finish_import(self.log_start, self.high_watermark, self.cleaned_to);
        folder.write_topic_id(self.topic_id)?;
        let checkpoint = Checkpoint { topic_id: self.topic_id, rebuilding: true, ..Checkpoint::default() };
        let saved = Saved::new(checkpoint, Epochs::unsaved());
        let log = Log::assemble(folder, self.topic_id, state, saved);
        log.save(&mut log.saved.lock(), None).map(|()| notes)
    }

    /// A missing segment or a damaged offset would otherwise have offsets used twice, or records renumbered.
    fn check_end(&self, end: Offset) -> LogResult<()> {
        let synced = self.synced;
        if end < synced || (self.has_stopped_cleanly && synced > Offset(0) && end > synced) {
            return Err(LogError::damaged(
                &self.path,
                format!("it ends at offset {end}, and Kafka noted that it had synced up to {synced}"),
            ));
        }
        Ok(())
    }
}

struct Copy<'a> {
    folder: &'a Folder,
    state: State,
    /// Kafka's, in order. They may know of producers whose batches are gone, and have forgotten expired ones.
    snapshots: Vec<(Offset, PathBuf)>,
    copied_bytes: &'a AtomicU64,
}

impl Copy<'_> {
    /// Stops before the first batch that is not sound.
    fn segment(
        &mut self,
        walk: &mut Walk,
        base: Offset,
        limit: Offset,
        last_epoch: LeaderEpoch,
    ) -> LogResult<()> {
        let segment = Segment::new(self.folder, base);
        segment.create()?;
        let file = segment.log.clone();
        self.state.load_segment(segment);
        self.state.load_log_end_offset(base);
        let (mut pending, mut written) = (Vec::new(), 0);
        loop {
            let next = walk
                .peek(self.state.log_end_offset()..limit)?
                .filter(|(header, _)| header.leader_epoch <= last_epoch);
            if !pending.is_empty() && (next.is_none() || pending.len() >= WRITE_BYTES) {
                file.write_at(&pending, &[], written, Wait::Allowed)?;
                // The last page is left alone, because the next write to it would wait.
                let pages = |position: u64| position - position % (64 << 10);
                let range = pages(written)..pages(written + pending.len() as u64);
                if !range.is_empty() {
                    file.handle(Wait::Allowed)?.start_write_back(range);
                }
                self.copied_bytes.fetch_add(pending.len() as u64, Ordering::Relaxed);
                written += pending.len() as u64;
                pending.clear();
            }
            let Some((header, bytes)) = next else { break };
            let marker =
                header.is_control().then(|| Batch::take(&mut bytes.to_vec().into())?.marker()).flatten();
            pending.extend_from_slice(bytes);
            walk.position += header.size() as u64;
            self.take_snapshots_up_to(header.base_offset);
            self.state.import_batch(&header, marker);
        }
        // Records without timestamps are as old as their file.
        file.set_modified_ms(OsDisk.modified_ms(&walk.path)?)?;
        self.state.store_loaded_indexes()?;
        self.state.active().files()[..3].iter().try_for_each(|file| file.assume_dirty())
    }

    fn take_snapshots_up_to(&mut self, offset: Offset) {
        let due = self.snapshots.partition_point(|(at, _)| *at <= offset);
        let read = |(at, path): (Offset, PathBuf)| -> Option<Producers> {
            snapshot::decode(&std::fs::read(path).ok()?).ok().filter(|_| at >= self.state.log_end_offset())
        };
        if let Some(producers) = self.snapshots.drain(..due).rev().find_map(read) {
            self.state.load_producers(producers);
        }
    }
}
