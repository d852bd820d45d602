//! SaslHandshake picks the SASL mechanism, and begins the exchange.
//!
//! After v0 the exchange's messages are bare frames, and after v1 they come in SaslAuthenticate requests. A
//! client whose authentication expires sends v1 again on the same connection (KIP-368).

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use crate::api::prelude::*;
use crate::network::SaslStage;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(mechanism: STRING);

pub async fn handle(call: &Call, request: SaslHandshakeRequest) -> ResponseAction {
    let illegal_state = || call.reply_error::<SaslHandshakeResponse>(ErrorCode::IllegalSaslState);
    let Some(sasl) = &call.context.client.sasl else { return illegal_state() };
    let mut stage = sasl.stage.lock();
    // A client may authenticate again only if its session expires, and only with the mechanism that it used
    // the first time.
    let previous = match *stage {
        SaslStage::Unauthenticated => None,
        SaslStage::Authenticated { mechanism, until: Some(_) } if call.version >= 1 => Some(mechanism),
        _ => return illegal_state(),
    };
    let response = SaslHandshakeResponse::default()
        .with_mechanisms(sasl.mechanisms.mechanisms().map(|mechanism| mechanism.name().into()).collect());
    match sasl
        .mechanisms
        .begin(&request.mechanism)
        .filter(|exchange| previous.is_none_or(|previous| previous == exchange.mechanism()))
    {
        Some(exchange) => {
            *stage = SaslStage::Exchanging { exchange, bare: call.version == 0 };
            call.reply(response)
        }
        None => {
            call.context.note_refused_mechanism(&request.mechanism);
            call.reply(response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code())).and_close(
                "its SASL mechanism is not in sasl.enabled.mechanisms, or not the one that it began with"
                    .into(),
            )
        }
    }
}
