//! Reads tiered records. No read waits: it either finds what it needs in the cache, or begins the download and says
//! what to wait for. So a download outlives the fetch that began it, and a slow store holds up no other partition.
//!
//! A read goes from the manifest to a page, to a segment's index, and to a chunk. Each is checked against its CRC when
//! it arrives.

mod chunks;
mod lease;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use metrics::Counter;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::lease::LeasedChunks;
use super::cache::{Cache, Download, Miss, Value};
use super::layout::PartitionObjects;
use super::manifest::SegmentEntry;
use super::segment::{PIECE_BYTES, SegmentIndex};
use super::store::{Store, StoreError, StoreResult};
use super::transfers::Transfers;
use crate::config::RemoteConfig;
use crate::metadata::{Extent, ObjectId};
use crate::platform::{Meter, Signal, spawn_on, sys};
use crate::records::BatchHeader;
use crate::storage::{BatchesRead, ReadLimits};
use crate::types::{Isolation, Offset, TopicPartition};

/// The room that a manifest, a page or an index takes until its size is known.
const LIST_GUESS_BYTES: usize = 16 << 10;
/// Such an entry is used again as soon as its reader looks again.
const LIST_PROTECTION: Duration = Duration::from_secs(2);
/// Whatever has not been used for this long is freed, although there is room.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Damage is logged at most this often, and counts as present for twice as long.
const DAMAGE_LOG_INTERVAL: Duration = Duration::from_secs(300);
/// The most bytes that one read returns, unless its first batch is larger.
const MAX_READ_BYTES: usize = PIECE_BYTES;

/// A broker's reader of tiered records.
#[derive(Debug)]
pub struct RemoteReader {
    pub store: Arc<Store>,
    /// Manifests, pages and indexes.
    lists: Mutex<Cache>,
    chunks: Mutex<Cache>,
    downloads: Arc<Transfers>,
    /// Every read needs the latest manifest, so lists do not wait behind chunks.
    list_downloads: Arc<Transfers>,
    config: Mutex<Arc<RemoteConfig>>,
    damaged_reads: Counter,
    /// What the last warning about damage said, and when.
    last_damage: Mutex<Option<(String, Instant)>>,
}

/// One read's view of one partition.
struct Lookup<'a> {
    reader: &'a Arc<RemoteReader>,
    objects: &'a PartitionObjects,
    manifest: ObjectId,
    now: Instant,
}

/// A segment, with its index.
#[derive(Clone)]
struct IndexedSegment {
    entry: SegmentEntry,
    index: Arc<SegmentIndex>,
}

impl RemoteReader {
    pub fn new(store: Arc<Store>, config: RemoteConfig, meter: &Meter) -> Arc<Self> {
        let help = "Reads of the store that met a missing or damaged object.";
        let reader = Self {
            damaged_reads: meter.counter("ottla_remote_damaged_reads_total", help, &[]),
            last_damage: Mutex::default(),
            store,
            lists: Mutex::default(),
            chunks: Mutex::default(),
            downloads: Transfers::new(),
            list_downloads: Transfers::new(),
            config: Mutex::new(Arc::new(config.clone())),
        };
        reader.reconfigure(config);
        Arc::new(reader)
    }

    /// The settings in force, with the dynamic ones.
    pub fn config(&self) -> Arc<RemoteConfig> {
        self.config.lock().clone()
    }

    pub fn reconfigure(&self, config: RemoteConfig) {
        let most = (sys::memory_limit() / 8) as usize;
        self.chunks.lock().capacity = config.cache_bytes.min(most);
        self.lists.lock().capacity = config.index_cache_bytes.clamp(8 * LIST_GUESS_BYTES, most.max(1 << 20));
        self.downloads.set_limits(config.max_downloads, config.download_rate);
        self.list_downloads.set_limits(config.max_downloads, u64::MAX);
        *self.config.lock() = Arc::new(config);
    }

    pub fn cached_record_bytes(&self) -> usize {
        self.chunks.lock().used_bytes()
    }

    pub fn cached_index_bytes(&self) -> usize {
        self.lists.lock().used_bytes()
    }

    /// Counts and logs that an object of `partition` is missing or damaged.
    pub fn report_damage(&self, partition: &TopicPartition, error: &StoreError) {
        self.damaged_reads.increment(1);
        let mut last_damage = self.last_damage.lock();
        if last_damage.as_ref().is_none_or(|(_, at)| at.elapsed() >= DAMAGE_LOG_INTERVAL) {
            let text = format!("tiered records of {partition} cannot be read, because {error}");
            tracing::error!(
                "{text}; put the object back, or give up its records and all earlier ones with DeleteRecords"
            );
            *last_damage = Some((text, Instant::now()));
        }
    }

    /// The damage that a read has met lately, if any.
    pub fn recent_damage(&self) -> Option<String> {
        self.last_damage
            .lock()
            .clone()
            .filter(|(_, at)| at.elapsed() < 2 * DAMAGE_LOG_INTERVAL)
            .map(|(text, _)| text)
    }

    /// Frees what has not been used for a while. Returns whether there was any.
    pub fn free_idle(&self) -> bool {
        let Some(long_ago) = Instant::now().checked_sub(IDLE_TIME) else { return false };
        let mut has_freed = false;
        for cache in [&self.lists, &self.chunks] {
            while cache.lock().evict_one(long_ago) {
                has_freed = true;
            }
        }
        has_freed
    }

    /// Reads the whole batches that hold `offsets`, from one segment of `manifest` and as far as `limits` allow. If the
    /// manifest has no record from the first offset on, `empty_until` in the result is the end of `offsets`.
    pub fn read(
        self: &Arc<Self>,
        objects: &PartitionObjects,
        manifest: ObjectId,
        offsets: Range<Offset>,
        limits: ReadLimits,
    ) -> Result<BatchesRead, Miss> {
        let lookup = Lookup { reader: self, objects, manifest, now: Instant::now() };
        let mut read = BatchesRead {
            empty_until: offsets.end,
            headers: Vec::new(),
            records: None,
            aborted_txns: Vec::new(),
        };
        // A reader can be past the last stable offset, or past a follower's high watermark.
        if offsets.is_empty() {
            return Ok(read);
        }
        let Some((segment, first)) = lookup.find_chunk(offsets.start, i64::MIN)? else { return Ok(read) };
        let wanted = offsets.start..offsets.end.min(segment.entry.extent.end_offset);
        let mut chunk = lookup.chunk_with_read_ahead(&segment, first)?;
        let mut leased = LeasedChunks::new(self.clone());
        let max_bytes = limits.max_bytes.min(MAX_READ_BYTES);
        for number in first.. {
            let mut taken = 0..0;
            while let Some(header) = BatchHeader::parse(&chunk[taken.end..]) {
                let is_first = read.headers.is_empty();
                if header.next_offset() <= wanted.start {
                    taken = taken.end + header.size()..taken.end + header.size();
                    continue;
                }
                if is_first {
                    read.empty_until = header.base_offset.clamp(wanted.start, wanted.end);
                }
                let fits = leased.len() + taken.len() + header.size() <= max_bytes;
                if header.base_offset >= wanted.end || !(fits || (is_first && limits.min_one_batch)) {
                    break;
                }
                taken.end += header.size();
                read.headers.push(header);
            }
            let is_used_up = taken.end == chunk.len();
            leased.add((segment.entry.id, Some(number)), taken, is_used_up);
            match lookup.cached_chunk(&segment, number + 1).filter(|_| is_used_up) {
                Some(next) => chunk = next,
                None => break,
            }
        }
        if let Some(last) = read.headers.last().filter(|_| limits.isolation == Isolation::ReadCommitted) {
            let aborted = segment.index.aborted_txns.iter().copied();
            read.aborted_txns = aborted
                .filter(|it| it.marker_offset >= wanted.start && it.first_offset < last.next_offset())
                .collect();
        }
        read.records = leased.into_slice();
        Ok(read)
    }

    /// The batches of the first chunk that reaches past the offset `from` and has a timestamp of at least `target`, and
    /// the offset after the last record of it that counts. It reads nothing ahead.
    pub fn chunk_with_timestamp(
        self: &Arc<Self>,
        objects: &PartitionObjects,
        manifest: ObjectId,
        from: Offset,
        target: i64,
    ) -> Result<Option<(Bytes, Offset)>, Miss> {
        let lookup = Lookup { reader: self, objects, manifest, now: Instant::now() };
        let Some((segment, number)) = lookup.find_chunk(from, target)? else { return Ok(None) };
        let chunk = lookup.chunk(&segment, number)?;
        self.release((segment.entry.id, Some(number)), true);
        Ok(Some((chunk, segment.index.chunks[number].end_offset.min(segment.entry.extent.end_offset))))
    }
}

impl Lookup<'_> {
    /// The first chunk that reaches past `from` and has a timestamp of at least `min_timestamp`.
    fn find_chunk(
        &self,
        mut from: Offset,
        min_timestamp: i64,
    ) -> Result<Option<(IndexedSegment, usize)>, Miss> {
        while let Some(entry) = self.find_segment(from, min_timestamp)? {
            let segment = self.with_index(entry)?;
            let chunks = &segment.index.chunks;
            let first = chunks.partition_point(|chunk| chunk.end_offset <= from);
            if let Some(number) =
                (first..chunks.len()).find(|number| chunks[*number].max_timestamp >= min_timestamp)
            {
                return Ok(Some((segment, number)));
            }
            from = entry.extent.end_offset;
        }
        Ok(None)
    }

    /// As [`Self::find_chunk`], for a segment.
    fn find_segment(&self, from: Offset, min_timestamp: i64) -> Result<Option<SegmentEntry>, Miss> {
        let matches = |extent: &Extent| extent.end_offset > from && extent.max_timestamp >= min_timestamp;
        let find_in = |segments: &[SegmentEntry]| segments.iter().find(|it| matches(&it.extent)).copied();
        let id = self.manifest;
        let load = |objects: PartitionObjects| async move {
            Ok(Value::Manifest(objects.read_manifest(id).await?.into()))
        };
        let Value::Manifest(manifest) = self.list(id, &|objects| load(objects).boxed())? else {
            unreachable!()
        };
        for page in manifest.pages.iter().filter(|page| matches(&page.extent)) {
            let id = page.id;
            let load = |objects: PartitionObjects| async move {
                Ok(Value::Page(objects.read_page(id).await?.into()))
            };
            let Value::Page(segments) = self.list(id, &|objects| load(objects).boxed())? else {
                unreachable!()
            };
            if let found @ Some(_) = find_in(page.remaining(&segments)) {
                return Ok(found);
            }
        }
        Ok(find_in(&manifest.segments))
    }

    fn with_index(&self, entry: SegmentEntry) -> Result<IndexedSegment, Miss> {
        let load = |objects: PartitionObjects| async move {
            let key = objects.index_key(entry.extent.base_offset, entry.id);
            Ok(Value::Index(Arc::new(objects.get_sealed(key, entry.id).await?)))
        };
        let Value::Index(index) = self.list(entry.id, &|objects| load(objects).boxed())? else {
            unreachable!()
        };
        Ok(IndexedSegment { entry, index })
    }

    /// The manifest, page or index `id` from the cache. If it is not there, `load` downloads it.
    fn list(
        &self,
        id: ObjectId,
        load: &dyn Fn(PartitionObjects) -> BoxFuture<'static, StoreResult<Value>>,
    ) -> Result<Value, Miss> {
        let key = (id, None);
        let mut lists = self.reader.lists.lock();
        if let Some(found) = lists.get(key, self.now) {
            lists.protect(key, |until| until.max(self.now));
            return found;
        }
        let capacity = lists.capacity;
        if !lists.make_room(LIST_GUESS_BYTES, capacity, self.now) {
            return Err(Miss::Pending(Download::soon()));
        }
        let finished = Arc::<Signal>::default();
        lists.begin(key, LIST_GUESS_BYTES, finished.clone());
        let download = Download::Running(finished.clone());
        let loading = load(self.objects.clone());
        let reader = self.reader.clone();
        spawn_on(self.reader.store.runtime(), async move {
            let _turn = reader.list_downloads.begin(0).await;
            let result = loading.await;
            reader.lists.lock().finish(key, result, LIST_PROTECTION, Instant::now());
            finished.raise();
        });
        Err(Miss::Pending(download))
    }
}
