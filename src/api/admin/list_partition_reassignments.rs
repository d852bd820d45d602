//! ListPartitionReassignments, which Kafka's topics tool sends with every description.
//! With one broker, no partition is ever being moved.

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(timeout_ms: I32, topics: [name: STRING, partitions: I32S]);

pub async fn handle(call: &Call, _request: ListPartitionReassignmentsRequest) -> Reply {
    call.reply(ListPartitionReassignmentsResponse::default().with_error_message(None))
}
