//! EndTxn commits or aborts a producer's transaction.
//!
//! v2 adds the error PRODUCER_FENCED. v5 is for transaction version 2: it bumps the producer's epoch, and
//! returns the new id and epoch (KIP-890).

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::fencing_code;
use crate::api::prelude::*;
use crate::types::{ProducerIdAndEpoch, TransactionResult};

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape =
    shape!(transactional_id: STRING, producer_id: I64, producer_epoch: I16, committed: BOOL);

pub async fn handle(call: &Call, request: EndTxnRequest) -> ResponseAction {
    let producer = ProducerIdAndEpoch::new(request.producer_id.0, request.producer_epoch);
    let outcome = TransactionResult::from_committed(request.committed);
    let result = call.context.end_txn(&request.transactional_id, producer, outcome, call.version >= 5).await;
    let ProducerIdAndEpoch { id, epoch } = result.unwrap_or(ProducerIdAndEpoch::NONE);
    let response = EndTxnResponse::default().with_error_code(fencing_code(call, &result, 2));
    call.reply(response.with_producer_id(id.0.into()).with_producer_epoch(epoch.0))
}
