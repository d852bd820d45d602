//! The header of a record batch: its layout, its attribute flags and its CRC. Integers are big-endian.
//!
//! ```text
//!  0 base offset i64      21 attributes i16          43 producer id i64
//!  8 length i32           23 last offset delta i32   51 producer epoch i16
//! 12 leader epoch i32     27 base timestamp i64      53 base sequence i32
//! 16 magic i8 = 2         35 max timestamp i64       57 record count i32
//! 17 CRC-32C u32
//! ```
//!
//! The length counts the bytes that follow it. The CRC covers byte 21 to the end of the batch, so the broker
//! can set the base offset and the leader epoch without computing the CRC again.

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

use crate::types::{Codec, LeaderEpoch, Offset, ProducerIdAndEpoch};

pub const HEADER_LEN: usize = 61;
pub const NO_TIMESTAMP: i64 = -1;

pub(super) const MAGIC: u8 = 2;
pub(super) const MAGIC_AT: usize = 16;
pub(super) const CRC_FROM: usize = 21;
/// The size of the base offset and the length field, which the length does not count.
pub(super) const PREFIX_LEN: usize = 12;

const CODEC: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;
const DELETE_HORIZON: i16 = 0x40;

/// A parsed batch header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The size of the records that follow the header, as stored, and so after compression.
    pub body_len: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: ProducerIdAndEpoch,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// The header of a batch that has no producer and no records yet.
    pub const PLAIN: Self = Self {
        base_offset: Offset(0),
        body_len: 0,
        leader_epoch: LeaderEpoch::NONE,
        crc: 0,
        attributes: 0,
        last_offset_delta: 0,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer: ProducerIdAndEpoch::NONE,
        base_sequence: -1,
        record_count: 0,
    };

    pub fn transactional(producer: ProducerIdAndEpoch, base_sequence: i32) -> Self {
        Self { attributes: TRANSACTIONAL, producer, base_sequence, ..Self::PLAIN }
    }

    pub(super) fn control(producer: ProducerIdAndEpoch) -> Self {
        Self { attributes: TRANSACTIONAL | CONTROL, producer, ..Self::PLAIN }
    }

    /// Parses the header at the front of `bytes`. Returns `None` if they are too few, the magic byte is not
    /// 2, or the length is impossible.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.get(..HEADER_LEN).filter(|bytes| bytes[MAGIC_AT] == MAGIC)?;
        let base_offset = Offset(bytes.get_i64());
        let body_len = usize::try_from(bytes.get_i32()).ok()?.checked_sub(HEADER_LEN - PREFIX_LEN)?;
        let leader_epoch = LeaderEpoch(bytes.get_i32());
        bytes.advance(1);
        Some(Self {
            base_offset,
            body_len,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer: ProducerIdAndEpoch::new(bytes.get_i64(), bytes.get_i16()),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        })
    }

    pub fn to_bytes(self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_i32((self.size() - PREFIX_LEN) as i32);
        out.put_i32(self.leader_epoch.0);
        out.put_u8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer.id.0);
        out.put_i16(self.producer.epoch.0);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// The CRC that this header and `body` ought to have.
    pub fn checksum(&self, body: &[u8]) -> u32 {
        let mut digest = self.begin_checksum();
        digest.update(body);
        digest.finalize() as u32
    }

    /// A CRC digest that has been fed the header, for a caller that reads the body in pieces.
    pub fn begin_checksum(&self) -> Digest {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.to_bytes()[CRC_FROM..]);
        digest
    }

    /// The size of the whole batch, in bytes.
    pub fn size(&self) -> usize {
        HEADER_LEN + self.body_len
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// The sequence number of the last record. Sequence numbers wrap from `i32::MAX` to 0, even inside a
    /// batch.
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    /// The compression codec, or `None` if the attributes name an unknown one.
    pub fn codec(&self) -> Option<Codec> {
        Codec::ALL.get((self.attributes & CODEC) as usize).copied()
    }

    pub fn with_codec(self, codec: Codec) -> Self {
        Self { attributes: self.attributes & !CODEC | codec as i16, ..self }
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// The time of the append, if the timestamp type is LogAppendTime. It then stands for every record's
    /// timestamp.
    pub fn log_append_time(&self) -> Option<i64> {
        (self.attributes & LOG_APPEND_TIME != 0).then_some(self.max_timestamp)
    }

    pub(super) fn with_log_append_time(self, now_ms: i64) -> Self {
        Self { attributes: self.attributes | LOG_APPEND_TIME, max_timestamp: now_ms, ..self }
    }

    pub(super) fn with_create_time(self) -> Self {
        Self { attributes: self.attributes & !LOG_APPEND_TIME, ..self }
    }

    /// The time from which compaction may remove this batch's tombstones or its transaction marker (KIP-534).
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn with_delete_horizon(self, horizon_ms: i64) -> Self {
        Self { attributes: self.attributes | DELETE_HORIZON, base_timestamp: horizon_ms, ..self }
    }

    pub(super) fn without_delete_horizon(self) -> Self {
        Self { attributes: self.attributes & !DELETE_HORIZON, ..self }
    }
}
