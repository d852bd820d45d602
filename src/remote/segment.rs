//! A segment in the store: its pieces, its index, and their upload.
//!
//! A segment is several objects, the *pieces*, and not one multipart upload, because an interrupted multipart upload
//! leaves parts that no listing shows. A piece is divided into *chunks*, which are what a broker downloads and caches.
//! Both end where a batch does.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join_all;

use super::layout::PartitionObjects;
use super::manifest::SegmentEntry;
use super::store::{Priority, StoreError, StoreResult};
use super::transfers::Transfers;
use crate::metadata::{Extent, ObjectId};
use crate::platform::{AbortOnDrop, FileSlice, Wait, join_task, spawn};
use crate::protocol::message;
use crate::records::{NO_TIMESTAMP, RecordBatch};
use crate::storage::AbortedTxn;
use crate::types::{LeaderEpoch, Offset};

/// The most bytes in a piece and in a chunk, unless one batch is larger. Tests have small ones, so that they have many.
pub const PIECE_BYTES: usize = if cfg!(test) { 16 << 10 } else { 8 << 20 };
pub(super) const CHUNK_BYTES: usize = PIECE_BYTES / 8;
/// A request that times out is not repeated by the client, and must not cost the segment's other pieces.
const PIECE_ATTEMPTS: usize = 3;

message! {
    /// The index of a segment.
    #[derive(Default)]
    pub struct SegmentIndex {
        pub chunks: Vec<Chunk>,
        /// Every aborted transaction that overlaps the segment, wherever its marker is.
        pub aborted_txns: Vec<AbortedTxn>,
    }

    #[derive(Copy)]
    pub struct Chunk {
        /// The offset after the chunk's last record.
        pub end_offset: Offset,
        pub max_timestamp: i64,
        pub piece: i32,
        /// Where the chunk lies in its piece.
        pub position: u64,
        pub bytes: u64,
        /// The CRC-32C of all of the chunk's bytes. A batch's own CRC does not cover its offset.
        pub crc: i32,
    }
}

/// The upload of one segment. If it is dropped, its objects are left for the sweep.
#[derive(Debug)]
pub struct SegmentUpload {
    objects: PartitionObjects,
    uploads: Arc<Transfers>,
    id: ObjectId,
    base_offset: Offset,
    last_epoch: LeaderEpoch,
    chunks: Vec<Chunk>,
    /// By the offset of the marker.
    aborted_txns: BTreeMap<Offset, AbortedTxn>,
    pieces: Vec<AbortOnDrop<StoreResult<()>>>,
    /// How many of the first `pieces` are known to be in the store.
    stored_pieces: usize,
}

/// The whole batches at the start of a read.
struct Piece {
    bytes: Bytes,
    chunks: Vec<Chunk>,
    last_epoch: LeaderEpoch,
}

impl SegmentUpload {
    pub fn new(
        objects: PartitionObjects,
        uploads: Arc<Transfers>,
        id: ObjectId,
        base_offset: Offset,
    ) -> Self {
        Self {
            objects,
            uploads,
            id,
            base_offset,
            last_epoch: LeaderEpoch::NONE,
            chunks: Vec::new(),
            aborted_txns: BTreeMap::new(),
            pieces: Vec::new(),
            stored_pieces: 0,
        }
    }

    /// The offset from which the next piece must be read.
    pub fn next_offset(&self) -> Offset {
        self.chunks.last().map_or(self.base_offset, |chunk| chunk.end_offset)
    }

    /// Checks the whole batches in `records`, and begins to upload them. It first waits for its turn.
    pub async fn add_piece(
        &mut self,
        records: FileSlice,
        aborted_txns: Vec<AbortedTxn>,
        priority: Priority,
    ) -> StoreResult<()> {
        let turn = self.uploads.begin(records.len).await;
        while let Some(earlier) =
            self.pieces.get_mut(self.stored_pieces).filter(|piece| piece.0.is_finished())
        {
            join_task(&mut earlier.0).await?;
            self.stored_pieces += 1;
        }
        let number = self.pieces.len() as i32;
        let from = self.next_offset();
        let store = self.objects.store().clone();
        let buffer = turn.take_buffer();
        let piece = store.compute(priority, move || read_piece(&records, buffer, from, number)).await;
        let Piece { bytes, chunks, last_epoch } = piece.map_err(StoreError::Unavailable)?;
        self.chunks.extend(chunks);
        self.last_epoch = last_epoch;
        self.aborted_txns.extend(aborted_txns.into_iter().map(|aborted| (aborted.marker_offset, aborted)));
        let key = self.objects.piece_key(self.base_offset, self.id, number);
        self.pieces.push(AbortOnDrop(spawn(async move {
            let mut result = store.put_with(priority, key.clone(), bytes.clone()).await;
            for _ in 1..PIECE_ATTEMPTS {
                if result.is_err() {
                    result = store.put(key.clone(), bytes.clone()).await;
                }
            }
            turn.finish(bytes);
            result
        })));
        Ok(())
    }

    /// Waits for the pieces, and uploads the index. Returns the segment's entry for a manifest, and the leader epoch
    /// of its last batch. `newest_ms` stands in for the largest timestamp if no record has one.
    pub async fn finish(
        mut self,
        end_offset: Offset,
        newest_ms: i64,
    ) -> StoreResult<(SegmentEntry, LeaderEpoch)> {
        try_join_all(self.pieces[self.stored_pieces..].iter_mut().map(|piece| join_task(&mut piece.0)))
            .await?;
        let max_timestamp = self.chunks.iter().map(|chunk| chunk.max_timestamp).max().unwrap_or(NO_TIMESTAMP);
        let extent = Extent {
            base_offset: self.base_offset,
            end_offset,
            bytes: self.chunks.iter().map(|chunk| chunk.bytes).sum(),
            max_timestamp,
            newest_ms: if max_timestamp >= 0 { max_timestamp } else { newest_ms },
        };
        let last_epoch = if self.next_offset() == end_offset { self.last_epoch } else { LeaderEpoch::NONE };
        let index =
            SegmentIndex { chunks: self.chunks, aborted_txns: self.aborted_txns.into_values().collect() };
        let _turn = self.uploads.begin(0).await;
        self.objects.put_sealed(self.objects.index_key(self.base_offset, self.id), self.id, &index).await?;
        Ok((SegmentEntry { id: self.id, extent, pieces: self.pieces.len() as i32 }, last_epoch))
    }
}

/// Reads `records` from the disk, and divides them into chunks. The first batch holds the offset `from`, or a later one.
fn read_piece(records: &FileSlice, mut buffer: BytesMut, from: Offset, piece: i32) -> Result<Piece, String> {
    buffer.resize(records.len, 0);
    records
        .read_into(&mut buffer, Wait::Allowed)
        .map_err(|error| format!("the log cannot be read: {error}"))?;
    let bytes = buffer.freeze();
    let damaged = |offset: Offset| format!("the log has no sound batch at offset {offset}");
    let mut chunks = Vec::<Chunk>::new();
    let mut last_epoch = LeaderEpoch::NONE;
    let mut rest = bytes.clone();
    let mut position = 0;
    while let Some(batch) = RecordBatch::take(&mut rest) {
        let header = batch.header;
        let expected = chunks.last().map_or(from, |chunk| chunk.end_offset);
        let is_in_order =
            header.next_offset() > expected && (chunks.is_empty() || header.base_offset >= expected);
        if !is_in_order || !batch.crc_matches() {
            return Err(damaged(expected));
        }
        let size = header.size() as u64;
        if chunks.last().is_none_or(|chunk| chunk.bytes + size > CHUNK_BYTES as u64) {
            chunks.push(Chunk {
                end_offset: expected,
                max_timestamp: NO_TIMESTAMP,
                piece,
                position,
                bytes: 0,
                crc: 0,
            });
        }
        let chunk = chunks.last_mut().expect("a chunk has been begun");
        chunk.end_offset = header.next_offset();
        chunk.max_timestamp = chunk.max_timestamp.max(header.max_timestamp);
        chunk.bytes += size;
        position += size;
        last_epoch = header.leader_epoch;
    }
    for chunk in &mut chunks {
        chunk.crc = checksum(&bytes[chunk.position as usize..][..chunk.bytes as usize]);
    }
    let bytes = bytes.slice(..position as usize);
    if chunks.is_empty() { Err(damaged(from)) } else { Ok(Piece { bytes, chunks, last_epoch }) }
}

pub(super) fn checksum(bytes: &[u8]) -> i32 {
    crc_fast::crc32_iscsi(bytes) as i32
}
