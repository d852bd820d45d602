//! A store in memory, for tests and the simulation. It can be slow, fail requests before or after they take effect,
//! let a request take effect long after its caller has given up, and damage what it returns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::layout::{ObjectKind, PartitionObjects, unseal};
use super::manifest::{Manifest, SegmentEntry};
use super::store::{Backend, Listing, Store, StoreError, StoreResult};
use crate::metadata::ObjectId;
use crate::platform::Meter;
use crate::records::RecordBatch;

type Objects = BTreeMap<String, Bytes>;

/// How the store misbehaves. The default is not at all.
#[derive(Debug, Default, Clone, Copy)]
pub struct StoreFaults {
    pub max_delay: Duration,
    /// The share of requests that fail.
    pub failures: f64,
    /// The share of downloads in which a byte is changed.
    pub corruptions: f64,
}

/// Clones share the objects.
#[derive(Debug, Default, Clone)]
pub struct SimStore {
    pub objects: Arc<Mutex<Objects>>,
    pub faults: Arc<Mutex<StoreFaults>>,
    /// The key of each download so far.
    pub downloads: Arc<Mutex<Vec<String>>>,
}

/// What one manifest refers to.
#[derive(Debug, Default)]
pub struct StoredLog {
    /// The keys of all objects, the manifest's own among them.
    pub keys: Vec<String>,
    pub batches: Vec<RecordBatch>,
}

impl SimStore {
    /// A process's connection to the store.
    pub fn connect(&self, meter: &Meter) -> Arc<Store> {
        Store::new(Arc::new(self.clone()), "sim://store", None, meter)
    }

    pub fn keys(&self) -> Vec<String> {
        self.objects.lock().keys().cloned().collect()
    }

    /// Follows a manifest to its objects, without a request. Returns `None` if any of them is missing.
    pub fn inspect(&self, partition: &PartitionObjects, id: ObjectId) -> Option<StoredLog> {
        let objects = self.objects.lock();
        let mut log = StoredLog::default();
        let mut read = |key: String| objects.get(&key).cloned().inspect(|_| log.keys.push(key));
        let manifest: Manifest = unseal(&read(partition.key(ObjectKind::Manifest, id))?, id).unwrap();
        let mut segments = Vec::new();
        for page in &manifest.pages {
            let bytes = read(partition.key(ObjectKind::Page, page.id))?;
            segments
                .extend_from_slice(page.remaining(&unseal::<Vec<SegmentEntry>>(&bytes, page.id).unwrap()));
        }
        for segment in segments.iter().chain(&manifest.segments) {
            read(partition.index_key(segment.extent.base_offset, segment.id))?;
            for piece in 0..segment.pieces {
                let mut bytes = read(partition.piece_key(segment.extent.base_offset, segment.id, piece))?;
                let batches = std::iter::from_fn(|| RecordBatch::take(&mut bytes));
                log.batches.extend(batches.filter(|it| it.header.base_offset < segment.extent.end_offset));
            }
        }
        Some(log)
    }

    fn change(&self, change: impl FnOnce(&mut Objects) + Send + 'static) -> BoxFuture<'_, StoreResult<()>> {
        self.serve(move |objects| {
            change(objects);
            Ok(())
        })
    }

    fn serve<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Objects) -> StoreResult<T> + Send + 'static,
    ) -> BoxFuture<'_, StoreResult<T>> {
        let faults = *self.faults.lock();
        let delay = move || tokio::time::sleep(faults.max_delay.mul_f64(fastrand::f64()));
        let fails = fastrand::f64() < faults.failures;
        let takes_effect = !fails || fastrand::bool();
        let objects = self.objects.clone();
        // The task belongs to no simulated process, so it outlives a caller that is killed.
        let task = tokio::spawn(async move {
            delay().await;
            takes_effect.then(|| request(&mut objects.lock()))
        });
        Box::pin(async move {
            delay().await;
            match fails {
                true => Err(StoreError::Unavailable("the simulated store fails".into())),
                false => task.await.unwrap().unwrap(),
            }
        })
    }
}

impl Backend for SimStore {
    fn put(&self, key: String, bytes: Bytes) -> BoxFuture<'_, StoreResult<()>> {
        self.change(move |objects| drop(objects.insert(key, bytes)))
    }

    fn get(&self, key: String, range: Option<Range<u64>>) -> BoxFuture<'_, StoreResult<Bytes>> {
        self.downloads.lock().push(key.clone());
        let is_corrupted = fastrand::f64() < self.faults.lock().corruptions;
        self.serve(move |objects| {
            let object = objects.get(&key).ok_or(StoreError::Missing(key))?;
            let range =
                range.map_or(0..object.len(), |it| it.start as usize..object.len().min(it.end as usize));
            let mut bytes = object[range].to_vec();
            if is_corrupted {
                let position = fastrand::usize(..bytes.len());
                bytes[position] ^= 1;
            }
            Ok(bytes.into())
        })
    }

    fn list(&self, dir: String) -> BoxFuture<'_, StoreResult<Listing>> {
        self.serve(move |objects| {
            let prefix = if dir.is_empty() { dir } else { format!("{dir}/") };
            let mut listing = Listing::default();
            for (key, bytes) in
                objects.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix))
            {
                match key[prefix.len()..].split_once('/') {
                    Some((dir, _)) => listing.dirs.push(dir.into()),
                    None => listing.objects.push((key[prefix.len()..].into(), bytes.len() as u64)),
                }
            }
            listing.dirs.dedup();
            Ok(listing)
        })
    }

    fn delete(&self, keys: Vec<String>) -> BoxFuture<'_, StoreResult<()>> {
        self.change(move |objects| keys.iter().for_each(|key| drop(objects.remove(key))))
    }

    fn delete_dir(&self, dir: String) -> BoxFuture<'_, StoreResult<()>> {
        self.change(move |objects| objects.retain(|key, _| !key.starts_with(&format!("{dir}/"))))
    }
}
