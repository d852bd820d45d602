//! Decodes a Produce request by hand, into two flat lists that borrow from the frame.
//!
//! The `kafka-protocol` decoder allocates for each topic and builds a map of tagged fields for each
//! partition, which is a large part of the cost of a small request. A test compares the two decoders.

use std::borrow::Cow;

use bytes::Bytes;

use crate::protocol::wire::{Malformed, Reader};
use crate::types::Id;

/// The first version with compact lengths and tagged fields (KIP-482).
pub(super) const FIRST_FLEXIBLE_VERSION: i16 = 9;
/// The first version that names topics by id (KIP-516).
pub(super) const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// The fields of a Produce request.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DecodedProduce<'a> {
    pub transactional_id: Option<&'a str>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// The topics that have any partition. The others get no response, as in Kafka.
    pub topics: Vec<RequestedTopic<'a>>,
    /// The partitions of all topics, in the request's order.
    pub partitions: Vec<RequestedPartition>,
}

/// One topic of a request. It has either a name or an id, depending on the version.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct RequestedTopic<'a> {
    pub name: Cow<'a, str>,
    pub id: Id,
    /// How many of the request's partitions belong to this topic.
    pub partition_count: usize,
}

/// One partition of a request, whose records are a slice of the frame.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct RequestedPartition {
    pub index: i32,
    pub records: Option<Bytes>,
}

impl<'a> DecodedProduce<'a> {
    /// Decodes a body. It must have passed the shape check, which bounds the memory that this takes.
    pub fn read(body: &'a Bytes, version: i16) -> Result<Self, Malformed> {
        let mut reader = Reader::new(body).flexible(version >= FIRST_FLEXIBLE_VERSION);
        let transactional_id = reader.nullable_str()?;
        let acks = reader.i16()?;
        let timeout_ms = reader.i32()?;
        let topic_count = read_count(&mut reader)?;
        let mut topics = Vec::with_capacity(topic_count);
        let mut partitions = Vec::new();
        for _ in 0..topic_count {
            let uses_id = version >= FIRST_TOPIC_ID_VERSION;
            let name = if uses_id { "" } else { reader.str()? };
            let id = if uses_id { reader.id()? } else { Id::default() };
            let partition_count = read_count(&mut reader)?;
            partitions.reserve(partition_count);
            for _ in 0..partition_count {
                let index = reader.i32()?;
                let records = reader.nullable_bytes()?.map(|records| body.slice_ref(records));
                reader.skip_tags()?;
                partitions.push(RequestedPartition { index, records });
            }
            reader.skip_tags()?;
            if partition_count > 0 {
                topics.push(RequestedTopic { name: name.into(), id, partition_count });
            }
        }
        Ok(Self { transactional_id, acks, timeout_ms, topics, partitions })
    }
}

impl RequestedTopic<'_> {
    /// Copies the name out of the frame.
    pub fn into_owned(self) -> RequestedTopic<'static> {
        let Self { name, id, partition_count } = self;
        RequestedTopic { name: name.into_owned().into(), id, partition_count }
    }
}

/// Reads the length of an array that may not be null.
fn read_count(reader: &mut Reader<'_>) -> Result<usize, Malformed> {
    let count = reader.length()?.filter(|count| *count <= reader.rest().len());
    count.ok_or(Malformed("an array is null, or claims more elements than there are bytes"))
}
