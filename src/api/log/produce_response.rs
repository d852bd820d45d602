//! Encodes a Produce response by hand, straight from the results of the appends.
//!
//! The `kafka-protocol` encoder would need a tree of structures to be built and freed for each response. A
//! test compares the two encoders.

use super::produce_request::{FIRST_FLEXIBLE_VERSION, FIRST_TOPIC_ID_VERSION, RequestedTopic};
use crate::broker::operations::{Endpoint, ProducedPartition};
use crate::protocol::wire::{Writer, encode};
use crate::protocol::{ApiError, ErrorCode, Response};

/// The first version in which an error names the partition's leader (KIP-951).
pub(super) const FIRST_LEADER_VERSION: i16 = 10;
/// The most bytes that a partition without an error takes, in any version.
const PARTITION_BYTES: usize = 36;

/// Everything that a Produce response holds, apart from the partitions' indexes.
pub(super) struct ProduceOutcome<'a> {
    pub topics: &'a [RequestedTopic<'a>],
    /// The results for the partitions of all topics, in the request's order.
    pub results: &'a [ProducedPartition],
    pub throttle_time_ms: i32,
    /// The leaders that the errors name.
    pub leaders: &'a [Endpoint],
}

impl ProduceOutcome<'_> {
    /// Encodes the response. `indexes` has the partition's index for each result.
    pub fn encode(&self, indexes: impl Iterator<Item = i32>, correlation_id: i32, version: i16) -> Response {
        let is_flexible = version >= FIRST_FLEXIBLE_VERSION;
        let mut response = Response::begin(correlation_id, is_flexible);
        response.bytes.reserve(self.results.len() * PARTITION_BYTES + 64);
        let writer = &mut Writer::new(&mut response.bytes, is_flexible);
        let mut partitions = indexes.zip(self.results);
        writer.length(Some(self.topics.len()));
        for topic in self.topics {
            if version >= FIRST_TOPIC_ID_VERSION {
                writer.id(topic.id);
            } else {
                writer.str(&topic.name);
            }
            writer.length(Some(topic.partition_count));
            for (index, result) in partitions.by_ref().take(topic.partition_count) {
                write_partition(writer.i32(index), result, version);
            }
            writer.tags(&[]);
        }
        let has_leaders = version >= FIRST_LEADER_VERSION && !self.leaders.is_empty();
        let node_endpoints = has_leaders.then(|| encode_endpoints(self.leaders));
        writer.i32(self.throttle_time_ms).tags(&[(0, node_endpoints.as_deref())]);
        response.finish()
    }
}

/// Writes what follows a partition's index.
fn write_partition(writer: &mut Writer<'_>, result: &ProducedPartition, version: i16) {
    let failure = result.failure.as_deref();
    match failure {
        None => writer.i16(0).i64(result.base_offset.0).i64(result.log_append_time_ms),
        Some(failure) => writer.i16(error_code(&failure.error, version)).i64(-1).i64(-1),
    };
    if version >= 5 {
        writer.i64(result.log_start_offset.0);
    }
    if version < 8 {
        return;
    }
    let Some(failure) = failure else {
        writer.length(Some(0)).nullable_str(None).tags(&[]);
        return;
    };
    writer
        .structs(&failure.record_errors, |writer, (index, fault)| writer.i32(*index).str(&fault.to_string()));
    writer.nullable_str(failure.error.text().as_deref());
    let leader = failure.current_leader.filter(|_| version >= FIRST_LEADER_VERSION);
    let leader =
        leader.map(|(node, epoch)| encode(true, |writer| _ = writer.i32(node.0).i32(epoch.0).tags(&[])));
    writer.tags(&[(0, leader.as_deref())]);
}

/// Encodes the value of the `node_endpoints` tag.
fn encode_endpoints(leaders: &[Endpoint]) -> Vec<u8> {
    encode(true, |writer| {
        writer.structs(leaders, |writer, leader| {
            writer.i32(leader.node.0).str(&leader.address.host).i32(leader.address.port.into());
            writer.nullable_str(leader.rack.as_deref())
        });
    })
}

/// A client before v4 does not know KAFKA_STORAGE_ERROR, and is told to look for another leader instead.
pub(super) fn error_code(error: &ApiError, version: i16) -> i16 {
    match error.code {
        ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotLeaderOrFollower.code(),
        code => code.code(),
    }
}
