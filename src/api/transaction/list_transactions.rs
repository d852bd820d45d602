//! ListTransactions lists the transactional ids that this broker coordinates (KIP-664).
//!
//! v1 filters by how long ago a transaction began, and v2 by a regular expression on the transactional id.

use kafka_protocol::messages::ListTransactionsRequest;
use kafka_protocol::messages::list_transactions_response::{self, ListTransactionsResponse};

use crate::api::prelude::*;
use crate::broker::operations::TransactionFilter;
use crate::transaction::TransactionState;
use crate::types::ProducerId;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(
    states: STRINGS,
    producer_ids: {FieldType::Array(&I64)},
    duration_ms: I64 since 1,
    transactional_id_pattern: STRING since 2,
);

pub async fn handle(call: &Call, mut request: ListTransactionsRequest) -> ResponseAction {
    keep_first(&mut request.state_filters, Clone::clone);
    let filters_by_state = !request.state_filters.is_empty();
    let (states, unknown_states): (Vec<_>, Vec<_>) =
        request.state_filters.into_iter().partition(|name| TransactionState::NAMES.contains(&name.as_str()));
    let producer_ids = &request.producer_id_filters;
    let filter = TransactionFilter {
        states: filters_by_state.then(|| states.iter().map(|name| name.as_str()).collect()),
        producer_ids: (!producer_ids.is_empty())
            .then(|| producer_ids.iter().map(|id| ProducerId(id.0)).collect()),
        older_than_ms: Some(request.duration_filter).filter(|age_ms| *age_ms >= 0),
        id_pattern: request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty()),
    };
    let mut transactions = Vec::new();
    let listed = call.context.list_transactions(filter, |transaction| {
        transactions.push(
            list_transactions_response::TransactionState::default()
                .with_transactional_id(text(&transaction.transactional_id))
                .with_producer_id(transaction.producer_id.0.into())
                .with_transaction_state(transaction.state.name().into()),
        );
    });
    if let Err(code) = listed.await {
        return call.reply_error::<ListTransactionsResponse>(code);
    }
    call.reply(
        ListTransactionsResponse::default()
            .with_unknown_state_filters(unknown_states)
            .with_transaction_states(transactions),
    )
}
