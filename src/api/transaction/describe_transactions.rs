//! DescribeTransactions returns the state, the producer and the partitions of transactional ids (KIP-664).

use kafka_protocol::messages::DescribeTransactionsRequest;
use kafka_protocol::messages::describe_transactions_response::*;

use crate::api::prelude::*;
use crate::broker::query_each;
use crate::transaction::TransactionMetadata;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(transactional_ids: STRINGS);

pub async fn handle(call: &Call, mut request: DescribeTransactionsRequest) -> ResponseAction {
    keep_first(&mut request.transactional_ids, Clone::clone);
    let states = query_each(request.transactional_ids, |id| async move {
        let found = call.context.describe_transaction(&id).await;
        found
            .as_ref()
            .map(describe)
            .unwrap_or_default()
            .with_transactional_id(id)
            .with_error_code(found.code())
    });
    call.reply(DescribeTransactionsResponse::default().with_transaction_states(states.await))
}

fn describe(transaction: &TransactionMetadata) -> TransactionState {
    let topics = transaction
        .partitions_by_topic()
        .into_iter()
        .map(|(name, indexes)| TopicData::default().with_topic(text(name)).with_partitions(indexes));
    TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch.0)
        .with_topics(topics.collect())
}
