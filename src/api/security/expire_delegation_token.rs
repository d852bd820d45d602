//! ExpireDelegationToken ends a token's life, at once or after a while (KIP-48).

use kafka_protocol::messages::{ExpireDelegationTokenRequest, ExpireDelegationTokenResponse};

use super::expiry_timestamp;
use crate::api::prelude::*;
use crate::broker::operations::TokenChange;

pub const VERSIONS: Versions = 1..=2;
pub const SHAPE: Shape = shape!(hmac: BYTES, expiry_time_period_ms: I64);

pub async fn handle(call: &Call, request: ExpireDelegationTokenRequest) -> ResponseAction {
    let change = match request.expiry_time_period_ms {
        ..0 => TokenChange::Remove,
        period_ms => TokenChange::ExpireIn(period_ms),
    };
    let changed = call.context.change_delegation_token(&request.hmac, change).await;
    let response = ExpireDelegationTokenResponse::default().with_error_code(changed.code());
    call.reply(response.with_expiry_timestamp_ms(expiry_timestamp(changed)))
}
