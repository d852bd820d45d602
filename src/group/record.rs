//! The records of `__consumer_offsets` as typed values, and their encoding.
//!
//! A key is the record's type as an `i16`, the group id, and for some types a partition or a member id. A
//! value is a version as an `i16` and then a body. A null value is a tombstone, which deletes its key. The
//! body of each value is encoded beside the type that it holds.
//!
//! Offsets, classic groups and consumer groups have Kafka's types and formats. Share groups and streams groups have
//! types of ottla's own, from 1000 on. Kafka's records for those two are never loaded, so those that an import has
//! left in the log cannot come alive.

use super::classic::ClassicGroup;
use super::consumer::ConsumerRecord;
use super::share::ShareRecord;
use super::state::OffsetAndMetadata;
use super::streams::StreamsRecord;
use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader, Writer, encode};
use crate::types::{TopicName, TopicPartition};

/// The error for a record whose type or version this release does not know.
pub(super) const FROM_NEWER_RELEASE: Malformed = Malformed("a record is from a newer release");

// The record types that this file decodes. Each other type of group has its own.
const LEGACY_OFFSET_COMMIT: i16 = 0;
const OFFSET_COMMIT: i16 = 1;
const CLASSIC_GROUP_METADATA: i16 = 2;

/// One change to one group's logged state. In each variant, `None` is a tombstone.
#[derive(Debug)]
pub(super) enum GroupRecord {
    /// Kafka's `OffsetCommitKey` and `OffsetCommitValue`.
    OffsetCommit(TopicPartition, Option<OffsetAndMetadata>),
    /// Kafka's `GroupMetadataKey` and `GroupMetadataValue`: a snapshot of a whole classic group.
    ClassicGroupMetadata(Option<ClassicGroup>),
    Consumer(ConsumerRecord),
    Share(ShareRecord),
    Streams(StreamsRecord),
}

impl GroupRecord {
    /// The encoded key of this record for the given group.
    pub fn key(&self, group_id: &str) -> Vec<u8> {
        match self {
            Self::OffsetCommit(partition, _) => encode(false, |writer| {
                writer.i16(OFFSET_COMMIT).str(group_id).str(&partition.topic).i32(partition.partition);
            }),
            Self::ClassicGroupMetadata(_) => classic_group_key(group_id),
            Self::Consumer(record) => record.key(group_id),
            Self::Share(record) => record.key(group_id),
            Self::Streams(record) => record.key(group_id),
        }
    }

    /// The encoded value, or `None` for a tombstone.
    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::OffsetCommit(_, committed) => committed.as_ref().map(OffsetAndMetadata::encode),
            Self::ClassicGroupMetadata(group) => group.as_ref().map(ClassicGroup::encode),
            Self::Consumer(record) => record.value(),
            Self::Share(record) => record.value(),
            Self::Streams(record) => record.value(),
        }
    }

    /// Returns the id of the group that a stored record belongs to, and the record.
    pub fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Result<(&'a str, Self), Malformed> {
        let mut key = Reader::new(key);
        let record_type = key.i16()?;
        let group_id = key.str()?;
        let record = match record_type {
            LEGACY_OFFSET_COMMIT | OFFSET_COMMIT => {
                let topic = TopicName::new(key.str()?).map_err(|_| Malformed("a topic's name is illegal"))?;
                let partition = TopicPartition { topic, partition: key.i32()? };
                Self::OffsetCommit(partition, value.map(OffsetAndMetadata::decode).transpose()?)
            }
            CLASSIC_GROUP_METADATA => {
                Self::ClassicGroupMetadata(value.map(ClassicGroup::decode).transpose()?)
            }
            1000..1010 => Self::Share(ShareRecord::decode(record_type, &mut key, value)?),
            1010..1020 => Self::Streams(StreamsRecord::decode(record_type, &mut key, value)?),
            _ => Self::Consumer(ConsumerRecord::decode(record_type, &mut key, value)?),
        };
        Ok((group_id, record))
    }
}

pub(super) fn classic_group_key(group_id: &str) -> Vec<u8> {
    encode(false, |writer| {
        writer.i16(CLASSIC_GROUP_METADATA).str(group_id);
    })
}

/// Whether loading skips an imported key. It skips Kafka's share groups and streams groups, and also a consumer
/// group's partition metadata (type 4) and resolved regular expressions (type 16), which are computed again
/// here.
pub(super) fn is_skipped_on_load(key: &[u8]) -> bool {
    matches!(key, [0, 4 | 9..=23, ..])
}

/// Encodes a value: its version, and then whatever `body` writes. A flexible body must write its own tagged
/// fields.
pub(super) fn value(version: i16, flexible: bool, body: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    encode(flexible, |writer| body(writer.i16(version)))
}

/// Returns a value's version and a reader for its body. Versions from `flexible_from` are flexible, and a
/// version above `latest` is an error.
pub(super) fn open_value(
    bytes: &[u8],
    latest: i16,
    flexible_from: i16,
) -> Result<(i16, Reader<'_>), Malformed> {
    let mut reader = Reader::new(bytes);
    let version =
        Some(reader.i16()?).filter(|version| (0..=latest).contains(version)).ok_or(FROM_NEWER_RELEASE)?;
    Ok((version, reader.flexible(version >= flexible_from)))
}

/// Encodes the key of a record of ottla's own that concerns a whole group, or one member of it.
pub(super) fn own_key(record_type: i16, group_id: &str, member_id: Option<&str>) -> Vec<u8> {
    encode(false, |writer| {
        writer.i16(record_type).str(group_id);
        member_id.into_iter().for_each(|member_id| _ = writer.str(member_id));
    })
}

/// Encodes the value of a record of ottla's own, at version 0. `None` stays a tombstone.
pub(super) fn own_value(body: Option<&impl Wire>) -> Option<Vec<u8>> {
    body.map(|body| value(0, true, |writer| body.put(writer)))
}

pub(super) fn read_own_value<T: Wire>(value: Option<&[u8]>) -> Result<Option<T>, Malformed> {
    value.map(|bytes| T::get(&mut open_value(bytes, 0, 0)?.1)).transpose()
}
