//! InitProducerId gives an idempotent or transactional producer its id and epoch.
//!
//! v3 lets a producer bump the epoch of the id that it already has (KIP-360). v4 adds the error
//! PRODUCER_FENCED.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::fencing_code;
use crate::api::prelude::*;
use crate::types::ProducerIdAndEpoch;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape =
    shape!(transactional_id: STRING, timeout_ms: I32, producer_id: I64 since 3, producer_epoch: I16 since 3);

pub async fn handle(call: &Call, request: InitProducerIdRequest) -> ResponseAction {
    let current = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => Ok(None),
        (-1, _) | (_, -1) => Err(ErrorCode::InvalidRequest),
        (id, epoch) => Ok(Some(ProducerIdAndEpoch::new(id, epoch))),
    };
    let transactional_id = request.transactional_id.as_ref().map(|id| id.as_str());
    let result =
        call.context.init_producer_id(transactional_id, request.transaction_timeout_ms, current).await;
    let ProducerIdAndEpoch { id, epoch } = result.unwrap_or(ProducerIdAndEpoch::NONE);
    let response = InitProducerIdResponse::default().with_error_code(fencing_code(call, &result, 4));
    call.reply(response.with_producer_id(id.0.into()).with_producer_epoch(epoch.0))
}
