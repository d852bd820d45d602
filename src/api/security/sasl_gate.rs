//! Decides what a connection on a SASL listener may send at each stage of its authentication.

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use tokio::time::Instant;

use crate::broker::RequestContext;
use crate::broker::operations::SaslChallenge;
use crate::network::{ResponseAction, SaslStage, SaslState};
use crate::protocol::Response;
use crate::security::sasl::AuthenticationError;

/// What to do with a frame.
pub enum SaslGate {
    /// Handle the frame as an ordinary request.
    Request,
    /// The frame is a SASL message with no request header, as clients send after SaslHandshake v0.
    BareMessage,
    /// The frame is a request other than SaslAuthenticate, in the middle of a SASL exchange.
    RequestDuringExchange,
    /// Close the connection, for this reason.
    Close(&'static str),
}

/// Decides what to do with `frame`, from the API key at its start and the connection's SASL stage.
pub fn check(sasl: &SaslState, frame: &[u8]) -> SaslGate {
    let is = |key: ApiKey| frame.starts_with(&(key as i16).to_be_bytes());
    match &*sasl.stage.lock() {
        SaslStage::Authenticated { until: Some(until), .. }
            if Instant::now() >= *until && !is(ApiKey::SaslHandshake) =>
        {
            SaslGate::Close("its SASL session has expired, and it did not authenticate again")
        }
        SaslStage::Authenticated { .. } => SaslGate::Request,
        SaslStage::Unauthenticated if is(ApiKey::ApiVersions) || is(ApiKey::SaslHandshake) => {
            SaslGate::Request
        }
        SaslStage::Unauthenticated => {
            SaslGate::Close("it has not authenticated, and this listener uses SASL")
        }
        SaslStage::Exchanging { bare: true, .. } => SaslGate::BareMessage,
        SaslStage::Exchanging { .. } if is(ApiKey::SaslAuthenticate) => SaslGate::Request,
        SaslStage::Exchanging { .. } => SaslGate::RequestDuringExchange,
    }
}

/// Responds to a bare SASL message with the broker's next message. There is no way to send an error, so a
/// failure only closes the connection.
pub async fn handle_bare_message(
    context: RequestContext,
    sasl: &SaslState,
    message: &[u8],
) -> ResponseAction {
    match context.authenticate(sasl, message).await {
        Ok(SaslChallenge { message, .. }) => {
            let mut bytes = Vec::new();
            bytes.put_u32(message.len() as u32);
            bytes.put_slice(message.as_bytes());
            ResponseAction::Ready(Response { bytes, slices: Vec::new() })
        }
        Err(why) => ResponseAction::Close(close_reason(why)),
    }
}

/// What the log says when a connection is closed after a failed authentication.
pub(super) fn close_reason(why: AuthenticationError) -> String {
    format!("its authentication failed: {why}")
}
