//! InitProducerId. v3 lets a producer recover its own id (KIP-360), and v4 knows PRODUCER_FENCED.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use crate::api::prelude::*;
use crate::types::Producer;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape =
    shape!(transactional_id: STRING, timeout_ms: I32, producer_id: I64 since 3, producer_epoch: I16 since 3);

pub async fn handle(
    call: &Call,
    request: InitProducerIdRequest,
    transact: Right,
    write: Right,
    idempotent_write: Right,
) -> Reply {
    let allowed = match &request.transactional_id {
        Some(id) => call.check(transact, id),
        None if call.subject().may_some(&call.replicas.view().image.acls, write) => Ok(()),
        None => call.check_cluster(idempotent_write),
    };
    let result = async { allowed.map(|()| init(call, &request))?.await }.await;
    let Producer { id, epoch } = result.unwrap_or(Producer::NONE);
    let response = InitProducerIdResponse::default().with_error_code(call.fencing_code(&result, 4));
    call.reply(response.with_producer_id(id.0.into()).with_producer_epoch(epoch.0))
}

async fn init(call: &Call, request: &InitProducerIdRequest) -> Result<Producer, ErrorCode> {
    let current = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(Producer::new(id, epoch)),
    };
    let (fresh_id, timeout_ms) = (call.membership.new_producer_id().await?, request.transaction_timeout_ms);
    let Some(id) = &request.transactional_id else { return Ok(Producer::new(fresh_id.0, 0)) };
    if !id.is_empty() && !(1..=call.config.broker.transaction_max_timeout_ms).contains(&timeout_ms) {
        return Err(ErrorCode::InvalidTransactionTimeout);
    }
    call.transactions
        .run(id, move |shard, step, id| shard.init_producer(step, id, timeout_ms, current, fresh_id))
        .await
}
