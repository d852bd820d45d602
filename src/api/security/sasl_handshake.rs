//! SaslHandshake, which picks the mechanism. After v0 the messages are bare frames, and after v1 they come in
//! SaslAuthenticate. A client whose login expires repeats it on the same connection (KIP-368).

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use crate::api::prelude::*;
use crate::network::Stage;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(mechanism: STRING);

pub async fn handle(call: &Call, request: SaslHandshakeRequest) -> Reply {
    let out_of_turn = || call.reply_error::<SaslHandshakeResponse>(ErrorCode::IllegalSaslState);
    let Some(sasl) = &call.context.client.sasl else { return out_of_turn() };
    let mut stage = sasl.stage.lock();
    let before = match *stage {
        Stage::Out => None,
        Stage::In { mechanism, until: Some(_) } if call.version >= 1 => Some(mechanism),
        _ => return out_of_turn(),
    };
    let response = SaslHandshakeResponse::default()
        .with_mechanisms(sasl.offers.mechanisms().map(|it| it.name().into()).collect());
    match sasl
        .offers
        .begin(&request.mechanism)
        .filter(|it| before.is_none_or(|before| before == it.mechanism()))
    {
        Some(exchange) => {
            *stage = Stage::Exchanging { exchange, bare: call.version == 0 };
            call.reply(response)
        }
        None => call.reply(response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code())).and_close(
            "its SASL mechanism is not in sasl.enabled.mechanisms, or not the one that it began with".into(),
        ),
    }
}
