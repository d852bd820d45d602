//! Defines how an operation's caller names topics and partitions. The names come from clients, and may be
//! illegal or unknown.

use crate::metadata::MetadataImage;
use crate::protocol::ErrorCode;
use crate::types::{TopicId, TopicName, TopicPartition};

/// A topic, by its name or by its id (KIP-516).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

impl<'a> TopicRef<'a> {
    /// The topic's name. A name is returned as it is, whether or not the topic exists.
    pub(super) fn name_in(self, image: &'a MetadataImage) -> Result<&'a str, ErrorCode> {
        match self {
            Self::Name(name) => Ok(name),
            Self::Id(id) => Ok(&image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?.name),
        }
    }

    /// Shortens a name that is too long to be legal, so that hashing it is cheap.
    pub(super) fn clipped(self) -> Self {
        if let Self::Name(name) = self { Self::Name(TopicName::truncate_if_too_long(name)) } else { self }
    }
}

/// A partition, by its topic's name and its index.
#[derive(Debug, Clone, Copy)]
pub struct PartitionRef<'a> {
    pub topic: &'a str,
    pub index: i32,
}

impl PartitionRef<'_> {
    /// The partition's checked name, if it exists in `image`.
    pub(super) fn resolve(self, image: &MetadataImage) -> Result<TopicPartition, ErrorCode> {
        let topic =
            image.topic_with_partition(self.topic, self.index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        Ok(TopicPartition { topic: topic.name.clone(), partition: self.index })
    }
}
