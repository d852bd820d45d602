//! Tests of one partition's objects in a simulated store, without a broker. The simulation tests whole clusters.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::*;
use crate::config::RemoteConfig;
use crate::metadata::{ObjectId, StoreOwnership, TieredLog};
use crate::platform::{DiskFile, FileSlice, FileSource, IdGenerator, Meter, Wait, sim};
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels};
use crate::storage::ReadLimits;
use crate::types::{Id, Isolation, LeaderEpoch, Offset, ProducerId};

const BATCHES_PER_SEGMENT: i64 = 60;

fn id(seed: u64) -> Id {
    IdGenerator::seeded(seed).next_id()
}

/// A batch of one record of 500 bytes, whose timestamp is ten times its offset.
fn batch_at(offset: i64) -> Bytes {
    let mut builder = BatchBuilder::new(BatchHeader { base_offset: Offset(offset), ..BatchHeader::PLAIN });
    builder.add(10 * offset, None, Some(format!("{offset:500}").as_bytes()));
    builder.finish(CompressionLevels::default()).to_bytes()
}

fn batches(offsets: std::ops::Range<i64>) -> Vec<u8> {
    offsets.flat_map(batch_at).collect()
}

#[derive(Debug)]
struct FileInMemory(Vec<u8>);

impl FileSource for FileInMemory {
    fn open(self: Arc<Self>, _: Wait) -> io::Result<Arc<dyn DiskFile>> {
        Ok(self)
    }
}

impl DiskFile for FileInMemory {
    fn read_at(&self, buffer: &mut [u8], position: u64, _: Wait) -> io::Result<()> {
        buffer.copy_from_slice(&self.0[position as usize..][..buffer.len()]);
        Ok(())
    }
}

fn slice(bytes: Vec<u8>) -> FileSlice {
    FileSlice { position: 0, len: bytes.len().min(PIECE_BYTES), file: Arc::new(FileInMemory(bytes)) }
}

/// One partition, whose state changes as its leader would change it.
struct Fixture {
    store: SimStore,
    objects: PartitionObjects,
    owner: Id,
    log: TieredLog,
}

impl Fixture {
    async fn with_segments(count: usize) -> Self {
        let store = SimStore::default();
        let family = Family { store: store.connect(&Meter::new()), id: id(1) };
        let objects = family.partition("orders", id(2), 0);
        let mut fixture = Self { store, objects, owner: id(1), log: TieredLog::default() };
        for _ in 0..count {
            let next = fixture.upload_segment().await;
            fixture.commit(next, &Dropped::default()).await;
        }
        fixture
    }

    fn manifest_id(&self) -> ObjectId {
        self.log.manifest.unwrap().id
    }

    async fn manifest(&self) -> Manifest {
        match self.log.manifest {
            Some(summary) => self.objects.read_manifest(summary.id).await.unwrap(),
            None => Manifest::default(),
        }
    }

    fn begin_upload(&self) -> SegmentUpload {
        let uploads = Transfers::new();
        uploads.set_limits(2, u64::MAX);
        let id = ObjectId::draw(self.owner, self.log.sequence + 1);
        SegmentUpload::new(self.objects.clone(), uploads, id, self.log.end_offset)
    }

    /// Stores the next segment and a manifest with it. Returns the state that would refer to them.
    async fn upload_segment(&self) -> TieredLog {
        let end_offset = self.log.end_offset + BATCHES_PER_SEGMENT;
        let mut upload = self.begin_upload();
        while upload.next_offset() < end_offset {
            upload
                .add_piece(slice(batches(upload.next_offset().0..end_offset.0)), Vec::new(), Priority::Low)
                .await
                .unwrap();
        }
        let mut manifest = self.manifest().await;
        manifest.push(upload.finish(end_offset, 0).await.unwrap().0, LeaderEpoch(0));
        manifest.write(&self.objects, self.owner, self.log.sequence + 1).await.unwrap()
    }

    async fn commit(&mut self, next: TieredLog, dropped: &Dropped) {
        let replaced = std::mem::replace(&mut self.log, next).manifest.map(|it| it.id);
        self.objects.delete_replaced(replaced, dropped, &[self.owner]).await.unwrap();
    }

    fn garbage(&self) -> Vec<String> {
        let needed =
            self.store.inspect(&self.objects, self.manifest_id()).expect("an object is missing").keys;
        self.store.keys().into_iter().filter(|key| !needed.contains(key)).collect()
    }

    fn reader(&self, cache_bytes: usize) -> Arc<RemoteReader> {
        let config = RemoteConfig { cache_bytes, ..RemoteConfig::for_command("", false) };
        RemoteReader::new(self.objects.store().clone(), config, &Meter::new().into())
    }

    /// Reads as a consumer does, from `offset` to the end. The cache must stay within its size.
    async fn read_from(&self, reader: &Arc<RemoteReader>, mut offset: Offset) -> StoreResult<Vec<u8>> {
        let limits =
            ReadLimits { isolation: Isolation::ReadUncommitted, max_bytes: 3000, min_one_batch: true };
        let mut bytes = Vec::new();
        while offset < self.log.end_offset {
            match reader.read(&self.objects, self.manifest_id(), offset..self.log.end_offset, limits) {
                Ok(read) => {
                    offset = read.headers.last().unwrap().next_offset();
                    bytes.extend(read.records.unwrap().to_vec(Wait::Never).unwrap());
                }
                Err(Miss::Pending(download)) => download.finished().await,
                Err(Miss::Failed(error)) => return Err(error),
            }
            assert!(reader.cached_record_bytes() <= reader.config().cache_bytes);
        }
        Ok(bytes)
    }
}

#[test]
fn every_offset_reads_back_through_pages_pieces_and_chunks() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(11).await;
        assert_eq!(fixture.manifest().await.pages.len(), 2);
        assert_eq!(fixture.garbage(), [""; 0]);
        let end = fixture.log.end_offset.0;
        for offset in (0..end).step_by(59) {
            let reader = fixture.reader(1 << 20);
            assert!(
                fixture.read_from(&reader, Offset(offset)).await.unwrap() == batches(offset..end),
                "from {offset}"
            );
        }
    });
}

#[test]
fn a_search_by_time_downloads_one_chunk() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(11).await;
        let reader = fixture.reader(1 << 20);
        let (chunk, end_offset) = loop {
            match reader.chunk_with_timestamp(&fixture.objects, fixture.manifest_id(), Offset(0), 2995) {
                Err(Miss::Pending(download)) => download.finished().await,
                found => break found.unwrap().unwrap(),
            }
        };
        assert!(BatchHeader::parse(&chunk).unwrap().base_offset <= Offset(300) && end_offset > Offset(300));
        assert_eq!(reader.cached_record_bytes(), chunk.len());
    });
}

#[test]
fn readers_share_a_small_cache_and_a_slow_store_that_fails() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(6).await;
        *fixture.store.faults.lock() =
            StoreFaults { max_delay: Duration::from_secs(2), failures: 0.3, corruptions: 0.0 };
        let reader = fixture.reader(4 * segment::CHUNK_BYTES);
        let reads = (0..20).map(|number| fixture.read_from(&reader, Offset(17 * number)));
        for (number, read) in (0..).zip(futures_util::future::join_all(reads).await) {
            assert!(read.unwrap() == batches(17 * number..fixture.log.end_offset.0), "reader {number}");
        }
    });
}

#[test]
fn reading_ahead_hides_most_of_the_stores_latency() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(20).await;
        let max_delay = Duration::from_millis(100);
        *fixture.store.faults.lock() = StoreFaults { max_delay, ..StoreFaults::default() };
        let began = Instant::now();
        let chunks = fixture.read_from(&fixture.reader(1 << 20), Offset(0)).await.unwrap().len()
            / segment::CHUNK_BYTES;
        assert!(
            began.elapsed() < max_delay * chunks as u32 / 10,
            "{chunks} chunks took {:?}",
            began.elapsed()
        );
    });
}

#[test]
fn a_changed_or_missing_object_fails_the_read_and_works_again_once_it_is_back() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(5).await;
        for key in fixture.store.keys() {
            let sound = fixture.store.objects.lock().remove(&key).unwrap();
            let mut changed = sound.to_vec();
            // In a piece this is a batch's offset, which the batch's own checksum does not cover.
            changed[7] ^= 1;
            let reader = fixture.reader(1 << 20);
            assert_eq!(fixture.read_from(&reader, Offset(0)).await, Err(StoreError::Missing(key.clone())));
            for damaged in [changed.into(), sound.slice(..sound.len() - 1)] {
                fixture.store.objects.lock().insert(key.clone(), damaged);
                let read = fixture.read_from(&fixture.reader(1 << 20), Offset(0)).await;
                assert!(matches!(read, Err(StoreError::Damaged(named, _)) if named == key), "{key}");
            }
            fixture.store.objects.lock().insert(key, sound);
            sleep(Duration::from_secs(2)).await;
            assert!(
                fixture.read_from(&reader, Offset(0)).await.unwrap() == batches(0..fixture.log.end_offset.0)
            );
        }
    });
}

#[test]
fn a_damaged_batch_is_never_uploaded() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(0).await;
        let mut flipped = batches(0..3);
        *flipped.last_mut().unwrap() ^= 1;
        for records in [flipped, [batches(0..2), batches(1..3)].concat()] {
            let error = fixture
                .begin_upload()
                .add_piece(slice(records), Vec::new(), Priority::Low)
                .await
                .unwrap_err();
            assert_eq!(error.to_string(), "the log has no sound batch at offset 2");
        }
        assert_eq!(fixture.store.keys(), [""; 0]);
    });
}

#[test]
fn dropping_the_oldest_segments_deletes_just_their_objects() {
    sim::run(1, None, async {
        let mut fixture = Fixture::with_segments(11).await;
        let end = fixture.log.end_offset.0;
        for start in [1, 3, 4, 9, 11].map(|segments| Offset(segments * BATCHES_PER_SEGMENT)) {
            while fixture.log.start_offset < start {
                let mut manifest = fixture.manifest().await;
                let dropped =
                    manifest.drop_oldest(&fixture.objects, |it| it.end_offset <= start).await.unwrap();
                let next =
                    manifest.write(&fixture.objects, fixture.owner, fixture.log.sequence + 1).await.unwrap();
                fixture.commit(next, &dropped).await;
            }
            assert_eq!(fixture.garbage(), [""; 0]);
            assert_eq!(fixture.log.size_bytes(), batches(start.0..end).len() as u64);
            assert!(
                fixture.read_from(&fixture.reader(1 << 20), start).await.unwrap() == batches(start.0..end)
            );
        }
        assert_eq!(fixture.store.keys().len(), 1);
    });
}

#[test]
fn a_lost_page_stops_neither_retention_nor_the_sweep_after_it() {
    sim::run(1, None, async {
        let mut fixture = Fixture::with_segments(6).await;
        fixture.store.objects.lock().retain(|key, _| !key.ends_with(".page"));
        for (segments, start) in [(2, 0), (4, 4 * BATCHES_PER_SEGMENT)] {
            let mut manifest = fixture.manifest().await;
            let is_expired =
                |it: &crate::metadata::Extent| it.end_offset <= Offset(segments * BATCHES_PER_SEGMENT);
            let dropped = manifest.drop_oldest(&fixture.objects, is_expired).await.unwrap();
            let next =
                manifest.write(&fixture.objects, fixture.owner, fixture.log.sequence + 1).await.unwrap();
            fixture.commit(next, &dropped).await;
            assert_eq!((fixture.log.start_offset, dropped.needs_sweep()), (Offset(start), start > 0));
        }
        fixture.objects.sweep(&fixture.log, &[fixture.owner]).await.unwrap();
        assert_eq!(fixture.garbage(), [""; 0]);
    });
}

#[test]
fn a_restore_keeps_a_partition_that_lacks_an_object_and_says_so() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(2).await;
        let find = async || {
            let (found, is_incomplete) =
                fixture.objects.find_manifest_to_restore(&[fixture.owner]).await.unwrap();
            (found.map(|(id, _)| id), is_incomplete)
        };
        assert_eq!(find().await, (Some(fixture.manifest_id()), false));
        fixture.store.objects.lock().retain(|key, _| !key.ends_with("/00001"));
        assert_eq!(find().await, (Some(fixture.manifest_id()), true));
        fixture.store.objects.lock().retain(|key, _| !key.ends_with(".manifest"));
        assert_eq!(find().await, (None, true));
    });
}

#[test]
fn a_sweep_removes_what_lost_and_spares_what_may_still_win() {
    sim::run(1, None, async {
        let mut fixture = Fixture::with_segments(4).await;
        let replaced_leaders_state = fixture.log.clone();
        let [loser, winner] = [fixture.upload_segment().await, fixture.upload_segment().await];
        let undecided = fixture.store.keys();
        assert_eq!(fixture.objects.sweep(&fixture.log, &[fixture.owner]).await, Ok(loser.sequence));
        assert_eq!(fixture.store.keys(), undecided);

        fixture.log = winner;
        fixture.objects.sweep(&replaced_leaders_state, &[fixture.owner]).await.unwrap();
        fixture.objects.sweep(&fixture.log, &[]).await.unwrap();
        assert_eq!(fixture.store.keys(), undecided);
        fixture.objects.sweep(&fixture.log, &[fixture.owner]).await.unwrap();
        assert_eq!(fixture.garbage(), [""; 0]);
    });
}

#[test]
fn the_latest_whole_manifest_is_found_without_the_metadata() {
    sim::run(1, None, async {
        let fixture = Fixture::with_segments(2).await;
        let before = BTreeSet::from_iter(fixture.store.keys());
        let unrecorded = fixture.upload_segment().await.manifest.unwrap().id;
        let latest =
            async || fixture.objects.find_latest_manifest(&[fixture.owner], 0).await.unwrap().unwrap().0;
        assert_eq!(latest().await, unrecorded);
        fixture.store.objects.lock().retain(|key, _| before.contains(key) || !key.ends_with("/00000"));
        assert_eq!(latest().await, fixture.manifest_id());
    });
}

/// A cluster's side of the descriptions in one store.
#[derive(Clone)]
struct Owner {
    family: Family,
    cluster_id: Id,
    ownership: StoreOwnership,
}

impl Owner {
    async fn standing(&self) -> StoreStanding {
        let names = self.family.list_descriptions().await.unwrap();
        OwnershipWatch::default().judge(&self.family, &names, &self.ownership, self.cluster_id).await.unwrap()
    }

    async fn renew(&mut self) {
        let standing = self.standing().await;
        let mut ids = IdGenerator::from_os();
        let new_owner = standing.must_take_new_owner.then(|| ids.next_id());
        self.ownership = self.ownership.renewed(self.cluster_id, ids.next_id(), new_owner);
        let description = ClusterDescription {
            cluster_name: "name".into(),
            described_at_ms: 0,
            owners: self.ownership.owners.clone(),
            next_producer_id: ProducerId(0),
            topics: Vec::new(),
        };
        self.family.write_description(self.ownership.description_name(), &description).await.unwrap();
        self.family.delete_descriptions(&standing.own).await.unwrap();
    }
}

#[test]
fn a_cluster_and_its_copy_each_delete_only_what_they_write_from_then_on() {
    for is_restored in [false, true] {
        sim::run(1, None, async {
            let family = Family { store: SimStore::default().connect(&Meter::new()), id: id(1) };
            let mut original = Owner { family, cluster_id: id(2), ownership: StoreOwnership::default() };
            original.renew().await;
            let first_owner = original.ownership.owner();
            assert_eq!(original.standing().await.exclusive, [first_owner]);

            let mut copy = Owner { cluster_id: id(2 + u64::from(is_restored)), ..original.clone() };
            for _ in 0..2 {
                copy.renew().await;
                original.renew().await;
            }
            for cluster in [&original, &copy] {
                let standing = cluster.standing().await;
                assert_ne!(cluster.ownership.owner(), first_owner);
                assert_eq!(
                    (standing.exclusive, standing.must_take_new_owner),
                    (vec![cluster.ownership.owner()], false)
                );
            }

            copy.family.delete_descriptions(&copy.standing().await.own).await.unwrap();
            assert_eq!(original.standing().await.exclusive, original.ownership.owners);
        });
    }
}

#[cfg(feature = "remote")]
#[test]
fn a_store_that_is_named_wrongly_is_refused_before_any_request() {
    use crate::config::Config;
    let keys = [("remote.storage.access.key.id", "id"), ("remote.storage.secret.access.key", "secret")];
    for (url, endpoint, cause) in [
        ("gs://bucket", "http://127.0.0.1:1", "s3://bucket/prefix or file:///path"),
        ("file://relative", "http://127.0.0.1:1", "s3://bucket/prefix or file:///path"),
        ("s3:///prefix", "http://127.0.0.1:1", "a bucket's name"),
        ("s3://bucket/../up", "http://127.0.0.1:1", "the prefix"),
        ("s3://bucket", "127.0.0.1:1", "the endpoint must be a URL"),
    ] {
        let config = Config::with(&[keys[0], keys[1], ("remote.storage.endpoint", endpoint)]);
        let remote = RemoteConfig { url: Some(url.into()), ..config.remote };
        let error = Store::open(&remote, &Meter::new()).unwrap_err();
        assert!(error.contains(cause), "{url}: {error}");
    }
}
