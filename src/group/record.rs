//! The records of `__consumer_offsets`, in Kafka's formats.
//!
//! A key is `type i16`, the group's id and perhaps more. A value is `version i16` and a body, or null
//! to delete. This file has the keys; each value is encoded beside the state that it holds.

use crate::coordinator::Step;
use crate::protocol::wire::{Malformed, Reader, Writer, encode};
use crate::types::{TopicName, TopicPartition};

pub(super) const NEWER: Malformed = Malformed("a record is from a newer release");

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Key {
    Offset(TopicPartition),
    Classic,
    Consumer(ConsumerKey),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ConsumerKey {
    Epoch,
    Member(String),
    TargetEpoch,
    Target(String),
    Current(String),
}

/// Whether an imported key is for a share group or a streams group.
pub fn is_foreign_membership(key: &[u8]) -> bool {
    matches!(key, [0, 9..=15 | 17..=23, ..])
}

/// Whether an imported key is of no use here: one of those, or what a consumer group works out again by itself.
pub(super) fn is_passed_over(key: &[u8]) -> bool {
    is_foreign_membership(key) || matches!(key, [0, 4 | 16, ..])
}

impl Key {
    pub fn encode(&self, group_id: &str) -> Vec<u8> {
        encode(false, |writer| {
            match self {
                Self::Offset(name) => writer.i16(1).str(group_id).str(&name.topic).i32(name.partition),
                Self::Classic => writer.i16(2).str(group_id),
                Self::Consumer(ConsumerKey::Epoch) => writer.i16(3).str(group_id),
                Self::Consumer(ConsumerKey::Member(member)) => writer.i16(5).str(group_id).str(member),
                Self::Consumer(ConsumerKey::TargetEpoch) => writer.i16(6).str(group_id),
                Self::Consumer(ConsumerKey::Target(member)) => writer.i16(7).str(group_id).str(member),
                Self::Consumer(ConsumerKey::Current(member)) => writer.i16(8).str(group_id).str(member),
            };
        })
    }

    /// The group's id and the rest of the key.
    pub fn decode(bytes: &[u8]) -> Result<(&str, Self), Malformed> {
        let mut reader = Reader::new(bytes);
        let (kind, group_id) = (reader.i16()?, reader.str()?);
        let key = match kind {
            0 | 1 => Self::Offset(TopicPartition {
                topic: TopicName::new(reader.str()?).map_err(|_| Malformed("a topic's name is illegal"))?,
                partition: reader.i32()?,
            }),
            2 => Self::Classic,
            3 => Self::Consumer(ConsumerKey::Epoch),
            5 => Self::Consumer(ConsumerKey::Member(reader.string()?)),
            6 => Self::Consumer(ConsumerKey::TargetEpoch),
            7 => Self::Consumer(ConsumerKey::Target(reader.string()?)),
            8 => Self::Consumer(ConsumerKey::Current(reader.string()?)),
            _ => return Err(NEWER),
        };
        Ok((group_id, key))
    }

    pub fn delete(&self, group_id: &str, step: &mut Step<'_>) {
        step.write(&self.encode(group_id), None);
    }
}

/// A value of `version`. The body must end itself with its tagged fields.
pub(super) fn value(version: i16, flexible: bool, body: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    encode(flexible, |writer| body(writer.i16(version)))
}

/// The version and body of a value whose versions run to `latest`, and are flexible from `flexible_from`.
pub(super) fn open_value(
    bytes: &[u8],
    latest: i16,
    flexible_from: i16,
) -> Result<(i16, Reader<'_>), Malformed> {
    let mut reader = Reader::new(bytes);
    let version = Some(reader.i16()?).filter(|version| (0..=latest).contains(version)).ok_or(NEWER)?;
    Ok((version, reader.flexible(version >= flexible_from)))
}
