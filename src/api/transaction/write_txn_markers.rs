//! WriteTxnMarkers, with which an administrator aborts a hanging transaction (KIP-664).

use std::collections::HashMap;

use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_response::*;

use crate::api::prelude::*;
use crate::records::Marker;
use crate::storage::{Origin, Verified};
use crate::types::{Outcome, Producer};

pub const VERSIONS: Versions = 1..=1;
pub const SHAPE: Shape = shape!(markers: [
    producer_id: I64,
    producer_epoch: I16,
    committed: BOOL,
    topics: [name: STRING, partitions: I32S],
    coordinator_epoch: I32,
]);

pub async fn handle(call: &Call, request: WriteTxnMarkersRequest, alter: Right, act_as_node: Right) -> Reply {
    let (allowed, mut results) =
        (call.may_cluster(alter) || call.check_cluster(act_as_node).is_ok(), Vec::new());
    for asked in request.markers {
        let (producer, outcome) = (
            Producer::new(asked.producer_id.0, asked.producer_epoch),
            Outcome::from_committed(asked.transaction_result),
        );
        let (marker, mut topics) =
            (Marker { producer, outcome, coordinator_epoch: asked.coordinator_epoch }, Vec::new());
        for topic in asked.topics {
            let (mut partitions, mut outcomes) = (Vec::new(), HashMap::new());
            for index in topic.partition_indexes {
                let written = if !allowed {
                    Err(alter.refusal())
                } else if let Some(outcome) = outcomes.get(&index) {
                    *outcome
                } else if call.client.hurry.is_raised() {
                    Err(ErrorCode::RequestTimedOut)
                } else if producer.is_some() {
                    call.write_marker(&topic.name, index, marker, Origin::Coordinator(Verified::NotRequired))
                        .await
                } else {
                    Err(ErrorCode::InvalidRequest)
                };
                outcomes.insert(index, written);
                partitions.push(
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(written.code()),
                );
            }
            topics.push(
                WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions),
            );
        }
        results
            .push(WritableTxnMarkerResult::default().with_producer_id(asked.producer_id).with_topics(topics));
    }
    call.reply(WriteTxnMarkersResponse::default().with_markers(results))
}
