//! Downloads chunks: the one that a reader needs now, and those that it will need next.
//!
//! A reader's first chunk brings a little read-ahead, and each chunk that it then reaches doubles that. So a tool that
//! looks at one record downloads little, and a consumer of history soon has several requests in flight.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::{IndexedSegment, Lookup, RemoteReader};
use crate::platform::{Signal, spawn_on};
use crate::remote::cache::{Cache, Download, Miss, Value};
use crate::remote::segment::{CHUNK_BYTES, Chunk, checksum};
use crate::remote::store::{StoreError, StoreResult};

/// How long a chunk waits in the cache for its reader, or for a client to take the response that it is in.
pub(super) const CHUNK_PROTECTION: Duration = Duration::from_secs(10);
const FIRST_READ_AHEAD_BYTES: usize = CHUNK_BYTES;
const MAX_READ_AHEAD_BYTES: usize = 32 * CHUNK_BYTES;
/// Neighbouring chunks share a request while they stay below this size.
const MAX_REQUEST_BYTES: u64 = 4 * CHUNK_BYTES as u64;

impl Lookup<'_> {
    /// The chunk, if the segment has one with this number and it has been downloaded.
    pub(super) fn cached_chunk(&self, segment: &IndexedSegment, number: usize) -> Option<Bytes> {
        match self.reader.chunks.lock().get((segment.entry.id, Some(number)), self.now)? {
            Ok(Value::Chunk(bytes)) => Some(bytes),
            _ => None,
        }
    }

    pub(super) fn chunk(&self, segment: &IndexedSegment, number: usize) -> Result<Bytes, Miss> {
        let key = (segment.entry.id, Some(number));
        let mut cache = self.reader.chunks.lock();
        match cache.get(key, self.now) {
            Some(Ok(Value::Chunk(bytes))) => {
                cache.protect(key, |_| self.now + CHUNK_PROTECTION);
                Ok(bytes)
            }
            Some(Ok(_)) => unreachable!("this cache holds only chunks"),
            Some(Err(miss)) => Err(miss),
            None => {
                let limit = cache.capacity;
                let download =
                    self.download(&mut cache, segment, number..number + 1, limit, FIRST_READ_AHEAD_BYTES);
                Err(Miss::Pending(download.unwrap_or_else(Download::soon)))
            }
        }
    }

    pub(super) fn chunk_with_read_ahead(
        &self,
        segment: &IndexedSegment,
        number: usize,
    ) -> Result<Bytes, Miss> {
        let chunk = self.chunk(segment, number);
        let mut cache = self.reader.chunks.lock();
        let window = cache.entry((segment.entry.id, Some(number))).map(|entry| entry.read_ahead_bytes);
        drop(cache);
        window.inspect(|window| self.read_ahead(segment.clone(), number + 1, *window));
        chunk
    }

    /// Begins to download what is missing of the `window` bytes from the chunk `number` on, also in later segments.
    fn read_ahead(&self, segment: IndexedSegment, number: usize, window: usize) {
        let next_window = (2 * window).min(MAX_READ_AHEAD_BYTES);
        let mut end_offset = segment.entry.extent.end_offset;
        let mut left = self.read_ahead_in(&segment, number, window, next_window);
        while left > 0
            && let Ok(Some(entry)) = self.find_segment(end_offset, i64::MIN)
        {
            end_offset = entry.extent.end_offset;
            left = match self.with_index(entry) {
                Ok(segment) => self.read_ahead_in(&segment, 0, left, next_window),
                // The indexes of several small segments are downloaded at once.
                Err(_) => left.saturating_sub((entry.extent.bytes as usize).max(CHUNK_BYTES)),
            };
        }
    }

    /// Reads ahead within one segment, and returns how much of the `left` bytes remains for later ones.
    fn read_ahead_in(
        &self,
        segment: &IndexedSegment,
        mut number: usize,
        mut left: usize,
        next_window: usize,
    ) -> usize {
        let chunks = &segment.index.chunks;
        let key = |number: usize| (segment.entry.id, Some(number));
        let mut cache = self.reader.chunks.lock();
        // Reading ahead leaves room for what other readers need now.
        let limit = cache.capacity / 4 * 3;
        while left > 0 && number < chunks.len() {
            let mut end = number + 1;
            if cache.get(key(number), self.now).is_none() {
                let shares_request = |next: &Chunk| {
                    let bytes = next.position + next.bytes - chunks[number].position.min(next.position);
                    next.piece == chunks[number].piece && bytes < MAX_REQUEST_BYTES.min(next_window as u64)
                };
                while chunks.get(end).is_some_and(shares_request) && cache.get(key(end), self.now).is_none() {
                    end += 1;
                }
                if self.download(&mut cache, segment, number..end, limit, next_window).is_none() {
                    return 0;
                }
            } else if let Some(entry) = cache.entry(key(number)) {
                entry.read_ahead_bytes = entry.read_ahead_bytes.max(next_window);
                cache.protect(key(number), |_| self.now + CHUNK_PROTECTION);
            }
            // A small chunk counts as a whole one, because it costs a request too.
            left = left.saturating_sub((end - number) * CHUNK_BYTES);
            number = end;
        }
        left
    }

    /// Begins one request for chunks of one piece, unless the cache has no room for them within `limit`.
    fn download(
        &self,
        cache: &mut Cache,
        segment: &IndexedSegment,
        numbers: Range<usize>,
        limit: usize,
        read_ahead_bytes: usize,
    ) -> Option<Download> {
        let id = segment.entry.id;
        let chunks = segment.index.chunks[numbers.clone()].to_vec();
        let bytes = chunks.iter().map(|chunk| chunk.bytes as usize).sum();
        cache.make_room(bytes, limit, self.now).then_some(())?;
        let finished = Arc::<Signal>::default();
        for (number, chunk) in numbers.clone().zip(&chunks) {
            cache.begin((id, Some(number)), chunk.bytes as usize, finished.clone()).read_ahead_bytes =
                read_ahead_bytes;
        }
        let key = self.objects.piece_key(segment.entry.extent.base_offset, id, chunks[0].piece);
        let download = Download::Running(finished.clone());
        let reader = self.reader.clone();
        spawn_on(self.reader.store.runtime(), async move {
            let _turn = reader.downloads.begin(bytes).await;
            let mut results = reader.get_chunks(&key, &chunks).await;
            // The bytes may have been damaged on their way.
            if results.iter().any(|result| matches!(result, Err(StoreError::Damaged(..)))) {
                results = reader.get_chunks(&key, &chunks).await;
            }
            let mut cache = reader.chunks.lock();
            for (number, result) in numbers.zip(results) {
                cache.finish((id, Some(number)), result, CHUNK_PROTECTION, Instant::now());
            }
            drop(cache);
            finished.raise();
        });
        Some(download)
    }
}

impl RemoteReader {
    /// Downloads neighbouring chunks of the piece `key`, and checks each.
    async fn get_chunks(&self, key: &str, chunks: &[Chunk]) -> Vec<StoreResult<Value>> {
        let start = chunks[0].position;
        let end = start + chunks.iter().map(|chunk| chunk.bytes).sum::<u64>();
        let response = self.store.get(key.into(), Some(start..end)).await;
        let check = |chunk: &Chunk| {
            let from = (chunk.position - start) as usize;
            let bytes = response.as_ref().map_err(Clone::clone)?.get(from..from + chunk.bytes as usize);
            match bytes.filter(|bytes| checksum(bytes) == chunk.crc) {
                // A copy is freed by itself, so the cache holds no more memory than it counts.
                Some(bytes) => Ok(Value::Chunk(Bytes::copy_from_slice(bytes))),
                None => Err(StoreError::Damaged(key.into(), "a chunk does not match its checksum")),
            }
        };
        chunks.iter().map(check).collect()
    }
}
