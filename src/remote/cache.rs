//! A bounded cache of what has been downloaded, or is being downloaded.
//!
//! An entry takes its room before its download begins, and is then *protected* until it has been used or some time has
//! passed. While the cache is full of protected entries, further readers wait. So any number of readers share the
//! cache without evicting what another has just fetched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::manifest::{Manifest, SegmentEntry};
use super::segment::SegmentIndex;
use super::store::{StoreError, StoreResult};
use crate::metadata::ObjectId;
use crate::platform::Signal;

/// How soon a reader that has found no room looks again.
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a failure is remembered, so that readers do not hammer the store.
const UNAVAILABLE_BACKOFF: Duration = Duration::from_millis(200);
const DAMAGED_BACKOFF: Duration = Duration::from_secs(1);
/// An entry counts as at least this large, which covers its bookkeeping.
const MIN_ENTRY_BYTES: usize = 512;

/// Why a read of tiered records has no result.
#[derive(Debug)]
pub enum Miss {
    /// Try again once this has finished.
    Pending(Download),
    /// An object is missing or damaged.
    Failed(StoreError),
}

/// Something that a read waits for. It goes on whether or not anyone waits.
#[derive(Debug, Clone)]
pub enum Download {
    Running(Arc<Signal>),
    /// No download can begin before this time.
    NotBefore(Instant),
}

impl Download {
    /// For a read that must wait for something other than the store, and cannot tell how long.
    pub fn soon() -> Self {
        Self::NotBefore(Instant::now() + ROOM_POLL_INTERVAL)
    }

    pub async fn finished(&self) {
        match self {
            Self::Running(finished) => finished.raised().await,
            Self::NotBefore(time) => tokio::time::sleep_until(*time).await,
        }
    }
}

/// An object, and for a segment the number of a chunk, or `None` for its index.
pub(super) type Key = (ObjectId, Option<usize>);

#[derive(Debug, Clone)]
pub(super) enum Value {
    Manifest(Arc<Manifest>),
    Page(Arc<[SegmentEntry]>),
    Index(Arc<SegmentIndex>),
    Chunk(Bytes),
}

#[derive(Debug)]
enum State {
    Loading(Arc<Signal>),
    Ready(Value),
    /// The error stands until the entry's protection ends.
    Failed(StoreError),
}

#[derive(Debug)]
pub(super) struct Entry {
    state: State,
    bytes: usize,
    /// `None` while the entry is being downloaded.
    protected_until: Option<Instant>,
    /// How many responses are being sent from a chunk.
    pub leases: u32,
    /// How far a reader that gets to this chunk reads ahead.
    pub read_ahead_bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Cache {
    pub capacity: usize,
    used_bytes: usize,
    entries: BTreeMap<Key, Entry>,
    /// The entries that are not being downloaded, by the end of their protection.
    order: BTreeSet<(Instant, Key)>,
}

impl Value {
    fn bytes(&self) -> usize {
        match self {
            Self::Manifest(manifest) => {
                size_of_val(&manifest.pages[..]) + size_of_val(&manifest.segments[..])
            }
            Self::Page(segments) => size_of_val(&segments[..]),
            Self::Index(index) => size_of_val(&index.chunks[..]) + size_of_val(&index.aborted_txns[..]),
            Self::Chunk(bytes) => bytes.len(),
        }
    }
}

impl Cache {
    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Returns `None` if the caller should begin a download.
    pub fn get(&mut self, key: Key, now: Instant) -> Option<Result<Value, Miss>> {
        let entry = self.entries.get(&key)?;
        Some(match (&entry.state, entry.protected_until.filter(|until| *until > now)) {
            (State::Ready(value), _) => Ok(value.clone()),
            (State::Loading(finished), _) => Err(Miss::Pending(Download::Running(finished.clone()))),
            (State::Failed(StoreError::Unavailable(_)), Some(until)) => {
                Err(Miss::Pending(Download::NotBefore(until)))
            }
            (State::Failed(error), Some(_)) => Err(Miss::Failed(error.clone())),
            (State::Failed(_), None) => {
                self.remove(key);
                return None;
            }
        })
    }

    pub fn entry(&mut self, key: Key) -> Option<&mut Entry> {
        self.entries.get_mut(&key)
    }

    /// Evicts unprotected entries, the least recently used first, until `bytes` more stay within `limit`. Returns
    /// whether they do. An empty cache has room for anything.
    pub fn make_room(&mut self, bytes: usize, limit: usize, now: Instant) -> bool {
        while self.used_bytes + bytes > limit && self.evict_one(now) {}
        self.used_bytes + bytes <= limit || self.entries.is_empty()
    }

    /// Evicts one entry whose protection had ended at `time`. Returns false if there is none.
    pub fn evict_one(&mut self, time: Instant) -> bool {
        let oldest = self.order.first().filter(|(until, _)| *until <= time).map(|(_, key)| *key);
        oldest.map(|key| self.remove(key)).is_some()
    }

    /// Adds an entry of about `bytes` whose download raises `finished`, after it has called [`Self::finish`].
    pub fn begin(&mut self, key: Key, bytes: usize, finished: Arc<Signal>) -> &mut Entry {
        debug_assert!(!self.entries.contains_key(&key), "an object is downloaded twice at once");
        let bytes = bytes.max(MIN_ENTRY_BYTES);
        self.used_bytes += bytes;
        let entry = Entry {
            state: State::Loading(finished),
            bytes,
            protected_until: None,
            leases: 0,
            read_ahead_bytes: 0,
        };
        self.entries.entry(key).or_insert(entry)
    }

    pub fn finish(&mut self, key: Key, result: StoreResult<Value>, protection: Duration, now: Instant) {
        let entry = self.entries.get_mut(&key).expect("an entry is not evicted during its download");
        let protection = match &result {
            Ok(_) => protection,
            Err(StoreError::Unavailable(_)) => UNAVAILABLE_BACKOFF,
            Err(_) => DAMAGED_BACKOFF,
        };
        let bytes = result.as_ref().map_or(0, Value::bytes).max(MIN_ENTRY_BYTES);
        self.used_bytes = self.used_bytes - entry.bytes + bytes;
        entry.bytes = bytes;
        entry.state = result.map_or_else(State::Failed, State::Ready);
        entry.protected_until = Some(now + protection);
        self.order.insert((now + protection, key));
    }

    /// Changes when the protection of a downloaded entry ends. `change` gets the present time of that.
    pub fn protect(&mut self, key: Key, change: impl FnOnce(Instant) -> Instant) {
        if let Some(Entry { state: State::Ready(_), protected_until: Some(until), .. }) =
            self.entries.get_mut(&key)
        {
            self.order.remove(&(*until, key));
            *until = change(*until);
            self.order.insert((*until, key));
        }
    }

    fn remove(&mut self, key: Key) {
        if let Some(entry) = self.entries.remove(&key) {
            self.used_bytes -= entry.bytes;
            entry.protected_until.inspect(|until| _ = self.order.remove(&(*until, key)));
        }
    }
}
