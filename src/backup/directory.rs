//! A backup's directory, and the order of its writes.
//!
//! ```text
//! ottla-backup                                   the manifest of the last finished run
//! ottla-backup-progress                          the manifest of a later run that has not finished
//! partitions/TOPIC_ID.INDEX.GENERATION/BASE.log  a segment
//! ```
//!
//! A segment is written only beyond the length that any saved manifest gives it. A manifest is replaced
//! atomically, after everything that it names is synced. A file is removed only once no manifest names it. So
//! a crash at any step leaves the last finished backup as it was.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::manifest::Manifest;
use super::medium::{Access, Medium};
use super::partition_copy::{PartitionCopy, SegmentWrite};
use crate::platform::{DiskError, DiskResult, Wait, WithPath, in_parallel, is_out_of_space};
use crate::protocol::FROM_NEWER_RELEASE;
use crate::types::{Id, Offset, TopicId};

const MANIFEST_FILE: &str = "ottla-backup";
const PROGRESS_FILE: &str = "ottla-backup-progress";
const PARTITIONS_DIR: &str = "partitions";
const LOCK_FILE: &str = ".lock";
/// What a directory may hold and still count as empty.
const HARMLESS_NAMES: [&str; 3] = [LOCK_FILE, "lost+found", "ottla-backup-progress.tmp"];
/// With more files than this to sync, one sync of the whole file system is quicker.
const MAX_SINGLE_SYNCS: usize = 500;
/// Write-back stays this far from the end of a file, because the next write there would have to wait for it.
const WRITE_BACK_STEP: u64 = 64 << 10;

/// A backup's directory, locked until the value is dropped.
#[derive(Debug)]
pub struct BackupDir {
    pub medium: Arc<dyn Medium>,
    pub path: PathBuf,
    /// The segments that were written since the last save.
    unsynced: Mutex<BTreeSet<PathBuf>>,
    _lock: Option<File>,
}

impl BackupDir {
    /// Opens a finished backup, and returns its manifest too.
    pub fn open_to_read(medium: Arc<dyn Medium>, path: &Path) -> Result<(Self, Manifest), String> {
        let names = medium.list(path).map_err(unreadable)?;
        let shown = path.display();
        // Look before locking, because a node's data directory has a lock file of the same name.
        if !holds_backup(&names) {
            return Err(format!(
                "{shown} holds no backup; name what `ottla backup --to` wrote, or a store by its URL"
            ));
        }
        let dir = Self::lock(medium, path, Access::Read)?;
        let manifest = dir.read_finished()?.ok_or(format!(
            "the first backup into {shown} has not finished; run `ottla backup --to` again to finish it"
        ))?;
        Ok((dir, manifest))
    }

    /// Opens or begins the backup of the cluster `cluster_id`. Returns the manifest from which the run goes
    /// on, and removes what an earlier run has left behind.
    pub fn open_to_write(
        medium: Arc<dyn Medium>,
        path: &Path,
        cluster_id: Id,
    ) -> Result<(Self, Manifest), String> {
        let shown = path.display();
        if !medium.is_remote() {
            create_durably(&*medium, path).map_err(unwritable)?;
        }
        let names = medium.list(path).map_err(unreadable)?;
        if !holds_backup(&names) && !names.iter().all(|name| HARMLESS_NAMES.contains(&name.as_str())) {
            return Err(format!("{shown} is not empty, and holds no backup; choose an empty directory"));
        }
        let dir = Self::lock(medium, path, Access::Write)?;
        let finished = dir.read_finished()?;
        // Damaged progress is only lost time. A crash can leave progress that is older than the backup.
        let progress = dir.read(PROGRESS_FILE)?.and_then(|bytes| Manifest::decode(&bytes).ok());
        let progress = progress.filter(|it| finished.as_ref().is_none_or(|last| last.sequence < it.sequence));
        let manifests: Vec<&Manifest> = finished.iter().chain(&progress).collect();
        if manifests.iter().any(|manifest| manifest.cluster_id != cluster_id) {
            return Err(format!(
                "{shown} holds a backup of another cluster, or of this one before it was recovered or \
                 restored; choose another directory, or check --bootstrap-server"
            ));
        }
        let blank = Manifest { cluster_id, ..Manifest::default() };
        let prepare = || -> DiskResult<()> {
            if manifests.is_empty() {
                // Claim the directory before anything else is in it.
                dir.medium.replace_private(&path.join(PROGRESS_FILE), &blank.encode())?;
            }
            dir.medium.create_private_dir(&path.join(PARTITIONS_DIR))?;
            // A run that was killed may have replaced a manifest and not have synced that.
            dir.medium.sync_dir(path)?;
            dir.remove_unnamed(&manifests)
        };
        prepare().map_err(unwritable)?;
        Ok((dir, progress.or(finished).unwrap_or(blank)))
    }

    fn lock(medium: Arc<dyn Medium>, path: &Path, access: Access) -> Result<Self, String> {
        let lock = medium.lock(&path.join(LOCK_FILE), access).map_err(|error| match access {
            _ if error.source.kind() == ErrorKind::WouldBlock => format!(
                "{} is in use by another `ottla backup` or `ottla restore`; wait for that to end",
                path.display()
            ),
            Access::Read => unreadable(error),
            Access::Write => unwritable(error),
        })?;
        Ok(Self { medium, path: path.into(), unsynced: Mutex::default(), _lock: lock })
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let path = self.path.join(name);
        if self.medium.is_remote() {
            return self.medium.read(&path).map_err(unreadable);
        }
        let file = match self.medium.open_to_read(&path) {
            Err(error) if error.source.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(unreadable)?,
        };
        let mut bytes = vec![0; self.medium.size(&path).map_err(unreadable)? as usize];
        file.read_at(&mut bytes, 0, Wait::Allowed).at(&path).map_err(unreadable)?;
        Ok(Some(bytes))
    }

    fn read_finished(&self) -> Result<Option<Manifest>, String> {
        let decoded = self.read(MANIFEST_FILE)?.map(|bytes| Manifest::decode(&bytes)).transpose();
        decoded.map_err(|why| {
            let remedy = match why == FROM_NEWER_RELEASE {
                true => "run a newer ottla",
                false => "use another copy of the backup, or back up into an empty directory",
            };
            format!("{} cannot be read, because {why}; {remedy}", self.path.join(MANIFEST_FILE).display())
        })
    }

    /// The directory of one generation of a partition's copy.
    pub fn partition_dir(&self, topic_id: TopicId, index: i32, generation: u64) -> PathBuf {
        self.path.join(PARTITIONS_DIR).join(format!("{topic_id}.{index}.{generation}"))
    }

    /// Whether each of the copy's files is there, and is long enough.
    pub fn has_files_of(&self, topic_id: TopicId, index: i32, copy: &PartitionCopy) -> Result<bool, String> {
        for segment in &copy.segments {
            let dir = self.partition_dir(topic_id, index, copy.generation);
            match self.medium.size(&dir.join(segment_name(segment.base_offset))) {
                Ok(size) if size >= segment.bytes => {}
                Err(error) if error.source.kind() != ErrorKind::NotFound => return Err(unreadable(error)),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Writes batches into a segment in `partition_dir`. They are durable after the next save.
    pub fn write(&self, partition_dir: &Path, write: &SegmentWrite) -> DiskResult<()> {
        let path = partition_dir.join(segment_name(write.base_offset));
        let file = if write.position == 0 {
            self.medium.create_private_dir(partition_dir)?;
            self.medium.create_private(&path)?
        } else {
            self.medium.open(&path)?
        };
        file.write_at(&write.bytes, &[], write.position).at(&path)?;
        let round_down = |position: u64| position - position % WRITE_BACK_STEP;
        let range = round_down(write.position)..round_down(write.position + write.bytes.len() as u64);
        if !range.is_empty() {
            file.start_write_back(range);
        }
        self.unsynced.lock().insert(path);
        Ok(())
    }

    /// Durably records how far an unfinished run has got.
    pub fn save_progress(&self, manifest: &mut Manifest) -> Result<(), String> {
        self.save(PROGRESS_FILE, manifest).map_err(unwritable)
    }

    /// Durably makes `manifest` the backup, and then removes what only earlier manifests named.
    pub fn save_finished(&self, manifest: &mut Manifest) -> Result<(), String> {
        self.save(MANIFEST_FILE, manifest).map_err(unwritable)?;
        self.medium.remove(&self.path.join(PROGRESS_FILE)).map_err(unwritable)?;
        self.remove_unnamed(&[&*manifest]).map_err(unwritable)
    }

    fn save(&self, name: &str, manifest: &mut Manifest) -> DiskResult<()> {
        self.sync_segments()?;
        manifest.sequence += 1;
        self.medium.replace_private(&self.path.join(name), &manifest.encode())
    }

    fn sync_segments(&self) -> DiskResult<()> {
        let files = Vec::from_iter(std::mem::take(&mut *self.unsynced.lock()));
        if files.is_empty() || (files.len() > MAX_SINGLE_SYNCS && self.medium.sync_file_system(&self.path)?) {
            return Ok(());
        }
        let synced = in_parallel(&files, |path| {
            self.medium.open(path)?.sync().at(path)?;
            self.medium.sync_dir(path.parent().expect("a segment is in a directory"))
        });
        synced.into_iter().collect::<DiskResult<()>>()?;
        self.medium.sync_dir(&self.path.join(PARTITIONS_DIR))
    }

    /// Removes the segments that none of `manifests` names. A name that a backup never gives is left alone.
    fn remove_unnamed(&self, manifests: &[&Manifest]) -> DiskResult<()> {
        let root = self.path.join(PARTITIONS_DIR);
        for dir_name in self.medium.list(&root)? {
            let Some((topic_id, index, generation)) = parse_partition_dir(&dir_name) else { continue };
            let copies = manifests.iter().filter_map(|it| it.topics.get(&topic_id)?.partitions.get(index));
            let segments = copies.filter(|copy| copy.generation == generation).flat_map(|it| &it.segments);
            let named: BTreeSet<_> = segments.map(|segment| segment_name(segment.base_offset)).collect();
            let dir = root.join(dir_name);
            if named.is_empty() {
                self.medium.remove_dir_all(&dir)?;
                continue;
            }
            for name in self.medium.list(&dir)? {
                if name.ends_with(".log") && !named.contains(&name) {
                    self.medium.remove(&dir.join(name))?;
                }
            }
        }
        Ok(())
    }
}

/// Whether a directory with these entries holds a backup, finished or not.
pub fn holds_backup(names: &[String]) -> bool {
    names.iter().any(|name| name == MANIFEST_FILE || name == PROGRESS_FILE)
}

pub fn segment_name(base_offset: Offset) -> String {
    format!("{:020}.log", base_offset.0)
}

/// Returns the topic id, the partition's index and the generation.
fn parse_partition_dir(name: &str) -> Option<(TopicId, usize, u64)> {
    let (topic_id, numbers) = name.split_once('.')?;
    let (index, generation) = numbers.split_once('.')?;
    Some((Id::parse(topic_id)?, index.parse().ok()?, generation.parse().ok()?))
}

/// Creates the directory and any missing parents, and syncs the name of each.
fn create_durably(medium: &dyn Medium, path: &Path) -> DiskResult<()> {
    let path = std::path::absolute(path).at(path)?;
    let is_missing = medium.size(&path).is_err_and(|error| error.source.kind() == ErrorKind::NotFound);
    let Some(parent) = path.parent().filter(|_| is_missing) else { return Ok(()) };
    create_durably(medium, parent)?;
    medium.create_private_dir(&path)?;
    medium.sync_dir(parent)
}

pub fn unreadable(error: DiskError) -> String {
    format!("cannot read {error}; check the path, and run the command as the user who took the backup")
}

pub fn unwritable(error: DiskError) -> String {
    let remedy = if is_out_of_space(&error.source) { "free some space" } else { "mend that" };
    format!("cannot write {error}; {remedy}, and run the backup again")
}
