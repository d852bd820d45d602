//! UnregisterBroker, for one that has stopped for good. One that still runs registers again.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use crate::api::prelude::*;
use crate::types::NodeId;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(broker_id: I32);

pub async fn handle(call: &Call, request: UnregisterBrokerRequest, alter: Right) -> Reply {
    if let Err(code) = call.check_cluster(alter) {
        return call.refuse::<UnregisterBrokerResponse>(code);
    }
    let result = call.decide(move |decider| decider.unregister(NodeId(request.broker_id.0))).await.flatten();
    call.reply(
        UnregisterBrokerResponse::default()
            .with_error_code(result.code())
            .with_error_message(result.message()),
    )
}
