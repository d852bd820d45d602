//! The five kinds of record of a consumer group, and their encoding in Kafka's formats.
//!
//! Every value has version 0 and is flexible (KIP-482). Decoding an encoded record gives the same record, so
//! a live group, which replays the typed records and never decodes them, agrees with a loaded group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{CurrentAssignment, MemberMetadata, PartitionSet, TopicIdPartition, by_topic};
use crate::group::ClientInfo;
use crate::group::record::{self, FROM_NEWER_RELEASE};
use crate::protocol::wire::{Malformed, Reader, Writer, encode};

// The record types, with which the keys begin.
const GROUP_METADATA: i16 = 3;
const MEMBER_METADATA: i16 = 5;
const TARGET_ASSIGNMENT_METADATA: i16 = 6;
const TARGET_ASSIGNMENT_MEMBER: i16 = 7;
const CURRENT_MEMBER_ASSIGNMENT: i16 = 8;

// The values of Kafka's `MemberState`.
const STABLE: i8 = 0;
const UNREVOKED_PARTITIONS: i8 = 1;
const UNRELEASED_PARTITIONS: i8 = 2;

/// One change to a consumer group. Each variant has the name of Kafka's record, without the prefix
/// `ConsumerGroup`. A `String` is a member id, and `None` is a tombstone.
#[derive(Debug)]
pub(in crate::group) enum ConsumerRecord {
    /// The tombstone deletes the whole group.
    GroupMetadata(Option<ConsumerGroupMetadata>),
    /// The tombstone removes the member.
    MemberMetadata(String, Option<MemberMetadata>),
    /// The value is the assignment epoch.
    TargetAssignmentMetadata(Option<i32>),
    TargetAssignmentMember(String, Option<PartitionSet>),
    CurrentMemberAssignment(String, Option<CurrentAssignment>),
}

/// Kafka's `ConsumerGroupMetadataValue`.
#[derive(Debug, Clone, Copy)]
pub(in crate::group) struct ConsumerGroupMetadata {
    pub group_epoch: i32,
    /// A record that was imported from Kafka may have no hash.
    pub metadata_hash: Option<i64>,
}

impl ConsumerRecord {
    pub fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::GroupMetadata(None)
                | Self::MemberMetadata(_, None)
                | Self::TargetAssignmentMetadata(None)
                | Self::TargetAssignmentMember(_, None)
                | Self::CurrentMemberAssignment(_, None)
        )
    }

    /// The encoded key of this record for the given group.
    pub fn key(&self, group_id: &str) -> Vec<u8> {
        let (record_type, member_id) = match self {
            Self::GroupMetadata(_) => (GROUP_METADATA, None),
            Self::MemberMetadata(member_id, _) => (MEMBER_METADATA, Some(member_id)),
            Self::TargetAssignmentMetadata(_) => (TARGET_ASSIGNMENT_METADATA, None),
            Self::TargetAssignmentMember(member_id, _) => (TARGET_ASSIGNMENT_MEMBER, Some(member_id)),
            Self::CurrentMemberAssignment(member_id, _) => (CURRENT_MEMBER_ASSIGNMENT, Some(member_id)),
        };
        encode(false, |writer| {
            writer.i16(record_type).str(group_id);
            if let Some(member_id) = member_id {
                writer.str(member_id);
            }
        })
    }

    /// The encoded value, or `None` for a tombstone.
    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::GroupMetadata(metadata) => encode_value(metadata.as_ref(), write_group_metadata),
            Self::MemberMetadata(_, metadata) => encode_value(metadata.as_ref(), write_member_metadata),
            Self::TargetAssignmentMetadata(epoch) => encode_value(epoch.as_ref(), write_assignment_epoch),
            Self::TargetAssignmentMember(_, target) => encode_value(target.as_ref(), write_target),
            Self::CurrentMemberAssignment(_, current) => encode_value(current.as_ref(), write_current),
        }
    }

    /// Decodes a record whose type and group id the caller has already read from `key`.
    pub fn decode(record_type: i16, key: &mut Reader<'_>, value: Option<&[u8]>) -> Result<Self, Malformed> {
        Ok(match record_type {
            GROUP_METADATA => Self::GroupMetadata(decode_value(value, read_group_metadata)?),
            MEMBER_METADATA => {
                Self::MemberMetadata(key.string()?, decode_value(value, read_member_metadata)?)
            }
            TARGET_ASSIGNMENT_METADATA => {
                Self::TargetAssignmentMetadata(decode_value(value, |reader| reader.i32())?)
            }
            TARGET_ASSIGNMENT_MEMBER => {
                Self::TargetAssignmentMember(key.string()?, decode_value(value, read_target)?)
            }
            CURRENT_MEMBER_ASSIGNMENT => {
                Self::CurrentMemberAssignment(key.string()?, decode_value(value, read_current)?)
            }
            _ => return Err(FROM_NEWER_RELEASE),
        })
    }
}

fn encode_value<T>(value: Option<&T>, write_body: fn(&mut Writer<'_>, &T)) -> Option<Vec<u8>> {
    let value = value?;
    Some(record::value(0, true, |writer| write_body(writer, value)))
}

fn decode_value<T>(
    value: Option<&[u8]>,
    read_body: impl FnOnce(&mut Reader<'_>) -> Result<T, Malformed>,
) -> Result<Option<T>, Malformed> {
    let Some(value) = value else { return Ok(None) };
    let (_version, mut reader) = record::open_value(value, 0, 0)?;
    read_body(&mut reader).map(Some)
}

fn write_group_metadata(writer: &mut Writer<'_>, metadata: &ConsumerGroupMetadata) {
    let metadata_hash = metadata.metadata_hash.map(i64::to_be_bytes);
    writer.i32(metadata.group_epoch).tags(&[(0, metadata_hash.as_ref().map(|hash| &hash[..]))]);
}

fn read_group_metadata(reader: &mut Reader<'_>) -> Result<ConsumerGroupMetadata, Malformed> {
    let mut metadata = ConsumerGroupMetadata { group_epoch: reader.i32()?, metadata_hash: None };
    reader.tags(|tag, field| {
        if tag == 0 {
            metadata.metadata_hash = Some(field.i64()?);
        }
        Ok(())
    })?;
    Ok(metadata)
}

fn write_assignment_epoch(writer: &mut Writer<'_>, assignment_epoch: &i32) {
    writer.i32(*assignment_epoch).tags(&[]);
}

fn write_member_metadata(writer: &mut Writer<'_>, metadata: &MemberMetadata) {
    // Tag 0 holds a nullable structure, whose first byte says whether it is present.
    let classic = metadata.classic.as_ref().map(|(session_timeout, protocols)| {
        encode(true, |writer| {
            writer.unsigned_varint(1).i32(session_timeout.as_millis() as i32);
            writer.structs(protocols, |writer, (name, bytes)| writer.str(name).bytes(bytes)).tags(&[]);
        })
    });
    writer.nullable_str(metadata.instance_id.as_deref()).nullable_str(metadata.rack.as_deref());
    writer.str(&metadata.client.id).str(&metadata.client.host);
    writer.array(&*metadata.topics, |writer, topic| writer.str(topic));
    writer.str(&metadata.regex).i32(metadata.rebalance_timeout.as_millis() as i32);
    writer.nullable_str(metadata.assignor.as_deref()).tags(&[(0, classic.as_deref())]);
}

fn read_member_metadata(reader: &mut Reader<'_>) -> Result<MemberMetadata, Malformed> {
    let millis = |reader: &mut Reader<'_>| reader.i32().map(|ms| Duration::from_millis(ms.max(0) as u64));
    let mut subscription = MemberMetadata {
        instance_id: reader.nullable_string()?,
        rack: reader.nullable_string()?,
        client: ClientInfo { id: reader.string()?, host: reader.string()? },
        topics: Arc::new(reader.array(Reader::string)?),
        regex: reader.nullable_string()?.unwrap_or_default(),
        rebalance_timeout: millis(reader)?,
        assignor: reader.nullable_string()?,
        classic: None,
    };
    reader.tags(|tag, field| {
        if tag == 0 && field.unsigned_varint()? > 0 {
            let protocol =
                |field: &mut Reader<'_>| Ok((field.string()?, Bytes::copy_from_slice(field.bytes()?)));
            subscription.classic = Some((millis(field)?, field.structs(protocol)?));
        }
        Ok(())
    })?;
    Ok(subscription)
}

fn write_target(writer: &mut Writer<'_>, target: &PartitionSet) {
    let topics: Vec<_> = by_topic(target).collect();
    writer.structs(topics, |writer, (topic_id, indexes)| {
        writer.id(topic_id).array(indexes, |writer, index| writer.i32(index))
    });
    writer.tags(&[]);
}

fn read_target(reader: &mut Reader<'_>) -> Result<PartitionSet, Malformed> {
    Ok(read_partitions(reader, 0)?.into_keys().collect())
}

fn write_current(writer: &mut Writer<'_>, current: &CurrentAssignment) {
    let state = if !current.pending_revocation.is_empty() {
        UNREVOKED_PARTITIONS
    } else if current.has_unreleased_partitions {
        UNRELEASED_PARTITIONS
    } else {
        STABLE
    };
    writer.i32(current.member_epoch).i32(current.previous_member_epoch).i8(state);
    write_partitions(writer, &current.assigned);
    write_partitions(writer, &current.pending_revocation);
    writer.tags(&[]);
}

fn read_current(reader: &mut Reader<'_>) -> Result<CurrentAssignment, Malformed> {
    let member_epoch = reader.i32()?;
    Ok(CurrentAssignment {
        member_epoch,
        previous_member_epoch: reader.i32()?,
        has_unreleased_partitions: reader.i8()? == UNRELEASED_PARTITIONS,
        assigned: read_partitions(reader, member_epoch)?,
        pending_revocation: read_partitions(reader, member_epoch)?,
    })
}

/// Writes partitions topic by topic. Tag 0 of each topic holds the epoch at which each partition was
/// assigned.
fn write_partitions(writer: &mut Writer<'_>, partitions: &BTreeMap<TopicIdPartition, i32>) {
    let entries: Vec<_> = partitions.iter().collect();
    let topics: Vec<_> = entries.chunk_by(|((a, _), _), ((b, _), _)| a == b).collect();
    writer.array(topics, |writer, entries| {
        let epochs = encode(true, |writer| {
            writer.array(entries, |writer, (_, since)| writer.i32(**since));
        });
        writer.id(entries[0].0.0).array(entries, |writer, ((_, index), _)| writer.i32(*index));
        writer.tags(&[(0, Some(&epochs[..]))])
    });
}

/// Reads partitions with their assignment epochs. A partition that was stored without an epoch gets
/// `default_epoch`.
fn read_partitions(
    reader: &mut Reader<'_>,
    default_epoch: i32,
) -> Result<BTreeMap<TopicIdPartition, i32>, Malformed> {
    let mut partitions = BTreeMap::new();
    reader.array::<(), ()>(|reader| {
        let topic = reader.id()?;
        let indexes: Vec<i32> = reader.array(Reader::i32)?;
        let mut epochs: Vec<i32> = Vec::new();
        reader.tags(
            |tag, field| if tag == 0 { field.array(Reader::i32).map(|read| epochs = read) } else { Ok(()) },
        )?;
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        partitions.extend(indexes.into_iter().map(|index| (topic, index)).zip(epochs));
        Ok(())
    })?;
    Ok(partitions)
}
