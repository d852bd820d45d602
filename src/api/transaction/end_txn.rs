//! EndTxn. v5 is transaction version 2: it raises the epoch and returns it.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use crate::api::prelude::*;
use crate::types::{Outcome, Producer};

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape =
    shape!(transactional_id: STRING, producer_id: I64, producer_epoch: I16, committed: BOOL);

pub async fn handle(call: &Call, request: EndTxnRequest, write: Right) -> Reply {
    let result = end(call, &request, write).await;
    let Producer { id, epoch } = result.unwrap_or(Producer::NONE);
    let response = EndTxnResponse::default().with_error_code(call.fencing_code(&result, 2));
    call.reply(response.with_producer_id(id.0.into()).with_producer_epoch(epoch.0))
}

async fn end(call: &Call, request: &EndTxnRequest, write: Right) -> Result<Producer, ErrorCode> {
    call.check(write, &request.transactional_id)?;
    let (id, outcome) = (&request.transactional_id, Outcome::from_committed(request.committed));
    let producer = Producer::new(request.producer_id.0, request.producer_epoch);
    if call.version() < 5 {
        return call
            .transactions
            .run(id, move |shard, step, id| shard.end_v1(step, id, producer, outcome).map(|()| producer))
            .await;
    }
    let fresh_id =
        if producer.is_at_last_epoch() { Some(call.membership.new_producer_id().await?) } else { None };
    call.transactions
        .run(id, move |shard, step, id| shard.end_v2(step, id, producer, outcome, fresh_id))
        .await
}
