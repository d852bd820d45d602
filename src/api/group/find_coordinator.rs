//! FindCoordinator returns the broker that coordinates a group or a transactional id.
//!
//! v0 is for groups only, and v1 adds transactional ids. v4 looks up several keys at once. v6 adds Kafka's share
//! coordinator, which only brokers look for, and which ottla does not have.

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::find_coordinator_response::*;

use crate::api::prelude::*;
use crate::broker::operations::CoordinatorType;

pub const VERSIONS: Versions = 0..=6;
pub const SHAPE: Shape = shape!(key: STRING until 3, key_type: I8 since 1, keys: STRINGS since 4);

pub async fn handle(call: &Call, request: FindCoordinatorRequest) -> ResponseAction {
    let mut coordinators = Vec::new();
    for key in if call.version >= 4 { request.coordinator_keys } else { vec![request.key] } {
        let found = match request.key_type {
            0 => call.context.find_coordinator(CoordinatorType::Group, &key).await,
            1 => call.context.find_coordinator(CoordinatorType::Transaction, &key).await,
            _ => Err(ApiError::new(
                ErrorCode::InvalidRequest,
                "Only groups and transactions have coordinators.",
            )),
        };
        let coordinator = Coordinator::default()
            .with_key(key)
            .with_error_code(found.code())
            .with_error_message(found.message());
        coordinators.push(match found {
            Ok(broker) => coordinator
                .with_node_id(broker.node.0.into())
                .with_host(text(&broker.address.host))
                .with_port(broker.address.port.into()),
            Err(_) => coordinator.with_node_id((-1).into()).with_port(-1),
        });
    }
    if coordinators.iter().any(|coordinator| coordinator.node_id == call.context.config().broker.node_id.0) {
        call.context.describe_cluster().note_referral();
    }
    // Before v4, the one coordinator's fields are at the top level of the response.
    let response = FindCoordinatorResponse::default();
    call.reply(match coordinators.pop_if(|_| call.version < 4) {
        None => response.with_coordinators(coordinators),
        Some(Coordinator { error_code, error_message, node_id, host, port, .. }) => response
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_node_id(node_id)
            .with_host(host)
            .with_port(port),
    })
}
