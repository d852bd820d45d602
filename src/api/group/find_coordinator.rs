//! FindCoordinator. v1 adds transactions, and v4 several keys at once.
//!
//! The first such request creates the internal topic, and is answered once it exists.

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::find_coordinator_response::*;

use crate::api::endpoints::Endpoint;
use crate::api::prelude::*;
use crate::coordinator::partition_for;
use crate::types::{CONSUMER_OFFSETS, TRANSACTION_STATE};

pub const VERSIONS: Versions = 0..=6;
pub const SHAPE: Shape = shape!(key: STRING until 3, key_type: I8 since 1, keys: STRINGS since 4);

pub async fn handle(
    call: &Call,
    request: FindCoordinatorRequest,
    see_group: Right,
    see_transaction: Right,
) -> Reply {
    let mut coordinators = Vec::new();
    for key in if call.version() >= 4 { request.coordinator_keys } else { vec![request.key] } {
        let found = find(call, request.key_type, &key, (see_group, see_transaction)).await;
        let answer = Coordinator::default().with_error_code(found.code()).with_error_message(found.message());
        let (id, host, port) = found.map_or(((-1).into(), text(""), -1), |it| (it.id, it.host, it.port));
        coordinators.push(answer.with_key(key).with_node_id(id).with_host(host).with_port(port));
    }
    if coordinators.iter().any(|it| it.node_id == call.config.broker.node_id.0) {
        call.note_referral();
    }
    let response = FindCoordinatorResponse::default();
    call.reply(match coordinators.pop_if(|_| call.version() < 4) {
        None => response.with_coordinators(coordinators),
        Some(Coordinator { error_code, error_message, node_id, host, port, .. }) => response
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_node_id(node_id)
            .with_host(host)
            .with_port(port),
    })
}

async fn find(
    call: &Call,
    key_type: i8,
    key: &str,
    (see_group, see_transaction): (Right, Right),
) -> Result<Endpoint, Refusal> {
    let topic = match key_type {
        0 => call.check(see_group, key).map(|()| CONSUMER_OFFSETS)?,
        1 => call.check(see_transaction, key).map(|()| TRANSACTION_STATE)?,
        _ => {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                "Only groups and transactions have coordinators.",
            ));
        }
    };
    if !call.replicas.view().image.topics.contains_key(topic) {
        let created = call.services.create_automatically(&[topic]).await.remove(0);
        created.map_err(|refusal| Refusal { code: ErrorCode::CoordinatorNotAvailable, ..refusal })?;
    }
    let view = call.replicas.view();
    let index = view.image.topics.get(topic).map(|topic| partition_for(key, topic.partitions.len()));
    let leader = index.and_then(|index| view.leader(topic, index));
    Ok(leader.and_then(|leader| call.endpoint(&view, leader)).ok_or(ErrorCode::CoordinatorNotAvailable)?)
}
