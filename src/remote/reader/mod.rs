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
use super::segment::{CHUNK_BYTES, Chunk, PIECE_BYTES, SegmentIndex};
use super::store::{Store, StoreError, StoreResult};
use super::transfers::Transfers;
use crate::config::RemoteConfig;
use crate::metadata::{Extent, ObjectId};
use crate::platform::{Meter, Signal, spawn_on, sys};
use crate::records::BatchHeader;
use crate::storage::{BatchesRead, ReadLimits};
use crate::types::{Isolation, Offset, TopicPartition};

/// The room that a manifest or a page takes until its size is known. The largest are about five times as large.
const LIST_GUESS_BYTES: usize = 4 << 10;
/// Such an entry is used again as soon as its reader looks again.
const LIST_PROTECTION: Duration = Duration::from_secs(2);
/// Whatever has not been used for this long is freed, although there is room.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Damage counts as present for this long after a read has met it.
const DAMAGE_MEMORY: Duration = Duration::from_secs(60);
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
    meter: Arc<Meter>,
    /// The damage that a read has met last, and when.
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
    pub fn new(store: Arc<Store>, config: RemoteConfig, meter: &Arc<Meter>) -> Arc<Self> {
        let help = "Reads of the store that met a missing or damaged object.";
        let reader = Self {
            damaged_reads: meter.counter("ottla_remote_damaged_reads_total", help, &[]),
            meter: meter.clone(),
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
        self.lists.lock().capacity = config.index_cache_bytes.clamp(32 * LIST_GUESS_BYTES, most.max(1 << 20));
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
        let text = format!("tiered records of {partition} cannot be read, because {error}");
        if self.meter.may_log_every(DAMAGE_LOG_INTERVAL, "tiered damage") {
            tracing::error!(
                "{text}; check that remote.storage.url is right, and then put the object back, or as a last resort give \
                 up its records and all earlier ones with DeleteRecords"
            );
        }
        *self.last_damage.lock() = Some((text, Instant::now()));
    }

    /// The damage that a read has met lately, if any.
    pub fn recent_damage(&self) -> Option<String> {
        self.last_damage.lock().clone().filter(|(_, at)| at.elapsed() < DAMAGE_MEMORY).map(|(text, _)| text)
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
        let Value::Manifest(manifest) = self.list(id, LIST_GUESS_BYTES, &|objects| load(objects).boxed())?
        else {
            unreachable!()
        };
        for page in manifest.pages.iter().filter(|page| matches(&page.extent)) {
            let id = page.id;
            let load = |objects: PartitionObjects| async move {
                Ok(Value::Page(objects.read_page(id).await?.into()))
            };
            let Value::Page(segments) = self.list(id, LIST_GUESS_BYTES, &|objects| load(objects).boxed())?
            else {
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
        let bytes = entry.extent.bytes as usize / CHUNK_BYTES * size_of::<Chunk>();
        let Value::Index(index) = self.list(entry.id, bytes, &|objects| load(objects).boxed())? else {
            unreachable!()
        };
        Ok(IndexedSegment { entry, index })
    }

    /// The manifest, page or index `id` from the cache. If it is not there, `load` downloads it, which takes about
    /// `bytes`.
    fn list(
        &self,
        id: ObjectId,
        bytes: usize,
        load: &dyn Fn(PartitionObjects) -> BoxFuture<'static, StoreResult<Value>>,
    ) -> Result<Value, Miss> {
        let key = (id, None);
        let mut lists = self.reader.lists.lock();
        if let Some(found) = lists.get(key, self.now) {
            lists.protect(key, |until| until.max(self.now));
            return found;
        }
        let capacity = lists.capacity;
        if !lists.make_room(bytes, capacity, self.now) {
            return Err(Miss::Pending(Download::soon()));
        }
        let finished = Arc::<Signal>::default();
        lists.begin(key, bytes, finished.clone());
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
