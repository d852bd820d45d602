//! UnregisterBroker removes the registration of a broker that has stopped for good.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use crate::api::prelude::*;
use crate::types::NodeId;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(broker_id: I32);

pub async fn handle(call: &Call, request: UnregisterBrokerRequest) -> ResponseAction {
    match call.context.unregister_broker(NodeId(request.broker_id.0)).await {
        Err(ApiError { code: code @ ErrorCode::ClusterAuthorizationFailed, .. }) => {
            call.reply_error::<UnregisterBrokerResponse>(code)
        }
        result => call.reply(
            UnregisterBrokerResponse::default()
                .with_error_code(result.code())
                .with_error_message(result.message()),
        ),
    }
}
