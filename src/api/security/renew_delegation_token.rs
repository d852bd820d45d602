//! RenewDelegationToken extends a token's life (KIP-48).

use kafka_protocol::messages::{RenewDelegationTokenRequest, RenewDelegationTokenResponse};

use super::expiry_timestamp;
use crate::api::prelude::*;
use crate::broker::operations::TokenChange;

pub const VERSIONS: Versions = 1..=2;
pub const SHAPE: Shape = shape!(hmac: BYTES, renew_period_ms: I64);

pub async fn handle(call: &Call, request: RenewDelegationTokenRequest) -> ResponseAction {
    let change =
        TokenChange::Renew(if request.renew_period_ms > 0 { request.renew_period_ms } else { i64::MAX });
    let changed = call.context.change_delegation_token(&request.hmac, change).await;
    let response = RenewDelegationTokenResponse::default().with_error_code(changed.code());
    call.reply(response.with_expiry_timestamp_ms(expiry_timestamp(changed)))
}
