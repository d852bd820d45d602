//! Lets a response send records from the cache, as it sends others from a segment file.
//!
//! A response does not keep its chunks alive. They are protected for as long as the client takes bytes now and then.
//! After that a full cache evicts them, and the connection is closed, as it is if a segment is deleted during a send.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::RemoteReader;
use super::chunks::CHUNK_PROTECTION;
use crate::platform::{DiskFile, FileSlice, FileSource, Wait};
use crate::remote::cache::{Key, Value};

/// Parts of cached chunks, which read like one file.
#[derive(Debug)]
pub(super) struct LeasedChunks {
    reader: Arc<RemoteReader>,
    /// Each chunk, the bytes of it, and whether the reader has come to its end.
    parts: Vec<(Key, Range<usize>, bool)>,
}

impl LeasedChunks {
    pub fn new(reader: Arc<RemoteReader>) -> Self {
        Self { reader, parts: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(|(_, bytes, _)| bytes.len()).sum()
    }

    pub fn add(&mut self, key: Key, bytes: Range<usize>, is_used_up: bool) {
        let mut cache = self.reader.chunks.lock();
        cache.entry(key).into_iter().for_each(|entry| entry.leases += 1);
        cache.protect(key, |_| Instant::now() + CHUNK_PROTECTION);
        self.parts.push((key, bytes, is_used_up));
    }

    pub fn into_slice(self) -> Option<FileSlice> {
        let len = self.len();
        (len > 0).then(|| FileSlice { file: Arc::new(self), position: 0, len })
    }
}

impl RemoteReader {
    /// Ends the protection of a chunk that is used up, unless a response is still being sent from it.
    pub(super) fn release(&self, key: Key, is_used_up: bool) {
        let mut cache = self.chunks.lock();
        if is_used_up && cache.entry(key).is_some_and(|entry| entry.leases == 0) {
            cache.protect(key, |_| Instant::now());
        }
    }
}

impl Drop for LeasedChunks {
    fn drop(&mut self) {
        for (key, _, is_used_up) in &self.parts {
            self.reader
                .chunks
                .lock()
                .entry(*key)
                .into_iter()
                .for_each(|it| it.leases = it.leases.saturating_sub(1));
            self.reader.release(*key, *is_used_up);
        }
    }
}

impl FileSource for LeasedChunks {
    fn open(self: Arc<Self>, _: Wait) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self)
    }
}

impl DiskFile for LeasedChunks {
    fn read_at(&self, mut buffer: &mut [u8], position: u64, _: Wait) -> io::Result<()> {
        let mut skipped = position as usize;
        for (key, bytes, _) in &self.parts {
            let count = bytes.len().saturating_sub(skipped).min(buffer.len());
            if count > 0 {
                let now = Instant::now();
                let mut cache = self.reader.chunks.lock();
                let Some(Ok(Value::Chunk(chunk))) = cache.get(*key, now) else {
                    return Err(io::Error::other("the client was too slow for the cache of tiered records"));
                };
                cache.protect(*key, |_| now + CHUNK_PROTECTION);
                drop(cache);
                let (filled, rest) = buffer.split_at_mut(count);
                filled.copy_from_slice(&chunk[bytes.start + skipped..][..count]);
                buffer = rest;
            }
            skipped = skipped.saturating_sub(bytes.len());
        }
        if buffer.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
