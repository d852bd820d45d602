//! WriteTxnMarkers writes commit or abort markers to partitions. An administrator sends it to abort a hanging
//! transaction (KIP-664). ottla's coordinators use a request of their own instead.

use std::collections::HashMap;

use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;
use crate::records::EndTxnMarker;
use crate::types::{ProducerIdAndEpoch, TransactionResult};

pub const VERSIONS: Versions = 1..=1;
pub const SHAPE: Shape = shape!(markers: [
    producer_id: I64,
    producer_epoch: I16,
    committed: BOOL,
    topics: [name: STRING, partitions: I32S],
    coordinator_epoch: I32,
]);

pub async fn handle(call: &Call, request: WriteTxnMarkersRequest) -> ResponseAction {
    let mut results = Vec::new();
    for requested in request.markers {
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
                            .write_txn_marker(PartitionRef { topic: &topic.name, index }, marker)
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
