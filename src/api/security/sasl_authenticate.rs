//! SaslAuthenticate carries one message of a SASL exchange in each direction.
//!
//! v1 tells the client how soon it must authenticate again (KIP-368).

use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::sasl_gate;
use crate::api::prelude::*;
use crate::network::SaslStage;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(auth_bytes: BYTES_IN_PLACE);

pub async fn handle(call: &Call, request: SaslAuthenticateRequest) -> ResponseAction {
    let Some(sasl) = call
        .context
        .client
        .sasl
        .as_ref()
        .filter(|sasl| matches!(*sasl.stage.lock(), SaslStage::Exchanging { .. }))
    else {
        return call.reply_error::<SaslAuthenticateResponse>(ErrorCode::IllegalSaslState);
    };
    let response = SaslAuthenticateResponse::default();
    match call.context.authenticate(sasl, &request.auth_bytes).await {
        Ok(challenge) => call.reply(
            response
                .with_error_message(None)
                .with_auth_bytes(challenge.message.into())
                .with_session_lifetime_ms(
                    challenge.session_lifetime.map_or(0, |lifetime| lifetime.as_millis() as i64),
                ),
        ),
        Err(why) => {
            let response = response.with_error_code(ErrorCode::SaslAuthenticationFailed.code());
            call.reply(response.with_error_message(Some(format!("Authentication failed: {why}.").into())))
                .and_close(sasl_gate::close_reason(why))
        }
    }
}
