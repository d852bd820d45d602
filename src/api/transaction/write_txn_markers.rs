//! WriteTxnMarkers writes commit or abort markers to partitions. An administrator sends it to abort a hanging
//! transaction (KIP-664). ottla's coordinators use a request of their own instead.
//!
//! v2 adds the transaction version. Under version 2, a marker must have a later epoch than the open transaction.

use std::collections::HashMap;

use kafka_protocol::messages::write_txn_markers_request::*;
use kafka_protocol::messages::write_txn_markers_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;
use crate::protocol::declared::newest::WriteTxnMarkersRequestV2;
use crate::records::EndTxnMarker;
use crate::types::{ProducerIdAndEpoch, TransactionResult};

pub const VERSIONS: Versions = 1..=2;
pub const SHAPE: Shape = shape!(markers: [
    producer_id: I64,
    producer_epoch: I16,
    committed: BOOL,
    topics: [name: STRING, partitions: I32S],
    coordinator_epoch: I32,
]);

pub async fn handle(call: &Call, request: WriteTxnMarkersRequest) -> ResponseAction {
    write(call, request.markers.into_iter().map(|marker| (marker, false)).collect()).await
}

/// Each marker comes with whether it is of transaction version 2, and so raises the producer's epoch.
async fn write(call: &Call, markers: Vec<(WritableTxnMarker, bool)>) -> ResponseAction {
    let mut results = Vec::new();
    for (requested, bumps_epoch) in markers {
        let marker = EndTxnMarker {
            producer: ProducerIdAndEpoch::new(requested.producer_id.0, requested.producer_epoch),
            outcome: TransactionResult::from_committed(requested.transaction_result),
            coordinator_epoch: requested.coordinator_epoch,
        };
        let mut topics = Vec::new();
        for topic in requested.topics {
            let mut partitions = Vec::new();
            // Each marker costs a sync, so a partition that is named again gets its first result, and no
            // second marker.
            let mut written = HashMap::new();
            for index in topic.partition_indexes {
                let result = match written.get(&index) {
                    Some(earlier) => *earlier,
                    None => {
                        call.context
                            .write_txn_marker(PartitionRef { topic: &topic.name, index }, marker, bumps_epoch)
                            .await
                    }
                };
                written.insert(index, result);
                partitions.push(
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(index)
                        .with_error_code(result.code()),
                );
            }
            topics.push(
                WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions),
            );
        }
        results.push(
            WritableTxnMarkerResult::default().with_producer_id(requested.producer_id).with_topics(topics),
        );
    }
    call.reply(WriteTxnMarkersResponse::default().with_markers(results))
}

pub async fn handle_newest(call: &Call, request: WriteTxnMarkersRequestV2) -> ResponseAction {
    let markers = request.markers.into_iter().map(|marker| {
        let topics = marker.topics.into_iter().map(|topic| {
            WritableTxnMarkerTopic::default()
                .with_name(text(&topic.name))
                .with_partition_indexes(topic.partition_indexes)
        });
        let converted = WritableTxnMarker::default()
            .with_producer_id(marker.producer_id.into())
            .with_producer_epoch(marker.producer_epoch)
            .with_transaction_result(marker.transaction_result)
            .with_topics(topics.collect())
            .with_coordinator_epoch(marker.coordinator_epoch);
        (converted, marker.transaction_version >= 2)
    });
    write(call, markers.collect()).await
}
