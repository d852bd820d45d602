//! ListTransactions. v1 filters by how long ago they began, and v2 by a pattern on the id.

use std::collections::HashSet;

use kafka_protocol::messages::ListTransactionsRequest;
use kafka_protocol::messages::list_transactions_response::*;

use crate::api::prelude::*;

use crate::platform::Now;
use crate::transaction::State;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(
    states: STRINGS,
    producer_ids: {Kind::Array(&I64)},
    duration_ms: I64 since 1,
    transactional_id_pattern: STRING since 2,
);

pub async fn handle(call: &Call, mut request: ListTransactionsRequest, see: Right) -> Reply {
    let failed =
        |code: ErrorCode| call.reply(ListTransactionsResponse::default().with_error_code(code.code()));
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let compiled = match pattern {
        Some(pattern) => Some(call.compile_pattern(pattern).await),
        None => None,
    };
    let Ok(pattern) = compiled.transpose() else {
        return failed(ErrorCode::InvalidRegularExpression);
    };
    keep_first(&mut request.state_filters, Clone::clone);
    let (states, unknown): (Vec<_>, Vec<_>) =
        request.state_filters.into_iter().partition(|name| State::NAMES.contains(&name.as_str()));
    let any_state = states.is_empty() && unknown.is_empty();
    let producer_ids: HashSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();

    let (now_ms, mut listed) = (Now::wall_ms(), Vec::new());
    for shard in call.transactions.coordinator.used_shards() {
        let all = async {
            shard?
                .run(|shard, _| {
                    shard
                        .all()
                        .map(|(id, it)| (id.clone(), it.producer.id, it.state, it.started_ms))
                        .collect::<Vec<_>>()
                })
                .await
        };
        let Ok(all) = all.await else { return failed(ErrorCode::CoordinatorNotAvailable) };
        for (id, producer_id, state, started_ms) in all {
            if (any_state || states.iter().any(|name| **name == *state.name()))
                && (producer_ids.is_empty() || producer_ids.contains(&producer_id.0))
                && (request.duration_filter < 0 || now_ms - started_ms > request.duration_filter)
                && call.may(see, &id)
                && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&id))
            {
                let named = TransactionState::default()
                    .with_transactional_id(text(&id))
                    .with_producer_id(producer_id.0.into());
                listed.push(named.with_transaction_state(state.name().into()));
            }
        }
    }
    call.reply(
        ListTransactionsResponse::default()
            .with_unknown_state_filters(unknown)
            .with_transaction_states(listed),
    )
}
