//! A backup in an object store, made to look like the directory that the rest of the backup writes.
//!
//! An object cannot be appended to, so a segment `BASE.log` is the objects `BASE.log/POSITION`, one for each write. Where
//! two overlap, the later position counts. Every write is durable when it returns.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::medium::{Access, Medium};
use super::store_lock::StoreLock;
use crate::platform::{Disk, DiskFile, DiskResult, FileSystem, Wait, WithPath};
use crate::remote::{Store, StoreError, StoreResult};

/// The store as a file system. Its paths begin with the store's URL.
#[derive(Debug, Clone)]
pub struct StoreMedium(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    store: Arc<Store>,
    lock: OnceLock<StoreLock>,
    /// Where this process's last write to each segment has ended.
    written_to: Mutex<BTreeMap<String, u64>>,
}

/// One segment.
#[derive(Debug)]
struct StoredSegment {
    medium: StoreMedium,
    key: String,
    /// The position and the size of each part. It is listed only for reading.
    parts: Vec<(u64, u64)>,
    /// The position and the bytes of the part that was read last.
    last_part: Mutex<Option<(u64, Bytes)>>,
}

impl StoreMedium {
    pub fn new(store: Arc<Store>) -> Self {
        Self(Arc::new(Shared { store, lock: OnceLock::new(), written_to: Mutex::default() }))
    }

    pub fn root(&self) -> PathBuf {
        self.0.store.to_string().into()
    }

    fn key(&self, path: &Path) -> String {
        path.strip_prefix(self.root())
            .expect("a backup stays in its directory")
            .to_string_lossy()
            .into_owned()
    }

    fn request<T: Send + 'static, F>(&self, request: impl FnOnce(Arc<Store>) -> F) -> io::Result<T>
    where
        F: Future<Output = StoreResult<T>> + Send + 'static,
    {
        self.0.store.wait_for(request(self.0.store.clone())).map_err(|error| match error {
            StoreError::Missing(_) => io::Error::new(ErrorKind::NotFound, error),
            _ => io::Error::other(error),
        })
    }

    /// As [`Self::request`], for a request that changes the store, and so needs the lock.
    fn change<F>(&self, request: impl FnOnce(Arc<Store>) -> F) -> io::Result<()>
    where
        F: Future<Output = StoreResult<()>> + Send + 'static,
    {
        self.0.lock.get().expect("a backup is locked before it is written").check()?;
        self.request(request)
    }

    /// The position and the size of each of a segment's parts, in order.
    fn parts(&self, key: &str) -> io::Result<Vec<(u64, u64)>> {
        let dir = key.to_owned();
        let objects = self.request(async |store| store.list(dir).await)?.objects;
        let parts: BTreeMap<u64, u64> =
            objects.iter().filter_map(|(name, size)| Some((name.parse().ok()?, *size))).collect();
        Ok(parts.into_iter().collect())
    }

    fn segment(&self, path: &Path, parts: Vec<(u64, u64)>) -> Arc<dyn DiskFile> {
        Arc::new(StoredSegment {
            medium: self.clone(),
            key: self.key(path),
            parts,
            last_part: Mutex::default(),
        })
    }
}

fn part_key(segment: &str, position: u64) -> String {
    format!("{segment}/{position:020}")
}

impl Medium for StoreMedium {
    fn open_to_read(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(self.segment(path, self.parts(&self.key(path)).at(path)?))
    }

    /// A reader takes no lock, so that it needs no right to write.
    fn lock(&self, path: &Path, access: Access) -> DiskResult<Option<File>> {
        if access == Access::Write {
            let lock = StoreLock::take(self.0.store.clone(), self.key(path)).at(path)?;
            self.0.lock.set(lock).expect("a backup is locked once");
        }
        Ok(None)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn sync_file_system(&self, _: &Path) -> DiskResult<bool> {
        Ok(true)
    }
}

impl Disk for StoreMedium {
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(self.segment(path, Vec::new()))
    }

    /// The first write removes whatever the segment had.
    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        self.open(path)
    }

    fn list(&self, dir: &Path) -> DiskResult<Vec<String>> {
        let key = self.key(dir);
        let listing = self.request(async |store| store.list(key).await).at(dir)?;
        let mut names: Vec<_> =
            listing.objects.into_iter().map(|(name, _)| name).chain(listing.dirs).collect();
        names.sort();
        Ok(names)
    }

    /// The size of a segment, up to the first part that is missing.
    fn size(&self, path: &Path) -> DiskResult<u64> {
        let parts = self.parts(&self.key(path)).at(path)?;
        let size = parts
            .iter()
            .fold(0, |end, (position, size)| if *position <= end { position + size } else { end });
        if parts.is_empty() { Err(ErrorKind::NotFound.into()).at(path) } else { Ok(size) }
    }

    fn modified_ms(&self, path: &Path) -> DiskResult<i64> {
        Err(ErrorKind::Unsupported.into()).at(path)
    }

    fn rename(&self, from: &Path, _: &Path) -> DiskResult<()> {
        Err(ErrorKind::Unsupported.into()).at(from)
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        if path.extension().is_some_and(|extension| extension == "log") {
            return self.remove_dir_all(path);
        }
        let key = self.key(path);
        self.change(async |store| store.delete(vec![key]).await).at(path)
    }

    fn create_dir(&self, _: &Path) -> DiskResult<()> {
        Ok(())
    }

    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()> {
        let key = self.key(dir);
        self.change(async |store| store.delete_dir(key).await).at(dir)
    }

    fn sync_dir(&self, _: &Path) -> DiskResult<()> {
        Ok(())
    }

    fn file_system(&self, _: &Path) -> Option<Arc<dyn FileSystem>> {
        None
    }

    fn read(&self, path: &Path) -> DiskResult<Option<Vec<u8>>> {
        let key = self.key(path);
        match self.request(async |store| store.get(key, None).await) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read.at(path)?.into())),
        }
    }

    fn replace_private(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        let key = self.key(path);
        let bytes = Bytes::copy_from_slice(bytes);
        self.change(async |store| store.put(key, bytes).await).at(path)
    }
}

impl DiskFile for StoredSegment {
    fn read_at(&self, mut buffer: &mut [u8], mut position: u64, _: Wait) -> io::Result<()> {
        while !buffer.is_empty() {
            let (earlier, later) =
                self.parts.split_at(self.parts.partition_point(|(start, _)| *start <= position));
            let (start, _) = *earlier.last().ok_or(ErrorKind::UnexpectedEof)?;
            let mut last_part = self.last_part.lock();
            let bytes = match last_part.take().filter(|(cached, _)| *cached == start) {
                Some((_, bytes)) => bytes,
                None => {
                    let key = part_key(&self.key, start);
                    self.medium.request(async |store| store.get(key, None).await)?
                }
            };
            let end = later.first().map_or(u64::MAX, |(next, _)| *next).min(start + bytes.len() as u64);
            let count = Some(end.saturating_sub(position) as usize)
                .filter(|it| *it > 0)
                .ok_or(ErrorKind::UnexpectedEof)?;
            let (filled, rest) = buffer.split_at_mut(count.min(buffer.len()));
            filled.copy_from_slice(&bytes[(position - start) as usize..][..filled.len()]);
            position += filled.len() as u64;
            buffer = rest;
            *last_part = Some((start, bytes));
        }
        Ok(())
    }

    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()> {
        let written_to = &self.medium.0.written_to;
        let last_end = written_to.lock().remove(&self.key);
        if last_end != Some(position) {
            // An interrupted run, or a stretch that could not be trusted, may have written past this position.
            let stale = self.medium.parts(&self.key)?.into_iter().filter(|(start, _)| *start > position);
            let keys: Vec<_> = stale.map(|(start, _)| part_key(&self.key, start)).collect();
            self.medium.change(async |store| store.delete(keys).await)?;
        }
        let key = part_key(&self.key, position);
        let bytes = Bytes::from([head, tail].concat());
        let end = position + bytes.len() as u64;
        self.medium.change(async |store| store.put(key, bytes).await)?;
        written_to.lock().insert(self.key.clone(), end);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
