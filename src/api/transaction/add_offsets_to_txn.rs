//! AddOffsetsToTxn adds a group's partition of `__consumer_offsets` to a transaction.
//!
//! v2 adds the error PRODUCER_FENCED.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::fencing_code;
use crate::api::prelude::*;
use crate::types::ProducerIdAndEpoch;

pub const VERSIONS: Versions = 0..=4;
pub const SHAPE: Shape =
    shape!(transactional_id: STRING, producer_id: I64, producer_epoch: I16, group_id: STRING);

pub async fn handle(call: &Call, request: AddOffsetsToTxnRequest) -> ResponseAction {
    let producer = ProducerIdAndEpoch::new(request.producer_id.0, request.producer_epoch);
    let added = call.context.add_offsets_to_txn(&request.transactional_id, producer, &request.group_id).await;
    call.reply(AddOffsetsToTxnResponse::default().with_error_code(fencing_code(call, &added, 2)))
}
