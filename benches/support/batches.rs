//! The records that are sent: a few prepared batches of JSON events, the same in every run.

use std::io::Write;
use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::wire;

/// How many different batches are sent: enough that the CPU's branch predictor cannot memorise their
/// decompression.
pub const VARIANTS: usize = 16;
pub const HEADER_BYTES: usize = 61;
/// A broker stores a batch unchanged from this byte on. It overwrites the base offset and the leader epoch,
/// which come earlier.
const KEPT_FROM: usize = 16;
const CRC: Range<usize> = 17..21;
/// The low byte of the attributes, and two of its bits.
const ATTRIBUTES: usize = 22;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const PRODUCER_ID: Range<usize> = 43..51;
const PRODUCER_EPOCH: Range<usize> = 51..53;
const BASE_SEQUENCE: Range<usize> = 53..57;

/// What InitProducerId gave an idempotent or transactional producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub is_transactional: bool,
}

impl Producer {
    /// Makes a copy of a prepared batch this producer's own.
    pub fn stamp(self, batch: &mut [u8], base_sequence: i32) {
        if self.is_transactional {
            batch[ATTRIBUTES] |= TRANSACTIONAL;
        }
        batch[PRODUCER_ID].copy_from_slice(&self.id.to_be_bytes());
        batch[PRODUCER_EPOCH].copy_from_slice(&self.epoch.to_be_bytes());
        batch[BASE_SEQUENCE].copy_from_slice(&base_sequence.to_be_bytes());
        let crc = checksum(batch);
        batch[CRC].copy_from_slice(&crc);
    }
}

/// Whether a batch is a transaction marker.
pub fn is_control(batch: &[u8]) -> bool {
    batch[ATTRIBUTES] & CONTROL != 0
}

fn checksum(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[CRC.end..]).to_be_bytes()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Lz4 = 3,
    Zstd = 4,
}

/// Encoded batches that differ in content, each with `records` values of `value_bytes` bytes.
#[derive(Debug, Clone)]
pub struct Batches {
    pub variants: Vec<Bytes>,
    pub records: usize,
    pub value_bytes: usize,
}

impl Batches {
    /// Builds batches with as many records as fit in `batch_bytes` before compression, and at least one.
    pub fn new(value_bytes: usize, batch_bytes: usize, codec: Codec) -> Self {
        let records = (batch_bytes.saturating_sub(HEADER_BYTES) / (value_bytes + 10)).max(1);
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let mut random = fastrand::Rng::with_seed(1);
        let mut variant = || {
            let values: Vec<_> = (0..records).map(|_| events(&mut random, value_bytes)).collect();
            let records: Vec<_> = values.iter().map(|value| (now_ms, None, Some(&value[..]))).collect();
            compressed(wire::batch(codec as i16, (-1, -1, -1), &records), codec)
        };
        Self { variants: (0..VARIANTS).map(|_| variant()).collect(), records, value_bytes }
    }

    /// Returns the index of the variant that a fetched batch equals, apart from a producer's stamp. Panics if
    /// there is none.
    pub fn identify(&self, batch: &[u8]) -> usize {
        let mut variants = self.variants.iter();
        let found = if batch[PRODUCER_ID] == (-1_i64).to_be_bytes() {
            variants.position(|it| it[CRC] == batch[CRC] && it[KEPT_FROM..] == batch[KEPT_FROM..])
        } else {
            assert_eq!(batch[CRC], checksum(batch), "a damaged batch was fetched");
            variants.position(|it| it[BASE_SEQUENCE.end..] == batch[BASE_SEQUENCE.end..])
        };
        found.expect("a batch was fetched that was not sent")
    }

    /// Returns the size of the record values in that many batches, before compression.
    pub fn gigabytes(&self, batches: usize) -> f64 {
        (batches * self.records * self.value_bytes) as f64 / 1e9
    }
}

fn events(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < len {
        let event = random.choice(["view", "click", "add_to_cart", "purchase", "search"]).unwrap();
        let country = random.choice(["DE", "US", "IN", "BR", "JP", "NG"]).unwrap();
        let user = random.u32(..1_000_000);
        let item = random.u32(..50_000);
        let session = random.u64(..);
        write!(text, r#"{{"event":"{event}","user":{user},"item":{item},"country":"{country}","session":"{session:016x}"}}"#).unwrap();
    }
    text.truncate(len);
    text
}

/// Compresses a batch as the Java producer does: streamed, at the default level, and with no content size in
/// the frame.
fn compressed(mut batch: Vec<u8>, codec: Codec) -> Bytes {
    let records = batch.split_off(HEADER_BYTES);
    match codec {
        Codec::None => batch.extend(records),
        Codec::Lz4 => {
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
            let mut encoder = FrameEncoder::with_frame_info(frame, &mut batch);
            encoder.write_all(&records).unwrap();
            encoder.finish().unwrap();
        }
        Codec::Zstd => zstd::stream::copy_encode(&records[..], &mut batch, 3).unwrap(),
    }
    let length = batch.len() as u32 - 12;
    let crc = checksum(&batch);
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[CRC].copy_from_slice(&crc);
    batch.into()
}
